"""What a verdict says, and why, in the plain sentences that every report shares."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robustgate.errors import counted, listing
from robustgate.gates.policy import Waiver
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.reports.formatting import figure, finding_row, is_distance, limit, rule
from robustgate.reports.selection import STATUSES, Status, by_urgency, status
from robustgate.safe_text import printable

WARNING = "WARNING: "

_LABELS = {"pass": "PASS", "regressed": "FAIL", "inconclusive": "INCONCLUSIVE"}
_VERBS = {"pass": "may", "regressed": "may not", "inconclusive": "is not yet shown fit to"}
_TALLIED: dict[Status, str] = {
    "failed": "failed",
    "undecided": "inconclusive",
    "waived": "waived",
    "warned": "inconclusive but not blocking",
    "passed": "passed",
    "unchanged": "passed unmeasured",
    "unfinished": "not finished",
}
MOST_CAUSES = 5


class Waived(NamedTuple):
    terms: str
    reason: str
    effect: str  # what would have blocked without it


def headline(verdict: Verdict) -> str:
    return f"{label(verdict)}: {claim(verdict)}"


def label(verdict: Verdict) -> str:
    number = len(_covered(verdict)) if verdict.passed else 0
    resting = {0: "", 1: ", on a waiver"}.get(number, f", on {number:,} waivers")
    return _LABELS[verdict.outcome] + resting


def claim(verdict: Verdict) -> str:
    if verdict.baseline is None or verdict.first_release:
        predicate = "meets the policy" if verdict.passed else "does not meet the policy"
        if verdict.first_release:
            predicate += " as a first release, with no earlier model to compare it with"
    else:
        predicate = f"{_VERBS[verdict.outcome]} replace {verdict.baseline.title}"
    return printable(f"{verdict.candidate.title} {predicate}")


def setting(verdict: Verdict) -> list[str]:
    """What the verdict rests on."""
    photos = counted(verdict.images, "photo") if verdict.images else "No photos"
    lines = [f"{photos} from {verdict.data}, suite {verdict.suite}, policy {verdict.policy}"]
    if base := verdict.base:
        lines.append(
            f"Baseline, policy, suite, data and seed from {base.ref} at {base.commit[:12]}"
        )
    if verdict.anchor:
        lines.append(f"Anchor {verdict.anchor.title}")
    return [printable(line) for line in lines]


def parties(verdict: Verdict) -> dict[str, Party]:
    """The models that took part, by role."""
    roles = {"candidate": verdict.candidate, "baseline": verdict.baseline, "anchor": verdict.anchor}
    return {role: party for role, party in roles.items() if party}


def hashes(party: Party) -> dict[str, str]:
    return {
        "Fingerprint": party.fingerprint,
        "Weights": party.weights_sha256,
        "ONNX file": party.onnx_sha256,
        "Results": party.results_sha256,
    }


def warnings(verdict: Verdict) -> list[str]:
    """What the change did to the gate itself."""
    if (base := verdict.base) is None:
        return []
    return [
        printable(f"{WARNING}this change {deed}. The gate used what is on {base.ref} instead.")
        for deed in base.ignored
    ]


def waivers(verdict: Verdict) -> list[Waived]:
    return [waived(waiver, covered) for waiver, covered in _covered(verdict).items()]


def waived(waiver: Waiver, covered: Sequence[Finding]) -> Waived:
    worst, *others = by_urgency(covered)
    more = f" The waiver covers {counted(len(others), 'more check')}." if others else ""
    terms = f"WAIVED: {waiver.check}, until {waiver.expires}, for fingerprint {waiver.fingerprint}."
    reason = " ".join(waiver.reason.split())  # YAML's block strings keep their line breaks
    return Waived(printable(terms), printable(f"Reason: {reason}"), explain(worst) + more)


def causes(verdict: Verdict) -> list[str]:
    """Why the gate is closed: failures first, then what could not be decided."""
    blocking = by_urgency([finding for finding in verdict.findings if finding.blocks])
    unfinished = [finding for finding in blocking if finding.unfinished]
    blocking = [finding for finding in blocking if not finding.unfinished]
    lines = [explain(finding) for finding in blocking]
    if len(blocking) > MOST_CAUSES + 1:
        rest = blocking[MOST_CAUSES:]
        lines[MOST_CAUSES:] = [f"{len(rest):,} more checks block: {tally(rest)}."]
    if (work := verdict.work) and work.budget and work.more is not None and not verdict.passed:
        names = listing([finding.name for finding in unfinished or blocking], MOST_CAUSES)
        lines.append(
            printable(
                f"The budget of {work.budget:,} passes ran out with "
                f"{counted(len(unfinished or blocking), 'check')} undecided: {names}. A budget of "
                f"{about(max(work.needed + work.more, work.budget + 1))} should decide them."
            )
        )
    return lines


def explain_command(verdict: Verdict, folder: Path | None = None) -> str | None:
    """A verdict on folders of results knows no card, so the user must name the two.

    `folder` is where the verdict is, if that is not the usual place.
    """
    if verdict.outcome != "regressed" or verdict.baseline is None or verdict.first_release:
        return None
    if verdict.work is not None:
        place = ["--verdict", folder.as_posix()] if folder else []
        return shlex.join(["robustgate", "explain", *place])
    words = ["CANDIDATE", "BASELINE", "--data", verdict.data, "--suite", verdict.suite]
    return shlex.join(["robustgate", "explain", *words])


def explain(finding: Finding) -> str:
    """Why a finding is not a pass."""
    if finding.reason:
        return printable(f"{finding.name} cannot be trusted, since {finding.reason}.")
    if finding.unfinished:
        cause = "the budget ran out" if finding.blocks else "another check ended the run"
        return printable(f"{finding.name} was not finished: {cause}.")
    if finding.is_class_change:
        return printable(f"{class_change(finding)} To allow it, write on_{finding.rule}: pass.")
    if finding.outcome == "inconclusive":
        fault = (
            f"{counted(finding.images, 'photo')} cannot decide {rule(finding)}; {_cure(finding)}"
        )
    elif finding.never_predicted:
        fault = "the candidate never predicts this class"
    elif finding.tolerance is not None:
        fault = f"beyond tolerance {limit(finding.metric, finding.tolerance)}"
    else:
        side = {"min": "under", "max": "over"}.get(finding.rule, "beyond")
        fault = f"{side} {rule(finding)}"
    return printable(f"{finding.name} {_movement(finding)}: {fault}.")


def _cure(finding: Finding) -> str:
    if finding.hidden_by_groups:
        return (
            "each stands for a group, and photo by photo it has regressed. If the photos are "
            "independent, give their labels a `group` column and leave it blank"
        )
    if finding.to_label:
        return f"labels for {finding.to_label:,} of them in to-label.csv may"
    needed = finding.images_needed
    cure = f"{about(needed)} would" if needed else "it is too close to the margin to settle"
    return cure + (f", with {finding.capped_by} raised in the suite" if finding.capped_by else "")


def class_change(finding: Finding) -> str:
    name = (finding.slice or "").partition("=")[2]
    verb, whose, right = "adds", "It", finding.candidate
    if finding.rule == "dropped_class":
        verb, whose, right = "drops", "The baseline", finding.baseline
    evidence = "No photo with that label was measured."
    if right is not None:
        shown = figure(finding.metric, right)
        evidence = f"{whose} is right on {shown} of {counted(finding.images, 'photo')} of it."
    return f"The candidate {verb} the class {name}. {evidence}"


def moot(finding: Finding) -> str:
    return printable(f"{finding.name} {rule(finding)} cannot inform: {finding.moot}.")


def counts(findings: Sequence[Finding]) -> dict[Status, str]:
    found = Counter(map(status, findings))
    return {kind: f"{found[kind]:,} {_TALLIED[kind]}" for kind in STATUSES if found[kind]}


def tally(findings: Sequence[Finding]) -> str:
    return ", ".join(counts(findings).values())


def left_out(findings: Sequence[Finding]) -> str:
    return (
        f"The table leaves out {counted(len(findings), 'check')}: {tally(findings)}. "
        "verdict.json has them all."
    )


def _covered(verdict: Verdict) -> dict[Waiver, list[Finding]]:
    covered = defaultdict(list)
    for finding in verdict.findings:
        if finding.waiver:
            covered[finding.waiver].append(finding)
    return covered


def _movement(finding: Finding) -> str:
    shown = finding_row(finding)
    if finding.rule == "max_negative_flips" and shown.flips:
        return f"went from right to wrong on {shown.flips} of answers"
    if finding.to_label is not None:
        return f"changed by {shown.bounds or 'an unknown number of'} points"
    if finding.candidate is None:
        return "was not measured"
    if finding.difference is None or not round(finding.difference, 9):
        return f"is {shown.candidate}"
    verb = "fell" if finding.difference < 0 else "rose"
    amount = shown.change[1:] + ("" if is_distance(finding.metric) else " points")
    whose = "the anchor's " if finding.against == "anchor" else ""
    return f"{verb} {amount}, from {whose}{shown.baseline} to {shown.candidate}"


def about(photos: int) -> str:
    """An estimate, rounded up to two digits so that it claims no more than it knows."""
    step = 10 ** max(len(str(photos)) - 2, 0)
    return f"about {math.ceil(photos / step) * step:,}"
