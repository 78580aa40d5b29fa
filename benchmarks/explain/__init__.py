"""How often `explain` names a planted cause, and how its repair of an int8 model compares."""
