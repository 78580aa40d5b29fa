"""Signs, on one clean photo, that an attack on it may fail for a reason other than robustness."""

import numpy as np

from robustgate.results.table import Flag
from robustgate.spec.arrays import Logits

# Past this lead, float32 gives every rival a probability of about zero, and cross-entropy is flat.
_SATURATED_LEAD = 80


def masking_sign(logits: Logits, again: Logits, *, zero_gradient: bool) -> Flag | None:
    """`logits` and `again` are two passes over the same photo."""
    if np.abs(logits - again).max() > 1e-4 * np.ptp(logits):
        return "random_output"
    if logits.min() >= 0 and abs(logits.sum() - 1) < 1e-3:
        return "softmax_output"
    second, first = np.sort(logits)[-2:]
    if first - second > _SATURATED_LEAD:
        return "saturated_output"
    return "zero_gradient" if zero_gradient else None
