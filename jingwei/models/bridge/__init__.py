"""The APIs other than Chat Completions, by way of pydantic-ai. Imported only for a model that uses one."""
