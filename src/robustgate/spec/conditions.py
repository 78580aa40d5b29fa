"""Conditions: the named circumstances under which a photo is classified."""

from typing import Literal, get_args

from robustgate.spec.records import Record

Family = Literal["clean", "corruption", "system", "attack"]
FAMILIES: tuple[Family, ...] = get_args(Family)


class Condition(Record):
    """`family/kind/level`, such as `corruption/fog/3`, with all that decides its outcome."""

    name: str
    budget: float | None = None
    steps: int | None = None
    # An iterative attack tries these first: an image broken within less is broken within more.
    smaller_budgets: tuple[float, ...] = ()

    @property
    def family(self) -> str:
        return self.name.split("/")[0]

    @property
    def kind(self) -> str:
        return self.name.split("/")[1]

    @property
    def level(self) -> str:
        return self.name.split("/")[2]


CLEAN = Condition(name="clean")


class FamilyPlan(Record):
    """One family's conditions, and which photos get them."""

    family: Family
    conditions: tuple[Condition, ...]
    per_image: int | None = None  # None: every photo gets every condition
    images: int | None = None  # None: all photos; else the first so many
