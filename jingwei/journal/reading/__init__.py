"""Typed views of the journal, so that no application needs to know its records."""
