"""Fetches and serves a real model, for the demo and the evaluation."""
