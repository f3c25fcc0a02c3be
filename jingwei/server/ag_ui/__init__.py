"""AG-UI 1.0. A thread is a Session, a run is a Turn, and a wait is an interrupt."""
