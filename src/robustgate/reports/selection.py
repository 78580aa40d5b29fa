"""Each finding's status, and which findings to show when there are too many."""

from collections.abc import Sequence
from typing import Literal, get_args

from robustgate.gates.verdict import Finding
from robustgate.results.metrics import lower_is_better

# From what a reader most needs to see to what they least do.
Status = Literal["failed", "undecided", "waived", "warned", "passed", "unchanged", "unfinished"]
STATUSES: tuple[Status, ...] = get_args(Status)
_MOST_QUIET_SLICES = 5


def status(finding: Finding) -> Status:
    if finding.blocks:
        return "undecided" if finding.outcome == "inconclusive" else "failed"
    if finding.waiver:
        return "waived"
    if finding.unfinished:
        return "unfinished"
    if finding.outcome != "pass":
        return "warned"
    is_measured = finding.candidate is not None or finding.images
    return "passed" if is_measured or finding.is_class_change else "unchanged"


def by_urgency(findings: Sequence[Finding]) -> list[Finding]:
    """Checks on all the photos keep the policy's order, and slices go worst first.

    A slice that has failed comes before all else, since it says the most about the cause.
    """
    return sorted(findings, key=_urgency)


def excerpt(findings: Sequence[Finding], most: int) -> tuple[list[Finding], list[Finding]]:
    """The findings to show, and the rest. A list that fits keeps the policy's order."""
    ranked = list(findings) if len(findings) <= most else by_urgency(findings)
    # Of hundreds of classes that passed, a few say as much as all.
    passed = [f for f in ranked if f.slice and status(f) in ("passed", "unchanged", "unfinished")]
    spare = set(map(id, passed[_MOST_QUIET_SLICES:])) if len(findings) > most else set()
    shown = [finding for finding in ranked if id(finding) not in spare][:most]
    kept = set(map(id, shown))
    return shown, [finding for finding in ranked if id(finding) not in kept]


def _urgency(finding: Finding) -> tuple[bool, bool, int, bool, float]:
    rank, sliced = STATUSES.index(status(finding)), finding.slice is not None
    minor = rank > STATUSES.index("waived")
    # A thousand slices that only warn must not push out the checks on all the photos.
    return minor, minor and sliced, rank, sliced == bool(rank), _headroom(finding) if sliced else 0


def _headroom(finding: Finding) -> float:
    """How far the measured value is on the good side of its limit."""
    match finding.rule:
        case "min":
            return (finding.candidate or 0) - finding.limit
        case "max":
            return finding.limit - (finding.candidate or 0)
        case "max_drop":
            return finding.limit + (finding.difference or 0)
        case "max_rise":
            return finding.limit - (finding.difference or 0)
        case "max_negative_flips":
            return finding.limit - (finding.negative_flips or 0)
        case "tolerance":
            sign = -1 if lower_is_better(finding.metric) else 1
            return finding.limit + sign * (finding.difference or 0)
        case "added_class" | "dropped_class":
            return -1
