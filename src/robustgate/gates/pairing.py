"""Whether two sets of results may be compared photo by photo."""

import numpy as np

from robustgate.errors import RobustgateError, counted, listing
from robustgate.results.results import Results


def require_paired(candidate: Results, baseline: Results) -> None:
    """Both must hold exactly the same photos under exactly the same conditions."""
    if difference := _difference(candidate, baseline):
        raise RobustgateError(
            f"The candidate and the baseline cannot be compared: {difference}. "
            "Evaluate both with the same data, images, suite and seed."
        )


def _difference(candidate: Results, baseline: Results) -> str | None:
    ours, theirs = candidate.provenance, baseline.provenance
    if ours.seed != theirs.seed:
        return f"their seeds are {ours.seed} and {theirs.seed}"
    if ours.data.sha256 != theirs.data.sha256:
        sets = (f"{counted(p.data.images, 'photo')} from {p.data.source}" for p in (ours, theirs))
        return f"their photos or labels differ ({' and '.join(sets)})"
    if unshared := set(ours.conditions) ^ set(theirs.conditions):
        return f"their conditions differ ({listing(sorted({c.name for c in unshared}))})"
    if ours.noise_version != theirs.noise_version:
        return "they come from versions of robustgate that make different noise"
    left, right = candidate.outcomes, baseline.outcomes
    reordered = right.top1[[right.conditions[name] for name in left.conditions]]
    if left.images != right.images or (np.isnan(left.top1) != np.isnan(reordered)).any():
        return "their photos did not get the same conditions"
    return None
