"""`verdict.json`: what the gate decided, and about what."""

from robustgate.gates.policy import Rule
from robustgate.gates.statistics import Outcome
from robustgate.spec.records import Document, Record


class Party(Record):
    """One side of the comparison."""

    title: str
    fingerprint: str
    results_sha256: str


class Finding(Record):
    """One rule of one check, applied to one metric."""

    metric: str
    rule: Rule
    limit: float
    outcome: Outcome
    blocks: bool
    images: int | None  # None for a metric that is not a mean over photos
    candidate: float
    baseline: float | None = None
    lower: float | None = None  # bounds on the difference, for margins
    upper: float | None = None
    images_needed: int | None = None
    capped_by: str | None = None  # the suite's setting that allows fewer than that
    reason: str | None = None  # why it fails whatever the figures say

    @property
    def difference(self) -> float | None:
        return None if self.baseline is None else self.candidate - self.baseline


class Verdict(Document):
    outcome: Outcome
    candidate: Party
    baseline: Party | None
    data: str
    data_sha256: str
    images: int
    suite: str
    policy: str
    policy_sha256: str
    confidence: float
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    def __bool__(self) -> bool:
        """So that `assert gate(...)` fails closed."""
        return self.passed
