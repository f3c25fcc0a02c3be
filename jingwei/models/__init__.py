"""The model gateway: the HTTP adapter, its limits and its scheduler."""
