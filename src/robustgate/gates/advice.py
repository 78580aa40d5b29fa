"""Notes on how well a policy suits what it has just judged."""

from collections.abc import Iterator, Sequence

from robustgate.gates.policy import MARGINS, Policy
from robustgate.gates.unlabelled import clean_answers
from robustgate.gates.verdict import Finding
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN

# Two seeds of one recipe give other answers on a tenth of the clean photos or more.
_RETRAINED = 0.04


def advice(
    policy: Policy,
    origin: str,
    findings: Sequence[Finding],
    candidate: Results,
    baseline: Results | None,
) -> Iterator[str]:
    if _has_one_threshold_each(policy):
        yield (
            f"{origin} has no tolerance and no check on the classes. So it blocks only a loss that "
            "is proven to be beyond a margin, and misses a lost class, mild pruning, and a fall "
            "under one corruption such as int8 causes. To upgrade, delete it and run robustgate "
            "init."
        )
    blocking = [finding for finding in findings if finding.blocks]
    on_margins = all(f.rule in MARGINS and not (f.never_predicted or f.reason) for f in blocking)
    is_open_to_doubt = blocking and on_margins and not policy.calibrated_on
    if is_open_to_doubt and baseline and _looks_retrained(candidate, baseline):
        yield (
            "The candidate looks retrained: it gains photos as well as losing them. Seeds of one "
            "recipe can differ by this much. If it was, evaluate a few seeds, and have robustgate "
            "calibrate write a policy that allows for that. If it was only quantised or pruned, "
            "the loss is real."
        )


def _has_one_threshold_each(policy: Policy) -> bool:
    """As the policies have that `init` wrote before there were tolerances."""
    metrics = {check.metric for check in policy.checks}
    is_broad = {"clean/top1", "corruption/*/top1", "system/top1"} <= metrics
    return is_broad and not any(c.tolerance is not None or c.slice for c in policy.checks)


def _looks_retrained(candidate: Results, baseline: Results) -> bool:
    """Its weights are its own, and its errors are other ones, not just more."""
    models = [side.provenance.model for side in (candidate, baseline)]
    if len({(model.twin or model).weights_sha256 for model in models}) == 1:
        return False
    answers = zip(*(clean_answers(side).values() for side in (candidate, baseline)), strict=True)
    differs = [ours != theirs for ours, theirs in answers]
    ours, theirs = (side.outcomes.right([CLEAN.name])[0] for side in (candidate, baseline))
    gains, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
    return sum(differs) > _RETRAINED * len(differs) and 2 * gains >= max(losses, 1)
