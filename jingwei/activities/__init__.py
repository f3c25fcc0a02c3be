"""What a Turn asks of the world: inference, tools, checks and records."""
