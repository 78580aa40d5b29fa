"""The photos as they are."""

from robustgate.families import Family
from robustgate.spec.conditions import CLEAN

FAMILY = Family(section=None, conditions=lambda section, suite: [CLEAN])
