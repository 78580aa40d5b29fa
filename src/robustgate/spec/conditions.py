"""Conditions: the named circumstances under which a photo is classified."""

from typing import Literal, Self

from robustgate.spec.records import Record

Norm = Literal["linf", "l2", "l1"]
Protocol = Literal["robustart"]


class NoiseFunction(Record):
    """The user's own function behind a custom noise."""

    source: str  # python:MODULE:FUNCTION
    sha256: str  # of its code, and of the files that it reads
    folder: str = ""  # its suite's, from the project's root
    severities: tuple[int, ...] = ()  # all of the suite's, which it was tried at to find those


class Condition(Record):
    """`family/kind/level`, such as `corruption/fog/3`, with all that decides its outcome."""

    name: str
    source: str | None = None  # where its images are read from, if they are not made from the data
    # None is ours. Every condition of a suite has it, so no row or pairing crosses protocols.
    protocol: Protocol | None = None

    # Corruptions and perturbations
    canvas: int | None = None  # None is the standard 224
    validation: bool = False  # reported apart, and left out of the family's means
    independent_frames: bool = False  # each frame is compared with the first, not the one before

    function: NoiseFunction | None = None

    # Data sets
    outliers: bool = False  # its photos belong to no class, and should be told from clean ones

    # Attacks
    norm: Norm | None = None
    budget: float | None = None
    smaller_budgets: tuple[float, ...] = ()  # tried first: what breaks within less is broken
    steps: int | None = None
    black_box: bool = False  # needs no gradients from the model
    surrogate: str | None = None
    surrogate_sha256: str | None = None
    members: tuple["Condition", ...] = ()  # of a worst case that is measured without them

    @property
    def family(self) -> str:
        return self.name.split("/")[0]

    @property
    def kind(self) -> str:
        return self.name.split("/")[1]

    @property
    def level(self) -> str:
        return self.name.split("/")[2]

    def unlocated(self) -> Self:
        """Without the paths of its files, which hashes stand for when results are compared."""
        own = self.function
        function = own and NoiseFunction(source=own.source, sha256=own.sha256)
        source = self.source and "files"
        return self.model_copy(update={"source": source, "surrogate": None, "function": function})


CLEAN = Condition(name="clean")


class Extent(Record):
    """How far a sample has been measured: its first photos, with so many conditions for each."""

    images: int
    per_image: int


class FamilyPlan(Record):
    """One family's conditions, and which photos get them."""

    family: str
    conditions: tuple[Condition, ...]
    per_image: int | None = None  # None: every photo gets every condition
    complete: int = 0  # the first so many photos get every condition in any case
    images: int | None = None  # None: all photos; else the first so many
    recorded: int | None = None  # the pipeline records its figures on no more photos than this
    stand_ins: tuple[Condition, ...] = ()  # attacks that only a model without gradients gets
    skipped: tuple[Condition, ...] = ()  # attacks that this model could not be given

    @property
    def turns(self) -> int:
        """How many conditions a photo gets."""
        return min(self.per_image or len(self.conditions), len(self.conditions))

    @property
    def divisible(self) -> bool:
        """Whether a photo can be given any number of the conditions, as it can of made noise."""
        made = self.family not in ("clean", "attack", "dataset")
        return made and not any(condition.source for condition in self.conditions)

    def as_recorded(self) -> Self:
        if self.recorded is None:
            return self
        return self.model_copy(update={"images": min(self.recorded, self.images or self.recorded)})

    def for_model(self, *, has_gradients: bool) -> Self:
        if has_gradients or self.family != "attack":
            return self
        kept = tuple(c for c in self.conditions if c.black_box)
        skipped = tuple(c for c in self.conditions if not c.black_box)
        return self.model_copy(update={"conditions": kept + self.stand_ins, "skipped": skipped})
