"""The Turn workflow. Deterministic code that gives the core its Temporal runtime."""
