"""One small model, one server, the same cases: Jingwei beside pydantic-ai. See docs/evaluation.md."""
