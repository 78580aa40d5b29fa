"""`robustgate.gate`: apply a policy to results, in any folder."""

import os
from pathlib import Path

from robustgate.gates.decide import decide
from robustgate.gates.policy import load_policy
from robustgate.gates.verdict import Verdict
from robustgate.reports import remove_reports, write_reports
from robustgate.results.results import Results

Location = str | os.PathLike[str]


def gate(
    candidate: Results | Location,
    baseline: Results | Location | None,
    policy: Location,
    *,
    out: Location | None = None,
) -> Verdict:
    """Judge a candidate against a baseline.

    Args:
        candidate: results, or a folder that `evaluate` wrote.
        baseline: the same, or None for a policy that has thresholds only.
        policy: the policy file.
        out: a folder for the verdict and the reports.
    """
    if out is not None:
        remove_reports(Path(out))  # if judging fails, an earlier pass must not be left to be read
    rules = load_policy(Path(policy))
    verdict = decide(
        _loaded(candidate),
        None if baseline is None else _loaded(baseline),
        rules,
        Path(policy).as_posix(),
    )
    if out is not None:
        write_reports(verdict, Path(out))
    return verdict


def _loaded(results: Results | Location) -> Results:
    return results if isinstance(results, Results) else Results.load(results)
