"""The sentences that every report shares, as plain text."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from robustgate.errors import counted, listing
from robustgate.gates.policy import MARGINS, Waiver
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.reports.formatting import figure, finding_row, is_distance, limit, rule, signed
from robustgate.reports.selection import STATUSES, Status, by_urgency, status
from robustgate.results.metrics import lower_is_better
from robustgate.results.provenance import Work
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
_MOST_CAUSES = 5
_MOST_NAMED = 3  # findings that get a sentence each, before they share one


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
        predicate = (
            f"{_VERBS[verdict.outcome]} replace {_title(verdict.baseline, verdict.candidate)}"
        )
    return printable(f"{_title(verdict.candidate, verdict.baseline)} {predicate}")


def _title(party: Party, other: Party | None) -> str:
    """New weights at the old path would give two models one name."""
    alike = other and other.title == party.title and other.fingerprint != party.fingerprint
    return f"{party.title} [{party.fingerprint[:8]}]" if alike else party.title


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
    if len(blocking) > _MOST_CAUSES + 1:
        rest = blocking[_MOST_CAUSES:]
        lines[_MOST_CAUSES:] = [f"{len(rest):,} more checks block: {tally(rest)}."]
    if (work := verdict.work) and work.budget and work.more is not None and not verdict.passed:
        names = listing([finding.name for finding in unfinished or blocking], _MOST_CAUSES)
        lines.append(
            printable(
                f"The budget of {work.budget:,} passes ran out with "
                f"{counted(len(unfinished or blocking), 'check')} undecided: {names}. A budget of "
                f"{_about(max(work.needed + work.more, work.budget + 1))} should decide them."
            )
        )
    return lines


def explain(finding: Finding) -> str:
    """Why a finding is not a pass."""
    if finding.reason:
        return printable(f"{finding.name} cannot be trusted, since {finding.reason}.")
    if finding.unfinished:
        cause = "the budget ran out" if finding.blocks else "another check ended the run"
        return printable(f"{finding.name} was not finished: {cause}.")
    if finding.rule in ("added_class", "dropped_class"):
        return printable(f"{_class_change(finding)} To allow it, write on_{finding.rule}: pass.")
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
    cure = f"{_about(needed)} would" if needed else "it is too close to the margin to settle"
    return cure + (f", with {finding.capped_by} raised in the suite" if finding.capped_by else "")


def _class_change(finding: Finding) -> str:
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


def notes(verdict: Verdict) -> list[str]:
    return [*legend(verdict), *remarks(verdict)]


def legend(verdict: Verdict) -> list[str]:
    """How to read the table."""
    findings, lines = verdict.findings, []
    if any(finding.lower is not None for finding in findings):
        lines.append(f"Changes are in points. {_confidence(verdict)}")
    if any(finding.negative_flips is not None for finding in findings):
        line = "Negative flips are the share of answers that were right and now are wrong."
        if any(finding.rule == "max_negative_flips" for finding in findings):
            line += " Under max_negative_flips, the bounds are on that share."
        lines.append(line)
    if any(finding.against == "anchor" for finding in findings):
        lines.append("In a row marked 'vs anchor', the anchor stands in the baseline's place.")
    return lines


def remarks(verdict: Verdict) -> list[str]:
    """What else a reader must know about this run."""
    lines = [
        *([_work(verdict.work)] if verdict.work else []),
        *_not_decided(verdict.findings),
        *_class_changes(verdict.findings),
        *_never_predicted(verdict.findings),
        *_without_labels(verdict.findings),
        *_could_have_missed(verdict.findings),
        *_uninformative(verdict.findings),
        *_how_to_move_the_anchor(verdict),
        *verdict.notes,
    ]
    return [printable(line) for line in lines]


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


def _confidence(verdict: Verdict) -> str:
    level = f"{verdict.confidence * 100:g}% confidence"
    margins = [finding for finding in verdict.findings if finding.rule in MARGINS]
    sentence = f"Each bound is one-sided, at {level}."
    if len(margins) > 1:
        sentence = (
            f"A margin passes on a one-sided bound at {level}, and fails only on one corrected "
            f"for all {len(margins):,} margins."
        )
    if any(finding.tolerance is not None for finding in margins):
        sentence += " It fails once the loss is shown to be beyond its tolerance."
    if verdict.work:
        sentence += (
            " The bounds hold wherever the run stopped. Each check stopped once it was decided, "
            "so their numbers of photos differ."
        )
    return sentence


def _work(work: Work) -> str:
    whole = f", where the whole suite takes about {work.suite:,}" if work.suite else ""
    sentence = f"This verdict needed {f'{work.needed:,}' if work.needed else 'no'} forward passes"
    return f"{sentence}{whole}." + (f" {work.cached:,} came from the cache." if work.cached else "")


def _class_changes(findings: Sequence[Finding]) -> Iterator[str]:
    changes = [f for f in findings if f.rule in ("added_class", "dropped_class")]
    if changes:
        yield from (
            _class_change(finding) for finding in changes[:_MOST_CAUSES] if not finding.blocks
        )
        yield "The models are compared on the photos of the classes that both have."


def _never_predicted(findings: Sequence[Finding]) -> Iterator[str]:
    passed = (f for f in findings if f.never_predicted and f.outcome == "pass")
    if names := list(dict.fromkeys((f.slice or "").partition("=")[2] for f in passed)):
        yield (
            f"The candidate never predicted {listing(names, _MOST_CAUSES)}, which the baseline got "
            "right more than once. There are too few photos to block on that."
        )


def _without_labels(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in (f for f in findings if f.to_label is not None and not f.slice and f.images):
        pair = f"the candidate and the {finding.against}"
        if not finding.to_label:
            yield f"No photo on which {pair} disagree lacks a label."
            continue
        yield (
            f"On {finding.to_label:,} of {counted(finding.images, 'photo')}, {pair} disagree and "
            "there is no label, so each counts as a loss. They are in to-label.csv, beside the "
            "verdict: fill in its labels, and run again."
        )


def _could_have_missed(findings: Sequence[Finding]) -> Iterator[str]:
    """A check with a tolerance alone claims only that no loss was proven."""
    losses = sorted(
        (
            finding.upper if lower_is_better(finding.metric) else -finding.lower,
            finding.name,
            finding.metric,
        )
        for finding in findings
        if finding.rule == "tolerance" and finding.outcome == "pass"
        if finding.lower is not None and finding.upper is not None
    )
    sizes = [
        signed(metric, max(loss, 0))[1:] + ("" if is_distance(metric) else " points")
        for loss, _, metric in losses
    ]
    if len(losses) == 1:
        yield f"{losses[0][1]} has a tolerance alone, so it could have missed a loss of {sizes[0]}."
    elif losses:
        yield (
            f"{len(losses):,} checks have a tolerance alone, and block only a proven loss. The "
            f"median one could have missed a loss of {sizes[len(sizes) // 2]}, and "
            f"{losses[-1][1]} one of {sizes[-1]}."
        )


def _not_decided(findings: Sequence[Finding]) -> Iterator[str]:
    found = Counter(map(status, findings))
    if found["unfinished"]:
        checks = counted(found["unfinished"], "check")
        yield f"A regression ended the run with {checks} not finished."
    if found["unchanged"]:
        checks = counted(found["unchanged"], "check")
        yield f"The model is unchanged, so nothing was measured for {checks}."
    if warned := [finding for finding in findings if status(finding) == "warned"]:
        needed = [f.images_needed for f in warned if f.images_needed]
        line = f"The policy only warns about the {counted(len(warned), 'inconclusive margin')}."
        if len(needed) == len(warned):
            line += f" If the changes hold, {_about(max(needed))} photos would decide."
        if caps := sorted({f.capped_by for f in warned if f.capped_by}):
            line += f" Raise {' and '.join(caps)} in the suite too."
        yield line


def _about(photos: int) -> str:
    """An estimate, rounded up to two digits so that it claims no more than it knows."""
    step = 10 ** max(len(str(photos)) - 2, 0)
    return f"about {math.ceil(photos / step) * step:,}"


def _uninformative(findings: Sequence[Finding]) -> list[str]:
    flagged = [finding for finding in findings if finding.moot]
    if len(flagged) <= _MOST_NAMED:
        return [moot(finding) for finding in flagged]
    names = listing([finding.name for finding in flagged], _MOST_NAMED)
    return [f"{len(flagged):,} checks cannot inform: {names}. In the first, {flagged[0].moot}."]


def _how_to_move_the_anchor(verdict: Verdict) -> Iterator[str]:
    if {finding.against for finding in verdict.findings if finding.blocks} == {"anchor"}:
        yield (
            "Only the anchor blocks this model. If what has been lost since then is accepted, move "
            f"it: write `anchor: git:COMMIT` or `anchor: models:/NAME/3` in {verdict.policy}."
        )
