"""Refusing a verdict that would have been the same for a worse model."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import get_args

from robustgate.errors import RobustgateError
from robustgate.gates.policy import MARGINS, Policy, Reference, Rule
from robustgate.gates.verdict import Verdict
from robustgate.results.chance import is_at_chance
from robustgate.results.class_order import swapped_classes
from robustgate.results.constant_answers import constant_answers
from robustgate.results.results import Results

_CAUSES = (
    "Most likely its card has the classes in another order than the model's outputs, or other "
    "preprocessing than it was trained with, or weights that were not trained."
)
_SAMPLES_THRESHOLDS = {("clean/top1", 0.85), ("corruption/top1", 0.47), ("system/top1", 0.85)}
_ON_CLEAN_PHOTOS = ("clean/top1", "max_drop", "baseline")
_REMEDIES: dict[Reference, str] = {
    "baseline": "If its card is wrong, correct that. A pull request that does so has no baseline "
    "to pass against, so a person must merge it; with nothing shipped yet, set `baseline: first`.",
    "anchor": "Move the anchor to a model that works: write `anchor: git:COMMIT` in the policy.",
}


def require_fitting_policy(policy: Policy, origin: str, data: str) -> None:
    """The sample's policy has low thresholds, and no margin that a model must clear."""
    has_margin = policy.on_inconclusive == "block" and any(c.main_margin for c in policy.checks)
    is_a_copy = {(check.metric, check.min) for check in policy.checks} >= _SAMPLES_THRESHOLDS
    is_samples = (is_a_copy or PurePosixPath(origin).name == "sample.yaml") and not has_margin
    if is_samples and data != "sample":
        raise RobustgateError(
            f"{origin} is the policy for the 20 sample photos, and would let a worse model through "
            f"on {data}. Use gates/pr.yaml and the suite pr; a project sets both in params.yaml."
        )


def require_sound(
    verdict: Verdict, candidate: Results, references: Mapping[Reference, Results]
) -> None:
    """A model that does not work can neither vouch for another nor pass."""
    if verdict.outcome == "inconclusive" and verdict.work and verdict.work.more is not None:
        return  # the budget may have left too few photos to tell any model from chance
    for role, results in references.items():
        is_other = not results.provenance.is_same_model(candidate.provenance)
        margins = [f for f in verdict.findings if f.rule in MARGINS and f.against == role]
        if is_other and margins:
            require_working(results, role, _REMEDIES[role])
    if verdict.outcome != "regressed":
        require_working(candidate, "candidate", "")
    baseline = references.get("baseline")
    if verdict.passed and baseline and not baseline.provenance.is_same_model(candidate.provenance):
        _require_a_real_test(verdict)


def require_working(results: Results, role: str, remedy: str) -> None:
    if fault := constant_answers(results) or swapped_classes(results):
        raise RobustgateError(f"The {role} cannot be judged. {fault} {remedy}".strip())
    if is_at_chance(results):
        raise RobustgateError(
            f"The {role}, {results.provenance.model.title}, is no better than chance on clean "
            f"photos ({results.metrics['clean/top1']:.1%}), so the gate cannot judge. {_CAUSES} "
            f"{remedy or 'Correct it.'}"
        )


def _require_a_real_test(verdict: Verdict) -> None:
    moot = [finding for finding in verdict.findings if finding.moot]
    if moot and len(moot) == sum(f.rule in get_args(Rule) for f in verdict.findings):
        raise RobustgateError(
            f"No check in {verdict.policy} could have failed. For {moot[0].name}, {moot[0].moot}. "
            "Add a check on clean/top1, or a threshold."
        )
    for finding in verdict.findings:
        is_clean = (finding.name, finding.rule, finding.against) == _ON_CLEAN_PHOTOS
        if is_clean and finding.baseline is not None and finding.baseline <= finding.limit:
            raise RobustgateError(
                f"The baseline is right on only {finding.baseline:.1%} of clean photos, which is "
                f"within the margin in {verdict.policy}, so no model could fail it. {_CAUSES} "
                "Correct the card, or narrow the margin."
            )
