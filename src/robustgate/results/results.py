"""Results: one model's predictions, with their provenance."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robustgate.errors import RobustgateError
from robustgate.results.metrics import Metric, Reading, catalogue
from robustgate.results.outcomes import Outcomes, Scores
from robustgate.results.provenance import Provenance
from robustgate.results.sampling import Samples
from robustgate.results.table import read_seal, read_table, table_digest, write_table
from robustgate.spec.imagenet import imagenet_classes
from robustgate.spec.records import FORMAT_VERSION
from robustgate.storage.files import write_json
from robustgate.storage.ownership import remove_own, require_own

if TYPE_CHECKING:
    import pandas as pd

PREDICTIONS = "predictions.parquet"
METRICS = "metrics.json"
PROVENANCE = "provenance.json"


@dataclass(frozen=True, repr=False)
class Results:
    """What `evaluate` measured.

    Attributes:
        predictions: a row for each photo, condition and frame.
        provenance: the model, photos, suite and settings that they came from.

    Example:
        >>> results = Results.load("results/new")
        >>> results.metrics["corruption/fog/top1"]
        >>> results.to_dataframe().query("not right")
    """

    predictions: pa.Table
    provenance: Provenance

    @cached_property
    def outcomes(self) -> Outcomes:
        plans = self.provenance.families
        names = (c.name for plan in plans for c in plan.conditions + plan.skipped)
        return Outcomes.of(self.predictions, names)

    @cached_property
    def catalogue(self) -> dict[str, Metric]:
        """Every metric that the suite asks for, whether or not it could be measured."""
        provenance = self.provenance
        imagenet = set(provenance.model.classes) == set(imagenet_classes())
        return catalogue(
            provenance.families,
            imagenet=imagenet,
            two_classes=len(provenance.model.classes) == 2,
            unlabelled=provenance.data.unlabelled,
        )

    @cached_property
    def samples(self) -> Samples:
        return Samples(self.provenance)

    @cached_property
    def readings(self) -> dict[str, Reading]:
        evenly = ((name, self._evenly_measured(name)) for name in self.catalogue)
        readings = {name: self.catalogue[name].read(rows) for name, rows in evenly if rows}
        return {name: reading for name, reading in readings.items() if reading.photos}

    def _evenly_measured(self, name: str) -> Outcomes | None:
        """A run gives more photos to the noises that it suspects, which would tilt a mean."""
        metric, sampling, reached = (
            self.catalogue[name],
            self.provenance.sampling,
            self.provenance.reached,
        )
        if reached is not None and len({reached.get(c.name) for c in metric.conditions}) > 1:
            return None
        if sampling is None or len({tuple(c.name.split("/")[:2]) for c in metric.conditions}) == 1:
            return self.outcomes
        for as_in_suite in (True, False):
            sample = self.samples.of(name, metric, as_in_suite=as_in_suite)
            if extent := sampling.reached.get(sample.name):
                return sample.restrict(self.outcomes, extent)
        return self.outcomes if metric.definition.needs_all else None

    @cached_property
    def metrics(self) -> dict[str, float]:
        """Each figure by its name, such as `clean/top1`. Rates are fractions."""
        return {name: reading.value for name, reading in self.readings.items()}

    def scores(self, metric: str) -> Scores:
        """A per-photo metric's score for each of `outcomes.images`; NaN where there is none."""
        return np.asarray(self.catalogue[metric].of(self.outcomes))

    def to_dataframe(self) -> "pd.DataFrame":
        """The table, with each class's name beside its index, and whether the answer is right."""
        import pandas as pd

        frame = self.predictions.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)
        for column in ("label", "prediction"):
            codes = frame[column].fillna(-1).astype(int)
            frame[f"{column}_name"] = pd.Categorical.from_codes(
                codes, self.provenance.model.classes
            )
        frame["right"] = (frame["label"] == frame["prediction"]).fillna(False).astype(bool)
        return frame

    @property
    def sha256(self) -> str:
        """Identifies the predictions and how they were made."""
        return self.provenance.digest()

    def save(self, folder: str | PathLike[str]) -> None:
        """Write the predictions, the provenance and the metrics.

        Args:
            folder: earlier results in it are replaced. Other files of those names are an error.
        """
        require_own(self.files_in(folder))
        figures: dict[str, float] = {"format_version": FORMAT_VERSION}
        for name, reading in self.readings.items():
            figures[name] = reading.value
            if self.provenance.is_partial:
                figures[f"{name}/images"] = reading.photos
        write_json(Path(folder, METRICS), figures)
        self.save_part(folder)

    def save_part(self, folder: str | PathLike[str]) -> None:
        """Without metrics, for one family's results: some metrics need the clean rows too."""
        require_own(Path(folder, name) for name in (PROVENANCE, PREDICTIONS))
        write_table(self.predictions, Path(folder, PREDICTIONS), seal=self.sha256)
        self.provenance.write(Path(folder, PROVENANCE))

    @staticmethod
    def files_in(folder: str | PathLike[str]) -> list[Path]:
        """What `save` writes."""
        return [Path(folder, name) for name in (PROVENANCE, PREDICTIONS, METRICS)]

    @classmethod
    def remove(cls, folder: str | PathLike[str]) -> None:
        """Take earlier results out of a folder, so that a run that fails leaves none to pass."""
        remove_own(cls.files_in(folder))

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Read results, and refuse them if they have been edited.

        Args:
            folder: one that `evaluate` or `save` wrote. The metrics are computed from its table.
        """
        remedy = "Give a folder that `robustgate evaluate` wrote, or evaluate again."
        provenance = Provenance.read(Path(folder, PROVENANCE), remedy)
        table = read_table(Path(folder, PREDICTIONS))
        hashes = (table_digest(table), read_seal(Path(folder, PREDICTIONS)))
        if hashes != (provenance.predictions_sha256, provenance.digest()):
            raise RobustgateError(
                f"{PREDICTIONS} and {PROVENANCE} in {folder} come from different runs, or one has "
                "been edited. Evaluate again."
            )
        return cls(table, provenance)

    def by_family(self) -> dict[str, "Results"]:
        """Each family's rows, with a provenance of their own."""
        whole, parts = self.provenance, {}
        for plan in whole.families:
            names = [condition.name for condition in plan.conditions]
            table = self.predictions.filter(
                pc.is_in(self.predictions["condition"], pa.array(names, pa.string()))
            )
            own = {
                "families": (plan,),
                "sets": {k: v for k, v in whole.sets.items() if k in (plan.family, *names)},
                "code": {k: v for k, v in whole.code.items() if k == plan.family},
                "predictions_sha256": table_digest(table),
            }
            parts[plan.family] = Results(table, whole.model_copy(update=own))
        return parts

    def __repr__(self) -> str:
        return (
            f"<Results of {self.provenance.model.title}: {self.provenance.data.images:,} photos, "
            f"{len(self.provenance.conditions)} conditions>"
        )
