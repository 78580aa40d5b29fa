"""The table as arrays, split by condition."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from robustgate.errors import RobustgateError
from robustgate.spec.conditions import CLEAN

Scores = NDArray[np.float64]  # one for each photo; NaN where the photo has none
Integers = NDArray[np.int32]

TIED_PLACE = -2  # in a top five: its class was no better than the sixth


class Answers(NamedTuple):
    """One condition's rows, by photo and then by frame. A missing class is -1."""

    photo: Integers  # an index into `Outcomes.images`
    frame: Integers
    label: Integers
    prediction: Integers
    top5: Integers
    confidence: NDArray[np.float32]
    flag: NDArray[np.object_]

    @property
    def right(self) -> NDArray[np.bool_]:
        return np.asarray((self.prediction == self.label) & (self.label >= 0))

    def kept(self, rows: Any) -> "Answers":
        return Answers._make(column[rows] for column in self)

    def at(self, rows: NDArray[np.intp]) -> "Answers":
        return Answers._make(column.take(rows, axis=0) for column in self)

    @property
    def tied(self) -> NDArray[np.bool_]:
        """A file that could not be decoded has no prediction either, but nor has it a top five."""
        return np.asarray((self.prediction < 0) & (self.top5[:, 0] != -1))


@dataclass(frozen=True)
class Outcomes:
    images: list[str]
    answers: dict[str, Answers]

    @classmethod
    def of(cls, table: pa.Table, conditions: Iterable[str]) -> Self:
        def integers(values: pa.ChunkedArray) -> Integers:
            return np.asarray(pc.fill_null(values, -1).to_numpy())

        names, images = list(conditions), pc.unique(table["image"])
        group = integers(pc.index_in(table["condition"], pa.array(names, pa.string())))
        if (group < 0).any():
            raise RobustgateError("The table has conditions that its plan lacks. Evaluate again.")
        places = integers(pc.fill_null(pc.list_flatten(table["top5"]), TIED_PLACE))
        if len(places) == 5 * len(table):
            top5 = places.reshape(-1, 5)
        else:
            top5 = np.full((len(table), 5), -1, np.int32)
            top5[np.arange(5) < integers(pc.list_value_length(table["top5"]))[:, None]] = places
        rows = Answers(
            photo=integers(pc.index_in(table["image"], images)),
            frame=integers(table["frame"]),
            label=integers(table["label"]),
            prediction=integers(table["prediction"]),
            top5=top5,
            confidence=table["confidence"].to_numpy(),
            flag=table["flag"].to_numpy(),
        )
        # By condition first: small integers sort in one pass, and each part is mostly in order.
        order = np.argsort(group.astype(np.min_scalar_type(len(names))), kind="stable")
        parts = np.split(order, np.cumsum(np.bincount(group, minlength=len(names)))[:-1])
        answers = (
            _in_order(rows.at(part), has_outliers=name.startswith("dataset/"))
            for name, part in zip(names, parts, strict=False)
        )
        return cls(images.to_pylist(), dict(zip(names, answers, strict=True)))

    def per_photo(self, photos: Integers, values: NDArray[Any]) -> Scores:
        """The mean of each photo's values."""
        totals = np.bincount(photos, values, len(self.images))
        with np.errstate(invalid="ignore"):  # 0 / 0 is the NaN of a photo that has none
            return np.asarray(totals / np.bincount(photos, minlength=len(self.images)))

    def where_labelled(self, rows: Answers, values: NDArray[Any]) -> Scores:
        """`per_photo`, with no score for a photo that has no label among the model's classes."""
        return self.per_photo(rows.photo, np.where(rows.label >= 0, values, np.nan))

    def right(self, conditions: Iterable[str]) -> Scores:
        """Conditions by photos: 1 right, 0 wrong, NaN not measured or not labelled."""
        answers = (self.answers[name] for name in conditions)
        return np.stack([self.where_labelled(rows, rows.right) for rows in answers])

    @cached_property
    def index(self) -> dict[str, int]:
        return {image: index for index, image in enumerate(self.images)}

    @cached_property
    def self_labelled(self) -> Self:
        """With the model's own clean answer in place of each photo's label."""
        clean, own = self.answers[CLEAN.name], np.full(len(self.images), -1, np.int32)
        own[clean.photo] = clean.prediction
        answers = {name: r._replace(label=own[r.photo]) for name, r in self.answers.items()}
        return replace(self, answers=answers)

    def within(self, wanted: Mapping[str, NDArray[np.bool_]]) -> Self:
        """Of these conditions, only the rows of the photos that are wanted under each."""
        rows = ((name, self.answers[name]) for name in wanted)
        kept = {name: own.kept(wanted[name][own.photo]) for name, own in rows}
        return replace(self, answers=self.answers | kept)

    def only(self, photos: Integers, conditions: Iterable[str]) -> Self:
        """These conditions' rows for these photos, which are ascending and are numbered anew.

        It takes time in proportion to the rows kept, since a policy may slice by every class.
        """
        answers, bounds = {}, np.stack([photos, photos + 1], axis=1)
        for name in conditions:
            rows, order = self.answers[name], self._photo_order[name]
            spans = np.searchsorted(rows.photo, bounds, sorter=order)
            kept = sorted(row for start, end in spans for row in order[start:end])
            part = rows.kept(kept)
            answers[name] = part._replace(photo=photos.searchsorted(part.photo).astype(np.int32))
        return replace(self, images=[self.images[photo] for photo in photos], answers=answers)

    @cached_property
    def _photo_order(self) -> dict[str, NDArray[np.intp]]:
        return {name: np.argsort(rows.photo) for name, rows in self.answers.items()}

    def attacked(self, attack: str) -> int:
        """How many of an attack's photos were right when clean. The rest are not attacked."""
        return int(np.nansum(self.right([CLEAN.name])[0, self.answers[attack].photo]))


def _in_order(rows: Answers, *, has_outliers: bool) -> Answers:
    """An outlier may share its file name with one of the clean photos that it is ranked against."""
    keys = rows.photo.astype(np.int64) << 31 | rows.frame
    if has_outliers:
        keys |= (rows.label < 0).astype(np.int64) << 62
    if (np.diff(keys) > 0).all():
        return rows
    order = np.argsort(keys)
    if not np.diff(keys[order]).all():
        raise RobustgateError("The table has a row twice. Evaluate again.")
    return rows.at(order)
