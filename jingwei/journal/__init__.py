"""What was said and done, in SQLite or PostgreSQL."""
