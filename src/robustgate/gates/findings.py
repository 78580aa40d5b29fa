"""From a clause and its test to a finding, which has the figures that a report shows."""

import math
from typing import Any

import numpy as np

from robustgate.errors import RobustgateError
from robustgate.gates.clauses import Clause
from robustgate.gates.evidence import Evidence
from robustgate.gates.judge import Judge
from robustgate.gates.statistics import Outcome, PairedTest
from robustgate.gates.verdict import Finding
from robustgate.results.metrics import Reading, ceiling
from robustgate.results.results import Results

# Bounds are stored to this many digits, so that another machine's rounding gives the same verdict.
_DIGITS = 9


def find(judge: Judge, clause: Clause) -> Finding:
    evidence, test = judge.evidence, judge.test(clause)
    is_complete = evidence.is_complete(clause)
    is_unchanged = clause.is_margin and clause.against in judge.unchanged
    if is_unchanged and evidence.sample(clause):
        return settled(clause, "pass")
    figures = _figures(evidence, clause)
    if is_complete and not figures["images"] and (clause.is_margin or clause.is_threshold):
        has_figure = evidence.reading(evidence.candidate, clause).photos
        lacking = evidence.references[clause.against] if has_figure else evidence.candidate
        raise not_measured(lacking, clause)
    if judge.masking and is_complete and clause.metric.startswith("attack/"):
        reason = f"the model masks its gradients: {judge.masking[0]}"
        return settled(clause, "regressed", reason=reason, **figures)
    is_excused = test.outcome == "pass" and not (test.images or is_unchanged)
    if is_excused and judge.has_false_reference(clause):
        moot = f"the {clause.against} masks its gradients, so its figure is false"
        return settled(clause, "pass", moot=moot, **figures)
    if test.images and (is_complete or (test.lower, test.upper) != (-1, 1)):
        figures |= _bounds(clause, test)
    if is_complete or test.outcome == "pass":
        figures["moot"] = _moot(clause, figures.get("baseline"))
    if is_complete and _has_two_right(figures):
        figures["never_predicted"] = judge.is_never_predicted(clause)
    if test.outcome == "inconclusive":
        figures["unfinished"] = not is_complete
        figures["hidden_by_groups"] = clause.is_margin and judge.is_hidden_by_groups(clause)
        figures |= {} if figures.get("to_label") else _needed(evidence, clause, test)
    return settled(clause, test.outcome, **figures)


def settled(clause: Clause, outcome: Outcome, /, **figures: Any) -> Finding:
    """A clause's finding. Without figures, it is one that was not measured."""
    # A policy that only warns about doubt has not allowed a check to be left unfinished.
    strict = clause.strict or figures.get("unfinished", False)
    adverse = outcome == "regressed" or (outcome == "inconclusive" and strict)
    return Finding(
        **{"images": 0, "candidate": None} | figures,
        metric=clause.metric,
        slice=clause.slice.name if clause.slice else None,
        rule=clause.rule,
        limit=clause.limit,
        tolerance=clause.tolerance,
        against=clause.against,
        outcome=outcome,
        blocks=adverse and clause.waiver is None,
        waiver=clause.waiver if adverse else None,
    )


def not_measured(results: Results, clause: Clause) -> RobustgateError:
    provenance, metric = results.provenance, clause.metric
    why = "No photo got all that it needs. Use more photos, or a suite that gives each more."
    if clause.metric.endswith("/auroc"):
        why = (
            "It needs photos of both kinds, and a model that is not fully confident of many wrong "
            "answers. Check balanced_accuracy instead."
        )
    if metric.startswith("attack/") and any(plan.skipped for plan in provenance.families):
        why = (
            "A bare ONNX file has no gradients, so it gets only Square and transfer. Check one "
            "of those, or evaluate the torch model."
        )
    elif metric.endswith(("/ar", "/wcar", "/fool_rate")):
        why = "None of the attacked photos was right before the attack. Check top1 instead."
    elif provenance.data.unlabelled and metric.endswith("/top1"):
        why = "Without labels, only its change is known. Give it a margin, not a threshold."
    name = f"{metric} on {clause.slice.name}" if clause.slice else metric
    return RobustgateError(
        f"{name} is not measured for {provenance.model.title}, so its check cannot pass. {why}"
    )


def _figures(evidence: Evidence, clause: Clause) -> dict[str, Any]:
    """A margin's are on the observations that both models have. Others are on all of a model's."""
    definition = evidence.metric(clause).definition
    reference = evidence.references.get(clause.against)
    if clause.is_margin and evidence.lacks_labels(clause):
        least, most = evidence.possible_differences(clause)
        return {"images": len(least), "to_label": int(np.count_nonzero(least != most))}
    ours = evidence.reading(evidence.candidate, clause)
    theirs = evidence.reading(reference, clause) if reference else Reading(math.nan, 0)
    figures: dict[str, Any] = {}
    if ours.photos and theirs.photos and definition.per_photo:
        paired = evidence.paired(clause)
        if clause.is_margin:
            ours, theirs = Reading.of(paired.candidate), Reading.of(paired.reference)
        if definition.is_accuracy and len(paired.candidate):
            figures["negative_flips"] = Reading.of(evidence.negative_flips(clause)).value
    photos = theirs.photos if clause.rule == "dropped_class" else ours.photos
    return figures | {
        "images": min(photos, theirs.photos) if clause.is_margin else photos,
        "candidate": ours.value if ours.photos else None,
        "baseline": theirs.value if theirs.photos else None,
    }


def _has_two_right(figures: dict[str, Any]) -> bool:
    """For the reference. Any model may miss a class's only photo."""
    return bool((figures.get("baseline") or 0) * figures["images"] > 1.5)


def _bounds(clause: Clause, test: PairedTest) -> dict[str, float]:
    """In the metric's own unit and direction."""
    scale = -1 if clause.rule == "max_negative_flips" else clause.sign * ceiling(clause.metric)
    lower, upper = sorted(round(scale * bound, _DIGITS) + 0.0 for bound in (test.lower, test.upper))
    return {"lower": lower, "upper": upper}


def _needed(evidence: Evidence, clause: Clause, test: PairedTest) -> dict[str, Any]:
    """The `images` that would settle it, and the suite's setting if that stands in the way.

    Under rotation, a slice or groups, fewer count than are measured, so more are needed than the
    test says.
    """
    if not test.images_needed:
        return {}
    provenance, metric = evidence.candidate.provenance, evidence.metric(clause)
    first = metric.conditions[0]
    (plan,) = (plan for plan in provenance.families if plan.family == first.family)
    only_complete = metric.definition.needs_all and not evidence.sample(clause)
    if only_complete and test.images <= plan.complete < provenance.data.images:
        return {"images_needed": test.images_needed, "capped_by": f"{plan.family}.complete"}
    cap = plan.images or math.inf
    measured = min(provenance.photos_of(first).images, cap)
    needed = math.ceil(test.images_needed * measured / test.images)
    return {"images_needed": needed, "capped_by": f"{plan.family}.images" if needed > cap else None}


def _moot(clause: Clause, baseline: float | None) -> str | None:
    """Why, against this baseline, no worse model could fail the clause."""
    if baseline is None or not clause.is_margin or (clause.rule == "tolerance" and clause.slice):
        return None
    if clause.sign < 0:
        no_room = baseline + clause.tolerated >= ceiling(clause.metric)
        return f"the {clause.against} leaves no room to rise so far" if no_room else None
    is_below = baseline <= clause.tolerated
    return f"the {clause.against} is already below the margin" if is_below else None
