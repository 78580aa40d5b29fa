"""Realistic changes to a model, and what the default gate makes of each."""
