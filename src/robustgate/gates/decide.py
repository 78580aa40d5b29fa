"""The gate: a policy applied to results."""

import numpy as np

from robustgate.gates.pairing import require_paired
from robustgate.gates.policy import MARGINS, Policy, Rule
from robustgate.gates.statistics import Outcome, PairedTest, paired_test
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.results.caveats import caveats
from robustgate.results.results import Results


def decide(candidate: Results, baseline: Results | None, policy: Policy, origin: str) -> Verdict:
    """`origin` is the policy's path, for messages and for the record."""
    if baseline is not None:
        require_paired(candidate, baseline)
    checks = policy.expand(candidate.metrics, origin, has_baseline=baseline is not None)
    findings = tuple(
        _finding(
            candidate,
            baseline,
            metric,
            rule,
            limit,
            policy.confidence,
            strict=(check.on_inconclusive or policy.on_inconclusive) == "block",
        )
        for metric, check in checks
        for rule, limit in check.rules.items()
    )
    blocking = {finding.outcome for finding in findings if finding.blocks}
    outcome: Outcome = (
        "regressed" if "regressed" in blocking else "inconclusive" if blocking else "pass"
    )
    provenance = candidate.provenance
    return Verdict(
        outcome=outcome,
        candidate=_party(candidate),
        baseline=_party(baseline) if baseline else None,
        data=provenance.data.source,
        data_sha256=provenance.data.sha256,
        images=provenance.data.images,
        suite=provenance.suite,
        policy=origin,
        policy_sha256=policy.digest(),
        confidence=policy.confidence,
        findings=findings,
        notes=_notes(candidate, baseline),
    )


def _finding(
    candidate: Results,
    baseline: Results | None,
    metric: str,
    rule: Rule,
    limit: float,
    confidence: float,
    *,
    strict: bool,
) -> Finding:
    value = candidate.metrics[metric]
    test = None
    outcome: Outcome
    if rule not in MARGINS:
        outcome = "pass" if (value >= limit if rule == "min" else value <= limit) else "regressed"
    elif baseline is None:
        raise ValueError("a margin needs a baseline")
    elif _same_model(candidate, baseline):
        outcome = "pass"
    else:
        test = _margin_test(candidate, baseline, metric, rule, limit, confidence)
        outcome = test.outcome
    return Finding(
        metric=metric,
        rule=rule,
        limit=limit,
        outcome=outcome,
        blocks=outcome == "regressed" or (outcome == "inconclusive" and strict),
        images=int(np.count_nonzero(~np.isnan(candidate.scores[metric]))),
        candidate=value,
        baseline=baseline.metrics[metric] if baseline else None,
        lower=test.lower if test else None,
        upper=test.upper if test else None,
        images_needed=test.images_needed if test else None,
    )


def _margin_test(
    candidate: Results, baseline: Results, metric: str, rule: Rule, limit: float, confidence: float
) -> PairedTest:
    measured = ~np.isnan(candidate.scores[metric])
    ours, theirs = candidate.scores[metric][measured], baseline.scores[metric][measured]
    if rule == "max_drop":
        return paired_test(ours, theirs, max_drop=limit, confidence=confidence)
    # The candidate rises by as much as the baseline drops from it.
    test = paired_test(theirs, ours, max_drop=limit, confidence=confidence)
    return PairedTest(test.outcome, -test.difference, -test.upper, -test.lower, test.images_needed)


def _same_model(candidate: Results, baseline: Results) -> bool:
    return candidate.provenance.model.fingerprint == baseline.provenance.model.fingerprint


def _party(results: Results) -> Party:
    model = results.provenance.model
    return Party(title=model.title, fingerprint=model.fingerprint, results_sha256=results.sha256)


def _notes(candidate: Results, baseline: Results | None) -> tuple[str, ...]:
    notes = caveats(candidate)
    if baseline is not None:
        notes += caveats(baseline)
        if _same_model(candidate, baseline):
            notes.append("The candidate is the same model as the baseline, so margins pass.")
        ours, theirs = (
            f"{side.provenance.runtime} on {side.provenance.device}"
            for side in (candidate, baseline)
        )
        if ours != theirs:
            notes.append(f"The candidate was scored by {ours}, and the baseline by {theirs}.")
    return tuple(dict.fromkeys(notes))
