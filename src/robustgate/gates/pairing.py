"""Whether results may be judged, and two sets of them compared photo by photo."""

import numpy as np
import pyarrow.compute as pc

from robustgate.errors import RobustgateError, counted, listing
from robustgate.results.provenance import Provenance
from robustgate.results.results import Results
from robustgate.results.table import table_digest
from robustgate.spec.conditions import CLEAN, Condition
from robustgate.spec.run_config import Changes


def require_whole(results: Results, role: str) -> None:
    if results.provenance.is_partial:
        raise RobustgateError(
            f"The {role}'s results come from robustgate check, which stops early, so they cannot "
            "be judged again. Evaluate it again."
        )
    if fault := _fault(results):
        raise RobustgateError(f"The {role}'s results {fault}. Evaluate it again.")


def _fault(results: Results) -> str | None:
    provenance, table = results.provenance, results.predictions
    if table_digest(table) != provenance.predictions_sha256:
        return "have been changed since they were measured"
    clean = results.outcomes.answers.get(CLEAN.name)
    if (photos := len(clean.photo) if clean else 0) != provenance.data.images:
        return f"have {photos:,} of their {counted(provenance.data.images, 'clean photo')}"
    answered = table["confidence"].filter(pc.is_valid(table["prediction"]))
    if not np.isfinite(answered.to_numpy()).all():
        return "have NaN confidences"
    return None


def require_paired(candidate: Results, baseline: Results, role: str) -> None:
    """Both must hold exactly the same photos under exactly the same conditions."""
    if fault := difference(candidate, baseline):
        raise RobustgateError(
            f"The candidate and the {role} cannot be compared: {fault}. "
            "Evaluate both with the same data, images, suite and seed."
        )
    require_same_labels(candidate, baseline, role)


def difference(candidate: Results, baseline: Results) -> str | None:
    """Why the two did not see the same images, if they did not."""
    ours, theirs = candidate.provenance, baseline.provenance
    for name, value in ours.settings(Changes.INPUTS).items():
        if value != getattr(theirs, name):
            return f"their {name}s are {value} and {getattr(theirs, name)}"
    if ours.data.sha256 != theirs.data.sha256:
        sets = (f"{counted(p.data.images, 'photo')} from {p.data.source}" for p in (ours, theirs))
        return f"their photos or labels differ ({' and '.join(sets)})"
    if ours.protocol != theirs.protocol:
        return "only one of them follows RobustART's protocol"
    if unshared := _asked_for(ours) ^ _asked_for(theirs):
        return f"their conditions differ ({listing(sorted({c.name for c in unshared}))})"
    for name in ours.sets:
        if ours.sets[name].sha256 != theirs.sets[name].sha256:
            return f"their photos or labels for {name} differ"
    for one, other in [
        (ours.data, theirs.data),
        *((ours.sets[n], theirs.sets[n]) for n in ours.sets),
    ]:
        for column in sorted(one.columns.keys() & other.columns.keys()):
            if one.columns[column] != other.columns[column]:
                return f"their label files differ in the column {column}"
        if one.has_transparency != other.has_transparency:
            return "they come from versions of robustgate that read transparent photos differently"
        if one.groups and other.groups and one.groups != other.groups:
            return "their photos are in different groups"
    if ours.noise_version != theirs.noise_version:
        return "they come from versions of robustgate that make different noise"
    left, right = candidate.outcomes, baseline.outcomes
    shared = {c.name for c in ours.conditions} & {c.name for c in theirs.conditions}
    if left.images != right.images or not all(
        np.array_equal(left.answers[name].photo, right.answers[name].photo) for name in shared
    ):
        return "their photos did not get the same conditions"
    return None


def require_same_labels(candidate: Results, baseline: Results, role: str) -> None:
    """A label that is an index names another class once the classes are in another order."""
    ours, theirs = (side.provenance.model.classes for side in (candidate, baseline))
    if ours == theirs:
        return
    # A class that only has a new name is in neither list at another place.
    meant, shared = _labels(baseline), set(ours) & set(theirs)
    for photo, label in _labels(candidate).items():
        if meant.get(photo, label) != label and shared & {label, meant[photo]}:
            raise RobustgateError(
                f"The candidate and the {role} list their classes in different orders, and the "
                f"labels are indices, so {photo[1]} is {label} to one and {meant[photo]} to the "
                "other. Label the photos by name."
            )


def _labels(results: Results) -> dict[tuple[str, str], str]:
    """The name of the class, by condition and image."""
    images, classes = results.outcomes.images, results.provenance.model.classes
    listed = results.provenance.data.photos
    return {(CLEAN.name, image): name for image, name in listed if name is not None} | {
        (condition, images[photo]): classes[label]
        for condition, rows in results.outcomes.answers.items()
        for photo, label in zip(rows.photo.tolist(), rows.label.tolist(), strict=True)
        if label >= 0
    }


def _asked_for(provenance: Provenance) -> set[Condition]:
    """The same for a model with gradients and one without, though they ran different attacks."""
    plans = provenance.families
    return {c.unlocated() for p in plans for c in p.conditions + p.skipped + p.stand_ins}
