"""The project as another commit has it."""
