"""Bringing robustgate into a repository: `init` and `doctor`."""
