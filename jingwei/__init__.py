"""Bounded, durable agents for small and local language models, on Temporal."""
