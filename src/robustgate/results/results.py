"""Results: one model's predictions, with their provenance."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from robustgate.errors import RobustgateError
from robustgate.files import write_json
from robustgate.results.metrics import Outcomes, Scores, catalogue, mean_score
from robustgate.results.provenance import Provenance
from robustgate.results.table import read_table, table_digest, write_table
from robustgate.spec.records import FORMAT_VERSION

PREDICTIONS = "predictions.parquet"
METRICS = "metrics.json"
PROVENANCE = "provenance.json"


@dataclass(frozen=True, repr=False)
class Results:
    predictions: pa.Table
    provenance: Provenance

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.predictions, self.provenance.conditions)

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """For each metric that was measured, a score for each of `outcomes.images`."""
        known = catalogue(self.provenance.conditions)
        scores = {name: self.outcomes.scores(metric) for name, metric in known.items()}
        return {name: values for name, values in scores.items() if not np.isnan(values).all()}

    @cached_property
    def metrics(self) -> dict[str, float]:
        return {name: mean_score(scores) for name, scores in self.scores.items()}

    @property
    def sha256(self) -> str:
        """Identifies the predictions and how they were made."""
        return self.provenance.digest()

    def save(self, folder: str | PathLike[str]) -> None:
        write_table(self.predictions, Path(folder, PREDICTIONS))
        write_json(Path(folder, METRICS), {"format_version": FORMAT_VERSION, **self.metrics})
        self.provenance.write(Path(folder, PROVENANCE))

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """Read a results folder. `metrics.json` is not read: metrics come from the table."""
        remedy = "Give a folder that `robustgate evaluate` wrote, or evaluate again."
        provenance = Provenance.read(Path(folder, PROVENANCE), remedy)
        table = read_table(Path(folder, PREDICTIONS))
        if table_digest(table) != provenance.predictions_sha256:
            raise RobustgateError(
                f"{PREDICTIONS} and {PROVENANCE} in {folder} come from different runs. "
                "Evaluate again."
            )
        return cls(table, provenance)

    @classmethod
    def merge(cls, parts: Sequence["Results"], suite: str) -> Self:
        """Join the results of single families, measured on one model and one set of photos."""
        own = {"families", "code", "predictions_sha256"}
        first = parts[0].provenance
        for part in parts[1:]:
            if part.provenance.model_dump(exclude=own) != first.model_dump(exclude=own):
                raise RobustgateError(
                    f"The {first.families[0].family} and {part.provenance.families[0].family} "
                    "results come from different runs. Evaluate again."
                )
        table = pa.concat_tables([part.predictions for part in parts])
        joined = {
            "suite": suite,
            "families": tuple(plan for part in parts for plan in part.provenance.families),
            "code": {key: value for part in parts for key, value in part.provenance.code.items()},
            "predictions_sha256": table_digest(table),
        }
        return cls(table, first.model_copy(update=joined))

    def __repr__(self) -> str:
        return (
            f"<Results of {self.provenance.model.title}: {self.provenance.data.images:,} photos, "
            f"{len(self.provenance.conditions)} conditions>"
        )
