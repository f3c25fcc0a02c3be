"""Real worker processes, real signals, and the promises that must outlast them."""
