"""The gate: a policy applied to results."""

from collections.abc import Iterator, Mapping

from robustgate.gates.advice import advice
from robustgate.gates.clauses import spell_out
from robustgate.gates.evidence import Evidence
from robustgate.gates.findings import find, settled
from robustgate.gates.judge import Judge
from robustgate.gates.pairing import require_paired, require_whole
from robustgate.gates.policy import Policy, Reference
from robustgate.gates.soundness import require_fitting_policy, require_sound
from robustgate.gates.statistics import Outcome
from robustgate.gates.unlabelled import Labels
from robustgate.gates.verdict import Finding, Party, Verdict
from robustgate.results.caveats import caveats
from robustgate.results.masking import require_able_surrogates
from robustgate.results.metrics import matching
from robustgate.results.results import Results


def apply_policy(
    candidate: Results,
    baseline: Results | None,
    policy: Policy,
    origin: str,
    anchor: Results | None = None,
    labels: Labels | None = None,
) -> Verdict:
    """To whole evaluations. `origin` is the policy's path, for messages and for the record."""
    given: dict[Reference, Results | None] = {"baseline": baseline, "anchor": anchor}
    references = {role: results for role, results in given.items() if results is not None}
    assert anchor is not None or policy.named_anchor is None
    require_fitting_policy(policy, origin, candidate.provenance.data.source)
    require_whole(candidate, "candidate")
    for role, results in references.items():
        require_whole(results, role)
        require_paired(candidate, results, role)
    return decide(candidate, references, policy, origin, labels or {})


def decide(
    candidate: Results,
    references: Mapping[Reference, Results],
    policy: Policy,
    origin: str,
    labels: Labels,
    *,
    excused: bool = False,
) -> Verdict:
    """The verdict follows from the rows alone, whether they are whole or a sequential run's.

    If the candidate is `excused`, every check passes unmeasured.
    """
    provenance, sampling = candidate.provenance, candidate.provenance.sampling
    sampled = (candidate.samples, sampling.reached) if sampling else ()
    judge = Judge(Evidence(candidate, references, labels, *sampled), policy.confidence)
    rules = policy.model_copy(update={"waivers": ()}) if excused else policy
    clauses = spell_out(rules, origin, candidate, references, labels)
    findings = tuple(settled(c, "pass") if excused else find(judge, c) for c in clauses)
    outcome: Outcome = "inconclusive" if any(finding.blocks for finding in findings) else "pass"
    if any(finding.blocks and finding.outcome == "regressed" for finding in findings):
        outcome = "regressed"
        stopped = {"blocks": False, "waiver": None}
        findings = tuple(f.model_copy(update=stopped) if f.unfinished else f for f in findings)
    else:
        require_able_surrogates(candidate, {clause.metric for clause in clauses})
    parties = _parties({"candidate": candidate, **{str(r): own for r, own in references.items()}})
    notes = (
        *_waiver_notes(policy, candidate, findings),
        *advice(policy, origin, findings, candidate, references.get("baseline")),
        *_notes(candidate, references),
    )
    verdict = Verdict(
        outcome=outcome,
        candidate=parties["candidate"],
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
        work=sampling.work if sampling else None,
    )
    require_sound(verdict, candidate, references)
    return verdict


def _parties(sides: Mapping[str, Results]) -> dict[str, Party]:
    """Retrained weights often keep their path, so a title that is shared gets what differs."""
    models = [side.provenance.model for side in sides.values()]
    parties = {}
    for (role, side), model in zip(sides.items(), models, strict=True):
        alike = [other.fingerprint for other in models if other.title == model.title]
        mark = model.fingerprint[:8] if len(set(alike)) == len(alike) else role
        parties[role] = _party(side, f"{model.title} [{mark}]" if alike[1:] else model.title)
    return parties


def _party(results: Results, title: str) -> Party:
    model = results.provenance.model
    return Party(
        title=title,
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
