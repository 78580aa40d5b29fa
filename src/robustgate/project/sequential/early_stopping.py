"""Judging a policy on growing evidence, and stopping each check once it is decided."""

import logging
from typing import get_args

from robustgate.errors import counted
from robustgate.gates.clauses import Clause, spell_out
from robustgate.gates.findings import Judge, not_measured, settled
from robustgate.gates.gate import conclude
from robustgate.gates.looks import extents
from robustgate.gates.pairing import require_same_labels
from robustgate.gates.policy import Policy, Reference
from robustgate.gates.soundness import require_sound
from robustgate.gates.verdict import Finding, Verdict
from robustgate.project.sequential.growing_evaluation import GrowingEvaluation
from robustgate.project.sequential.schedule import Track, schedule, tracks_of
from robustgate.results.chance import is_at_chance
from robustgate.results.constant_answers import one_answer_so_far
from robustgate.results.masking import masking_findings
from robustgate.results.metrics import ceiling
from robustgate.results.results import Results
from robustgate.spec.conditions import CLEAN, Extent

logger = logging.getLogger(__name__)

_CLEARLY = 4  # standard errors: enough to hold over all the looks


class EarlyGate:
    def __init__(
        self,
        evaluation: GrowingEvaluation,
        policy: Policy,
        origin: str,
        *,
        lenient: bool = False,
        first_release: bool = False,
    ) -> None:
        """If `lenient`, a candidate that is the baseline passes thresholds and the anchor too."""
        self._evaluation, self._first_release = evaluation, first_release
        self._policy, self._origin = policy, origin
        sliced = any(check.slice for check in policy.checks)
        self._outline = evaluation.outline() if sliced else evaluation.results("candidate")
        self._excused = lenient and self._is_candidate("baseline")
        rules = policy.model_copy(update={"waivers": ()}) if self._excused else policy
        self._clauses = spell_out(rules, origin, self._outline, self._references())
        self._findings = {clause: settled(clause, "inconclusive") for clause in self._clauses}
        self._open = set(self._clauses)
        if not self._excused:
            self._require_measurable()

    def run(self) -> Verdict:
        unchanged = {role for role in get_args(Reference) if self._is_candidate(role)}
        for clause in self._clauses:
            if self._excused or (clause.is_margin and clause.against in unchanged):
                self._close(clause, settled(clause, "pass"))
        if self._open or self._first_release:
            self._tell_from_chance()
        tracks = list(tracks_of(self._clauses, self._outline))
        for track, extent in schedule(tracks, self._undecided, self._evaluation.price):
            self._look(track, extent)
            if any(f.blocks and f.outcome == "regressed" for f in self._findings.values()):
                break
        undecided = {"outcome": "inconclusive", "blocks": False, "waiver": None, "unfinished": True}
        for clause in self._open:
            stopped = undecided | {"images_needed": None, "capped_by": None}
            self._findings[clause] = self._findings[clause].model_copy(update=stopped)
        judge = self._judge()
        verdict = conclude(judge, self._findings, self._policy, self._origin)
        require_sound(verdict, judge.candidate, judge.references)
        more = {"work": self._evaluation.work(), "first_release": self._first_release}
        return verdict.model_copy(update=more)

    def _tell_from_chance(self) -> None:
        """Measure clean photos until every model is clearly better than chance, or they run out."""
        whole = Extent(images=self._outline.provenance.data.images, per_image=1)
        for extent in extents(whole, 1, 1):
            self._evaluation.extend({CLEAN.name}, extent)
            sides = map(self._evaluation.results, self._evaluation.evaluator.models)
            if not any(is_at_chance(side, _CLEARLY) or one_answer_so_far(side) for side in sides):
                break

    def _undecided(self, track: Track) -> dict[Clause, Finding]:
        return {c: self._findings[c] for c in track.metrics if c in self._open}

    def _look(self, track: Track, extent: Extent) -> None:
        looks = {clause: track.looks(clause) for clause in self._undecided(track)}
        due = {c: look for c, own in looks.items() for look in own if look.extent == extent}
        if not due:
            return
        each = f", {counted(extent.per_image, 'condition')} each" if track.plan.divisible else ""
        checks = counted(len(due), "open check")
        logger.info("%s: %s%s, for %s", track.name, counted(extent.images, "photo"), each, checks)
        if track.reads_clean(due):
            self._evaluation.extend({CLEAN.name}, Extent(images=extent.images, per_image=1))
        self._evaluation.extend(track.conditions(due), extent)
        judge = self._judge()
        masked = track.name == "attack" and masking_findings(judge.candidate)
        for clause, look in due.items():
            last = look == looks[clause][-1]
            # On a few photos a sign of masking may be chance, so it waits for them all.
            doubtful = masked or judge.has_false_reference(clause)
            if not last and (doubtful or not judge.can_read(clause)):
                continue
            finding = judge.finding(clause, look.confidence(self._policy.confidence))
            if masked:
                self._close(clause, settled(clause, "regressed", **dict(finding)))
            elif last or _is_decided(finding, clause, track, extent):
                self._close(clause, finding)
            else:
                self._findings[clause] = settled(clause, "inconclusive", **dict(finding))

    def _judge(self) -> Judge:
        references = self._references()
        margins = sum(clause.is_margin for clause in self._clauses)
        candidate = self._evaluation.results("candidate")
        for role, results in references.items():
            require_same_labels(candidate, results, role)
        return Judge(candidate, references, margins)

    def _references(self) -> dict[Reference, Results]:
        roles = (role for role in get_args(Reference) if role in self._evaluation.evaluator.models)
        return {role: self._evaluation.results(role) for role in roles}

    def _close(self, clause: Clause, finding: Finding) -> None:
        self._findings[clause] = finding
        self._open.discard(clause)

    def _is_candidate(self, role: Reference) -> bool:
        other = self._references().get(role)
        return other is not None and other.provenance.is_same_model(self._outline.provenance)

    def _require_measurable(self) -> None:
        """A white-box check on a model without gradients is better refused before any work."""
        references = self._references()
        for clause in self._clauses:
            for side in (
                self._outline,
                *([references[clause.against]] if clause.is_margin else []),
            ):
                metric = side.catalogue.get(clause.metric)
                skipped = {c.name for plan in side.provenance.families for c in plan.skipped}
                if metric is None or any(c.name in skipped for c in metric.conditions):
                    raise not_measured(side, clause)


def _is_decided(finding: Finding, clause: Clause, track: Track, extent: Extent) -> bool:
    """A threshold is about all the photos, so only if the rest could not change its outcome."""
    if clause.is_margin:
        return finding.outcome != "inconclusive"
    if not track.metrics[clause].definition.per_photo or extent.per_image != track.suite.per_image:
        return False
    assert finding.candidate is not None
    total, left = finding.candidate * finding.images, track.suite.images - extent.images
    lowest, highest = (
        (total + left * s) / (finding.images + left) for s in (0, ceiling(clause.metric))
    )
    return not lowest - 1e-9 <= clause.limit <= highest + 1e-9
