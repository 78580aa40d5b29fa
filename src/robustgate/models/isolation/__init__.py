"""Running a `python:` factory's code apart from ours, and learning which files it reads."""
