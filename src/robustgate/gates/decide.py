"""The gate: a policy applied to results."""

import math
from dataclasses import dataclass, replace

import numpy as np

from robustgate.errors import RobustgateError
from robustgate.gates.pairing import require_paired
from robustgate.gates.policy import MARGINS, Check, Policy, Rule
from robustgate.gates.statistics import Outcome, PairedTest, paired_test
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.results.caveats import caveats
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import ceiling
from robustgate.results.results import Results


def decide(candidate: Results, baseline: Results | None, policy: Policy, origin: str) -> Verdict:
    """`origin` is the policy's path, for messages and for the record."""
    if baseline is not None:
        require_paired(candidate, baseline)
    checks = policy.expand(candidate.catalogue, origin, has_baseline=baseline is not None)
    judge = _Judge(candidate, baseline, policy, masking_findings(candidate))
    findings = tuple(
        judge.finding(metric, check, rule) for metric, check in checks for rule in check.rules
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


@dataclass(frozen=True)
class _Judge:
    candidate: Results
    baseline: Results | None
    policy: Policy
    masking: list[str]

    def finding(self, metric: str, check: Check, rule: Rule) -> Finding:
        limit, value = check.rules[rule], _measured(self.candidate, metric)
        test = self._test(metric, rule, limit) if rule in MARGINS else None
        met = {"min": value >= limit, "max": value <= limit}.get(rule, True)
        outcome: Outcome = test.outcome if test else "pass" if met else "regressed"
        reason = None
        if self.masking and metric.startswith("attack/"):
            outcome, reason = "regressed", f"the model masks its gradients: {self.masking[0]}"
        strict = (check.on_inconclusive or self.policy.on_inconclusive) == "block"
        photos = self._photos(metric)
        needed, capped_by = self._needed(metric, test, photos)
        return Finding(
            metric=metric,
            rule=rule,
            limit=limit,
            outcome=outcome,
            blocks=outcome == "regressed" or (outcome == "inconclusive" and strict),
            images=photos or 0,
            candidate=value,
            baseline=self.baseline.metrics.get(metric) if self.baseline else None,
            lower=test.lower if test else None,
            upper=test.upper if test else None,
            images_needed=needed,
            capped_by=capped_by,
            reason=reason,
        )

    def _test(self, metric: str, rule: Rule, limit: float) -> PairedTest | None:
        """None if the two are one model, which needs no statistics."""
        assert self.baseline is not None
        _measured(self.baseline, metric)
        if _same_model(self.candidate, self.baseline):
            return None
        scale = ceiling(metric)  # the test takes scores in [0, 1]
        ours, theirs = (side.scores(metric) / scale for side in (self.candidate, self.baseline))
        if rule == "max_rise":  # the candidate rises by as much as the baseline drops from it
            ours, theirs, scale = theirs, ours, -scale
        measured = ~np.isnan(ours)
        test = paired_test(
            ours[measured],
            theirs[measured],
            max_drop=limit / abs(scale),
            confidence=self.policy.confidence,
        )
        lower, upper = sorted((scale * test.lower, scale * test.upper))
        return replace(test, difference=scale * test.difference, lower=lower, upper=upper)

    def _needed(
        self, metric: str, test: PairedTest | None, photos: int | None
    ) -> tuple[int | None, str | None]:
        """The `images` that would settle it, and the suite's setting if that stands in the way.

        Under rotation only some photos count for a metric, so more are needed than the test says.
        """
        if not (test and test.images_needed and photos):
            return None, None
        provenance, (family, kind, *_) = self.candidate.provenance, metric.split("/")
        (plan,) = (plan for plan in provenance.families if plan.family == family)
        sets = provenance.sets
        data = sets.get(family) or sets.get(f"{family}/{kind}") or provenance.data
        needed = math.ceil(test.images_needed * min(data.images, plan.images or math.inf) / photos)
        return needed, f"{family}.images" if needed > (plan.images or math.inf) else None

    def _photos(self, metric: str) -> int | None:
        if not self.candidate.catalogue[metric].per_photo:
            return None
        return int(np.count_nonzero(~np.isnan(self.candidate.scores(metric))))


def _measured(results: Results, metric: str) -> float:
    if metric in results.metrics:
        return results.metrics[metric]
    provenance = results.provenance
    why = "No photo got all that it needs. Use more photos, or a suite that gives each more."
    if metric.startswith("attack/") and any(plan.skipped for plan in provenance.families):
        why = (
            "A bare ONNX file has no gradients, so it gets only Square and transfer. Check one "
            "of those, or evaluate the torch model."
        )
    elif metric.endswith(("/ar", "/wcar", "/fool_rate")):
        why = "None of the attacked photos was right before the attack. Check top1 instead."
    raise RobustgateError(
        f"{metric} is not measured for {provenance.model.title}, so its check cannot pass. {why}"
    )


def _same_model(candidate: Results, baseline: Results) -> bool:
    return candidate.provenance.model.fingerprint == baseline.provenance.model.fingerprint


def _party(results: Results) -> Party:
    model = results.provenance.model
    return Party(
        title=model.title,
        fingerprint=model.fingerprint,
        weights_sha256=model.weights_sha256,
        onnx_sha256=model.onnx_sha256,
        results_sha256=results.sha256,
    )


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
