"""The README's promises, tested through the public API, with effects counted outside the runtime."""
