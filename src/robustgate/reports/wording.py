"""The sentences and table cells that every report shares, as plain text."""

from typing import NamedTuple

from robustgate.errors import counted
from robustgate.gates.verdict import Finding, Verdict

LABELS = {"pass": "PASS", "regressed": "FAIL", "inconclusive": "INCONCLUSIVE"}


class Cells(NamedTuple):
    metric: str
    rule: str
    photos: str
    baseline: str
    candidate: str
    change: str
    bounds: str
    result: str


HEADER = Cells("Metric", "Rule", "Photos", "Baseline", "Candidate", "Change", "Bounds", "Result")
NUMERIC = (False, False, True, True, True, True, True, False)


def printable(text: str) -> str:
    """Names come from users' files. A control character in one must not steer a terminal."""
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)


def headline(verdict: Verdict) -> str:
    candidate = verdict.candidate.title
    if verdict.baseline is None:
        claim = "meets the policy" if verdict.passed else "does not meet the policy"
    else:
        verbs = {"pass": "may", "regressed": "may not", "inconclusive": "is not yet shown fit to"}
        claim = f"{verbs[verdict.outcome]} replace {verdict.baseline.title}"
    return printable(f"{LABELS[verdict.outcome]}: {candidate} {claim}")


def setting(verdict: Verdict) -> str:
    return printable(
        f"{counted(verdict.images, 'photo')} from {verdict.data}, suite {verdict.suite}, "
        f"policy {verdict.policy}"
    )


def cells(finding: Finding) -> Cells:
    return Cells(
        metric=printable(finding.metric),
        rule=rule(finding),
        photos=f"{finding.images:,}",
        baseline="" if finding.baseline is None else f"{finding.baseline:.1%}",
        candidate=f"{finding.candidate:.1%}",
        change="" if finding.difference is None else _signed(finding.difference),
        bounds=_bounds(finding),
        result=result(finding),
    )


def rule(finding: Finding) -> str:
    return f"{finding.rule} {finding.limit * 100:.4g}%"


def result(finding: Finding) -> str:
    if finding.outcome == "inconclusive":
        return "INCONCLUSIVE" if finding.blocks else "inconclusive"
    return "FAIL" if finding.blocks else "pass"


def causes(verdict: Verdict) -> list[str]:
    """Why the gate is closed: failures first, then what could not be decided."""
    blocking = [finding for finding in verdict.findings if finding.blocks]
    return [explain(f) for f in sorted(blocking, key=lambda f: f.outcome != "regressed")]


def explain(finding: Finding) -> str:
    """Why a finding is not a pass."""
    change = f"is {finding.candidate:.1%}"
    if finding.difference is not None and round(finding.difference, 9):
        verb = "fell" if finding.difference < 0 else "rose"
        change = (
            f"{verb} {abs(finding.difference) * 100:.1f} points, "
            f"from {finding.baseline:.1%} to {finding.candidate:.1%}"
        )
    if finding.outcome == "inconclusive":
        needed = finding.images_needed
        cure = f"about {needed:,} would" if needed else "it is too close to the margin to settle"
        fault = f"{counted(finding.images, 'photo')} cannot decide {rule(finding)}; {cure}"
    else:
        side = {"min": "under", "max": "over"}.get(finding.rule, "beyond")
        fault = f"{side} {rule(finding)}"
    return printable(f"{finding.metric} {change}: {fault}.")


def notes(verdict: Verdict) -> list[str]:
    lines = []
    if any(finding.lower is not None for finding in verdict.findings):
        lines.append(
            "Changes are in points. Each bound is one-sided, "
            f"at {verdict.confidence * 100:g}% confidence."
        )
    warned = [f for f in verdict.findings if f.outcome == "inconclusive" and not f.blocks]
    if warned:
        needed = [f.images_needed for f in warned if f.images_needed]
        line = f"The policy only warns about the {counted(len(warned), 'inconclusive margin')}."
        if len(needed) == len(warned):
            line += f" If the changes hold, about {max(needed):,} photos would decide."
        lines.append(line)
    return [printable(line) for line in (*lines, *verdict.notes)]


def _signed(fraction: float) -> str:
    return f"{fraction * 100:+z.1f}"


def _bounds(finding: Finding) -> str:
    if finding.lower is None or finding.upper is None:
        return ""
    return f"{_signed(finding.lower)} to {_signed(finding.upper)}"
