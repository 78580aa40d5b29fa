"""Sequential testing: measuring in steps, and stopping each check once it is decided."""
