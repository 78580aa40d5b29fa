"""`provenance.json`: everything that a table of predictions depends on.

It has no time or host name, so the same measurement always writes the same file.
"""

from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model

from robustgate.spec.conditions import Condition, Extent, FamilyPlan, Protocol
from robustgate.spec.models import ModelInfo
from robustgate.spec.records import Document, Record
from robustgate.spec.run_config import (
    ROWS,
    Changes,
    Device,
    Precision,
    RunConfig,
    Runtime,
    settings_marked,
)


class Duplicate(Record):
    """A file that was left out because another has the same bytes."""

    path: str
    of: str


class Skipped(Record):
    """A file that was left out because it cannot be read, as `skip_unreadable` allows."""

    path: str
    fault: str


class DataSummary(Record):
    source: str
    sha256: str  # of the photos' paths, labels and bytes, in order
    images: int
    available: int
    duplicates: tuple[Duplicate, ...]
    skipped: tuple[Skipped, ...] = ()
    classes: int | None = None  # how many classes the logits were restricted to
    # A label file's other columns, each with its value for every photo's path.
    columns: dict[str, dict[str, str]] = Field(default_factory=dict)
    # For each photo that counts as one observation with others: the path that stands for them all.
    groups: dict[str, str] = Field(default_factory=dict)
    has_group_column: bool = False  # or else those are the near-duplicates
    has_transparency: bool = False  # results without this key had the alpha channel dropped
    unlabelled: bool = False
    # Where the table may lack some: every path in seeded order, with the model's class for it.
    photos: tuple[tuple[str, str | None], ...] = ()

    @property
    def observations(self) -> int:
        return self.images - len(self.groups) + len(set(self.groups.values()))


class Work(Record):
    """What a verdict took, in forward passes for all the models together."""

    needed: int  # counted, whether or not they came from the cache
    cached: int = 0  # the part of `needed` that an earlier run had done
    suite: int  # about what evaluating the whole suite takes
    budget: int | None = None
    more: int | None = None  # if the budget ran out: about how many more the rest would take


class Sampling(Record):
    """How a run that measures only what its verdict needs chose its rows."""

    reached: dict[str, Extent]  # by sample
    terms_sha256: str  # of the policy, and of whatever else steered it
    work: Work


if TYPE_CHECKING:
    from robustgate.spec.records import Document as _WithSettings
else:
    _FIELDS = {name: RunConfig.model_fields[name] for name in settings_marked(*ROWS)}
    _WithSettings = create_model(
        "_WithSettings",
        __base__=Document,
        **{name: (field.annotation, field.default) for name, field in _FIELDS.items()},
    )


class Provenance(_WithSettings):
    """It also has a key for every setting of `RunConfig` that rows depend on.

    `seed`, `runtime` and `device` have no default here, since stored hashes always include them.
    """

    model: ModelInfo
    data: DataSummary
    sets: dict[str, DataSummary]  # the other photos that were read, by condition or family
    suite: str
    only: tuple[str, ...]
    families: tuple[FamilyPlan, ...]
    seed: int
    noise_version: int
    runtime: Runtime
    device: Device
    precision: Precision = "float32"  # of the scores; gradients are always float32
    code: dict[str, str]  # for each family, a hash of the code and libraries that measured it
    libraries: dict[str, str]
    predictions_sha256: str
    sampling: Sampling | None = None
    reached: dict[str, Extent] | None = None  # by condition, in stored results without `sampling`

    @property
    def is_partial(self) -> bool:
        return self.sampling is not None or self.reached is not None

    def settings(self, *marks: Changes) -> dict[str, Any]:
        return {name: getattr(self, name) for name in settings_marked(*marks)}

    def is_same_model(self, other: "Provenance") -> bool:
        """Whether the two are one model, run in one way, and so must give the same answers."""
        same_run = self.settings(Changes.OUTPUTS) == other.settings(Changes.OUTPUTS)
        return same_run and self.model.fingerprint == other.model.fingerprint

    def photos_of(self, condition: Condition) -> DataSummary:
        return self.sets.get(condition.name) or self.sets.get(condition.family) or self.data

    @property
    def conditions(self) -> list[Condition]:
        return [condition for plan in self.families for condition in plan.conditions]

    @property
    def protocol(self) -> Protocol | None:
        return next((condition.protocol for condition in self.conditions), None)
