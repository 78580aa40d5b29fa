"""The sentences and table cells that every report shares, as plain text."""

from typing import NamedTuple

from robustgate.errors import counted
from robustgate.gates.policy import MARGINS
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


def figure(metric: str, value: float) -> str:
    return f"{value:.2f}" if _is_distance(metric) else f"{value:.1%}"


def cells(finding: Finding) -> Cells:
    metric, lower, upper = finding.metric, finding.lower, finding.upper
    bounded = lower is not None and upper is not None
    return Cells(
        metric=printable(metric),
        rule=rule(finding),
        photos=f"{finding.images:,}",
        baseline="" if finding.baseline is None else figure(metric, finding.baseline),
        candidate="" if finding.candidate is None else figure(metric, finding.candidate),
        change=_signed(metric, finding.difference),
        bounds=f"{_signed(metric, lower)} to {_signed(metric, upper)}" if bounded else "",
        result=result(finding),
    )


def rule(finding: Finding) -> str:
    limit = finding.limit
    return (
        f"{finding.rule} {f'{limit:g}' if _is_distance(finding.metric) else f'{limit * 100:.4g}%'}"
    )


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
    if finding.reason:
        return printable(f"{finding.metric} cannot be trusted, since {finding.reason}.")
    shown = cells(finding)
    change = f"is {shown.candidate}"
    if finding.difference is not None and round(finding.difference, 9):
        verb = "fell" if finding.difference < 0 else "rose"
        amount = shown.change[1:] + ("" if _is_distance(finding.metric) else " points")
        change = f"{verb} {amount}, from {shown.baseline} to {shown.candidate}"
    if finding.outcome == "inconclusive":
        needed = finding.images_needed
        cure = f"about {needed:,} would" if needed else "it is too close to the margin to settle"
        if finding.capped_by:
            cure += f", with {finding.capped_by} raised in the suite"
        fault = f"{counted(finding.images or 0, 'photo')} cannot decide {rule(finding)}; {cure}"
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
        if caps := sorted({f.capped_by for f in warned if f.capped_by}):
            line += f" Raise {' and '.join(caps)} in the suite too."
        lines.append(line)
    lines += [
        f"WARNING: {rule(f)} on {f.metric} allows almost any change. Margins are fractions: "
        f"for {f.limit:g} points, write {f.limit:g}%."
        for f in verdict.findings
        if f.rule in MARGINS and f.limit >= 0.5 and not _is_distance(f.metric)
    ]
    return [printable(line) for line in (*lines, *verdict.notes)]


def _signed(metric: str, change: float | None) -> str:
    if change is None:
        return ""
    return f"{change:+z.2f}" if _is_distance(metric) else f"{change * 100:+z.1f}"


def _is_distance(metric: str) -> bool:
    """Every other metric is shown as a percentage."""
    return metric.endswith("/top5_distance")
