"""`verdict.json`: what the gate decided, and about what."""

from typing import get_args

from robustgate.gates.clauses import ClassChange
from robustgate.gates.policy import Reference, Rule, Waiver
from robustgate.gates.statistics import Outcome
from robustgate.results.provenance import Work
from robustgate.spec.records import Document, Record
from robustgate.spec.run_config import Precision, Runtime


class Party(Record):
    """One of the models that were compared."""

    title: str
    fingerprint: str
    weights_sha256: str
    onnx_sha256: str
    results_sha256: str
    # The pipeline's `results_sha256` are of the figures that it records. These rows were judged.
    sampled_sha256: str | None = None
    runtime: Runtime = "onnx"
    precision: Precision = "float32"


class Finding(Record):
    """One rule of one check, applied to one metric on one slice of the photos."""

    metric: str
    slice: str | None = None  # such as `class=cat, camera=front`; None is all the photos
    rule: Rule | ClassChange
    limit: float
    tolerance: float | None = None  # where the policy gives one beside the margin
    against: Reference = "baseline"  # the model that `baseline` and the bounds refer to
    outcome: Outcome
    blocks: bool
    images: int  # the photos that the figures rest on; a group of them counts once in a margin
    candidate: float | None  # None where a run ended before it measured the metric
    baseline: float | None = None
    negative_flips: float | None = None  # the share of answers that were right and now are wrong
    # Bounds on the difference, or under max_negative_flips on that share.
    lower: float | None = None
    upper: float | None = None
    images_needed: int | None = None
    capped_by: str | None = None  # the suite's setting that allows fewer than that
    reason: str | None = None  # why it fails whatever the figures say
    moot: str | None = None  # why it could not have failed
    waiver: Waiver | None = None  # what keeps it from blocking
    unfinished: bool = False  # a regression or the budget ended the run before it was decided
    never_predicted: bool = False  # its class was the candidate's answer for no image
    hidden_by_groups: bool = False  # photo by photo, it would have regressed
    to_label: int | None = None  # without labels: the disagreements that still lack one

    @property
    def name(self) -> str:
        return f"{self.metric}[{self.slice}]" if self.slice else self.metric

    @property
    def is_class_change(self) -> bool:
        return self.rule in get_args(ClassChange)

    @property
    def difference(self) -> float | None:
        if self.candidate is None or self.baseline is None:
            return None
        return self.candidate - self.baseline


class Base(Record):
    """The branch that the baseline, policy, suite, data and seed were taken from."""

    ref: str
    commit: str
    ignored: tuple[str, ...]  # what the change does to those, such as `edits gates/pr.yaml`


class Verdict(Document):
    """What `gate` decided.

    Attributes:
        outcome: `pass`, `regressed` or `inconclusive`. `passed` is true only for the first.
        findings: one for each check, with both models' figures, the bounds and whether it `blocks`.
        notes: what to know before trusting it.

    Example:
        >>> verdict = gate("results/new", "results/old", "gates/pr.yaml")
        >>> [finding.name for finding in verdict.findings if finding.blocks]
    """

    outcome: Outcome
    candidate: Party
    baseline: Party | None
    anchor: Party | None = None
    first_release: bool = False  # nothing has shipped, so the candidate stands as its own baseline
    data: str
    data_sha256: str
    images: int
    suite: str
    policy: str
    policy_sha256: str
    confidence: float
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    base: Base | None = None
    work: Work | None = None
    command: str | None = None  # that reproduces it

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def __bool__(self) -> bool:
        """So that `assert gate(...)` fails closed."""
        return self.passed
