"""What the application defines: agents, tools and settings."""
