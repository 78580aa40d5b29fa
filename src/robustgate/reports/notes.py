"""The notes under a verdict's table: how to read it, and what else a reader must know."""

from collections import Counter
from collections.abc import Iterator, Sequence

from robustgate.errors import counted, listing
from robustgate.gates.policy import MARGINS
from robustgate.gates.verdict import Finding, Verdict
from robustgate.reports.formatting import is_distance, signed
from robustgate.reports.selection import status
from robustgate.reports.wording import MOST_CAUSES, about, class_change, moot
from robustgate.results.metrics import lower_is_better
from robustgate.results.provenance import Work
from robustgate.safe_text import printable

_MOST_NAMED = 3  # findings that get a sentence each, before they share one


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
    changes = [f for f in findings if f.is_class_change]
    if changes:
        yield from (
            class_change(finding) for finding in changes[:MOST_CAUSES] if not finding.blocks
        )
        yield "The models are compared on the photos of the classes that both have."


def _never_predicted(findings: Sequence[Finding]) -> Iterator[str]:
    passed = (f for f in findings if f.never_predicted and f.outcome == "pass")
    if names := list(dict.fromkeys((f.slice or "").partition("=")[2] for f in passed)):
        yield (
            f"The candidate never predicted {listing(names, MOST_CAUSES)}, which the baseline got "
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
            line += f" If the changes hold, {about(max(needed))} photos would decide."
        if caps := sorted({f.capped_by for f in warned if f.capped_by}):
            line += f" Raise {' and '.join(caps)} in the suite too."
        yield line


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
