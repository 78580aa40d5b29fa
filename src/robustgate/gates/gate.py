"""The gate: a policy applied to results."""

from collections.abc import Iterator, Mapping

from robustgate.gates.clauses import Clause, spell_out
from robustgate.gates.findings import Judge, settled
from robustgate.gates.pairing import require_paired, require_whole
from robustgate.gates.policy import Policy, Reference
from robustgate.gates.soundness import require_fitting_policy, require_sound
from robustgate.gates.statistics import Outcome
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.results.caveats import caveats
from robustgate.results.masking import masking_findings, require_able_surrogates
from robustgate.results.metrics import matching
from robustgate.results.results import Results


def apply_policy(
    candidate: Results,
    baseline: Results | None,
    policy: Policy,
    origin: str,
    anchor: Results | None = None,
) -> Verdict:
    """`origin` is the policy's path, for messages and for the record."""
    given: dict[Reference, Results | None] = {"baseline": baseline, "anchor": anchor}
    references = {role: results for role, results in given.items() if results is not None}
    assert anchor is not None or policy.named_anchor is None
    require_fitting_policy(policy, origin, candidate.provenance.data.source)
    require_whole(candidate, "candidate")
    for role, results in references.items():
        require_whole(results, role)
        require_paired(candidate, results, role)
    clauses = spell_out(policy, origin, candidate, references)
    judge = Judge(candidate, references, sum(clause.is_margin for clause in clauses))
    findings = {clause: judge.finding(clause, policy.confidence) for clause in clauses}
    verdict = conclude(judge, findings, policy, origin)
    require_sound(verdict, candidate, references)
    return verdict


def conclude(
    judge: Judge, by_clause: Mapping[Clause, Finding], policy: Policy, origin: str
) -> Verdict:
    candidate, provenance = judge.candidate, judge.candidate.provenance
    masking = masking_findings(candidate)
    findings = tuple(
        _masked(clause, finding, masking[0])
        if masking and clause.metric.startswith("attack/")
        else finding
        for clause, finding in by_clause.items()
    )
    blocking = {finding.outcome for finding in findings if finding.blocks}
    outcome: Outcome = (
        "regressed" if "regressed" in blocking else "inconclusive" if blocking else "pass"
    )
    if outcome != "regressed":
        require_able_surrogates(candidate, {clause.metric for clause in by_clause})
    parties = {role: _party(results) for role, results in judge.references.items()}
    notes = (*_waiver_notes(policy, candidate, findings), *_notes(candidate, judge.references))
    return Verdict(
        outcome=outcome,
        candidate=_party(candidate),
        baseline=parties.get("baseline"),
        anchor=parties.get("anchor"),
        data=provenance.data.source,
        data_sha256=provenance.data.sha256,
        images=provenance.data.images,
        suite=provenance.suite,
        policy=origin,
        policy_sha256=policy.digest(),
        confidence=policy.confidence,
        findings=findings,
        notes=tuple(dict.fromkeys(notes)),
    )


def _masked(clause: Clause, finding: Finding, sign: str) -> Finding:
    reason = f"the model masks its gradients: {sign}"
    return settled(clause, "regressed", **dict(finding) | {"reason": reason, "unfinished": False})


def _party(results: Results) -> Party:
    model = results.provenance.model
    return Party(
        title=model.title,
        fingerprint=model.fingerprint,
        weights_sha256=model.weights_sha256,
        onnx_sha256=model.onnx_sha256,
        results_sha256=results.sha256,
        runtime=results.provenance.runtime,
        precision=results.provenance.precision,
    )


def _waiver_notes(
    policy: Policy, candidate: Results, findings: tuple[Finding, ...]
) -> Iterator[str]:
    """The waivers that were applied are in their findings. These are the ones that were not."""
    applied = {finding.waiver for finding in findings}
    for waiver in (waiver for waiver in policy.waivers if waiver not in applied):
        named = f"The waiver for {waiver.check} ({waiver.reason})"
        own = [f for f in findings if f.name == waiver.check or matching(waiver.check, [f.metric])]
        if waiver.fingerprint != candidate.provenance.model.fingerprint:
            if any(finding.blocks for finding in own):
                yield f"{named} is for another model, {waiver.fingerprint[:12]}."
        elif waiver.expired:
            yield f"{named} expired after {waiver.expires}."
        else:
            why = "reached" if any(finding.unfinished for finding in own) else "needed"
            yield f"{named}, which lasts until {waiver.expires}, was not {why}."


def _notes(candidate: Results, references: Mapping[Reference, Results]) -> Iterator[str]:
    yield from caveats(candidate)
    ours = candidate.provenance
    for role, results in references.items():
        yield from caveats(results)
        theirs = results.provenance
        if ours.is_same_model(theirs):
            yield f"The candidate is the same model as the {role}, so margins against it pass."
        if (ours.runtime, ours.device) != (theirs.runtime, theirs.device):
            yield (
                f"The candidate was scored by {ours.runtime} on {ours.device}, "
                f"and the {role} by {theirs.runtime} on {theirs.device}."
            )
