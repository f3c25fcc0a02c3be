"""Real services and helpers that the tests share."""
