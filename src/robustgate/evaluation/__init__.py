"""Measuring a model: plan the work into shards, run them, and cache the rows."""
