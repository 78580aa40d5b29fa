"""`robustgate calibrate`: a policy from the results of equally good models, such as seeds.

Two seeds of one recipe really do differ, and more photos only prove it more surely. So each check's
tolerance is raised to the loss that one more seed would seldom show against another.
"""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robustgate.errors import RobustgateError, counted, listing
from robustgate.gates.classes import LostClasses
from robustgate.gates.clauses import CLASS_TOLERANCE
from robustgate.gates.default_policies import (
    PULL_REQUEST,
    Photos,
    default_checks,
    percent,
    policy_text,
    reach,
    round_up,
    without_gradients,
)
from robustgate.gates.pairing import require_paired, require_whole
from robustgate.gates.policy import Check, metrics_of
from robustgate.gates.slices import categories, classes_of, cut_slices
from robustgate.gates.soundness import require_working
from robustgate.results.outcomes import Scores
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN
from robustgate.storage.files import write_text
from robustgate.storage.ownership import require_own, starts_with

_OPENING = "Written by robustgate calibrate"
_ERROR = 0.02  # for each line of the policy. The test's own caution comes on top.
_MOST = 0.9


def calibrate(folders: Sequence[Path], out: Path) -> list[str]:
    """Returns what to tell the user."""
    require_own([out], lambda path: starts_with(path, f"# {_OPENING}".encode()))
    models = _load(folders)
    first = models[0]
    by_class = Counter(classes_of(first, CLEAN).values())
    photos = Photos(
        first.provenance.data.observations, by_class, categories(first.provenance.data.columns)
    )
    has_gradients = all(results.provenance.model.has_gradients for results in models)
    defaults = PULL_REQUEST if has_gradients else without_gradients(PULL_REQUEST)
    checks, unmeasured = [], []
    for check in default_checks(defaults, photos):
        if scores := _scores(check, models):
            checks.append(_widened(check, equal_models_differ_by(scores)))
        elif check.metric == "clean/top1":  # without labels, as it stands
            checks.append(check)
        else:
            unmeasured.append(check.metric)
    measured = counted(first.provenance.data.images, "photo")
    about = [
        f"{_OPENING} from {len(models)} models on {measured}.",
        *reach(checks, photos),
    ]
    if first.provenance.data.columns:
        about.append("Copy any further slice from your own policy.")
    if unmeasured:
        about.append(f"It has no check on {listing(unmeasured, 6)}, which the results lack.")
    write_text(out, policy_text(checks, about, calibrated_on=len(models)))
    usual = {check.metric + str(check.slice): check for check in default_checks(defaults, photos)}
    changes = [
        f"  {check.metric}{''.join(f' of each {column}' for column in check.slice)}: up to "
        f"{percent(check.tolerance or 0)}, in place of {percent(before.tolerance or 0)}"
        for check in checks
        if (before := usual[check.metric + str(check.slice)]) != check
    ]
    blind = ["It can no longer see these losses:", *changes] if changes else []
    few = ["With more models the tolerances would be narrower."] if len(models) < 5 else []
    return [f"Wrote {out}.", *about[1:], *blind, *few, "Use it only for retrained models."]


def equal_models_differ_by(scores: Sequence[Scores]) -> float:
    """The true loss that one more model seldom exceeds against another, on any of some metrics.

    Each metric has a matrix of models by photos. The variance between the models is pooled over the
    metrics, and Student's t allows for how little it rests on. Metrics that move together tell less
    than their number, so the degrees of freedom lie between the models' own and the pool's.
    """
    from scipy.special import ndtri, stdtrit

    sizes = np.array([own.shape[1] for own in scores])
    weights, freedom = sizes / sizes.sum(), len(scores[0]) - 1
    means = np.stack([own.mean(axis=1) for own in scores])
    deviations = np.sqrt(weights)[:, None] * (means - means.mean(axis=1, keepdims=True))
    between = float(np.square(deviations).sum()) / freedom
    if not between:
        return 0
    shared = float(np.square(np.sqrt(weights) @ deviations).sum()) / freedom / between
    spread = 1 / float(np.square(weights).sum())  # how many metrics the weights amount to
    freedom_of_pool = freedom / (shared**2 + (1 - shared) ** 2 / max(spread - 1, 1))
    # What the photos' luck adds to the differences is allowed for by the test itself.
    residuals = (
        own - own.mean(axis=0) - own.mean(axis=1, keepdims=True) + own.mean() for own in scores
    )
    noise = [
        np.square(own).sum() / freedom / max(n - 1, 1) / n
        for own, n in zip(residuals, sizes, strict=True)
    ]
    level = 1 - _ERROR / len(scores)
    t, z = stdtrit(min(freedom_of_pool, freedom * spread), level), ndtri(level)
    return math.sqrt(2 * max(t**2 * between - z**2 * float(weights @ noise), 0))


def _load(folders: Sequence[Path]) -> list[Results]:
    if len(folders) < 2:
        raise RobustgateError(
            "One model cannot show how much models differ. Give the results of two or more, and "
            "better four, such as seeds of one recipe."
        )
    models = {folder: Results.load(folder) for folder in folders}
    fingerprints = [models[folder].provenance.model.fingerprint for folder in folders]
    for folder, fingerprint in zip(folders, fingerprints, strict=True):
        role = f"model in {folder}"
        if fingerprints.count(fingerprint) > 1:
            raise RobustgateError(
                f"The {role} is given twice, which would hide how much they differ. Give each once."
            )
        require_whole(models[folder], role)
        require_paired(models[folders[0]], models[folder], role)
        require_working(models[folder], role, "")
        for other in folders:
            _require_every_class(models[folder], models[other], role)
    return list(models.values())


def _require_every_class(results: Results, other: Results, role: str) -> None:
    """A policy that allowed for a lost class would let the next one through."""
    right, classes = other.scores("clean/top1"), classes_of(other, CLEAN)
    photos, hits = Counter(classes.values()), Counter[str]()
    for image, name in classes.items():
        hits[name] += int(right[other.outcomes.index[image]])
    lost = LostClasses(results, other)
    for name in photos:
        if lost.is_lost(name, photos[name], hits[name], CLASS_TOLERANCE, error=0.01 / len(photos)):
            raise RobustgateError(
                f"The {role} never predicts the class {name}, so it is not as good as the others. "
                "Leave it out."
            )


def _scores(check: Check, models: Sequence[Results]) -> list[Scores]:
    """For each metric or class that the check names: models by the photos that all have."""
    first = models[0]
    names = [n for n in metrics_of(check, first.catalogue) if all(n in m.metrics for m in models)]
    matrices = [np.stack([results.scores(name) for results in models]) for name in names]
    if check.slice and names:
        slices = cut_slices(check.slice, first.catalogue[names[0]], first, "", None)
        matrices = [matrices[0][:, [first.outcomes.index[i] for i in s.images]] for s in slices]
    scored = (own[:, ~np.isnan(own).any(axis=0)] for own in matrices)
    return [own for own in scored if own.size]


def _widened(check: Check, allowed: float) -> Check:
    """The margin stays as far beyond the tolerance as it was."""
    tolerance = max(check.tolerance or 0, round_up(min(allowed, _MOST / 1.5)))
    limits = {"tolerance": tolerance}
    if rule := check.main_margin:
        limits[rule] = min(round_up(check.rules[rule] + tolerance - (check.tolerance or 0)), _MOST)
    return check.model_copy(update=limits)
