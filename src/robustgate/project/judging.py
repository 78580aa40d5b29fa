"""`robustgate.gate`: apply a policy to results, in any folder."""

import os
import shlex
from pathlib import Path

from robustgate.errors import RobustgateError
from robustgate.gates.gate import decide
from robustgate.gates.policy import Policy, load_policy
from robustgate.gates.verdict import Verdict
from robustgate.models.declarations import declare
from robustgate.project.gallery import make_gallery
from robustgate.reports import remove_reports, write_reports
from robustgate.results.results import Results

Location = str | os.PathLike[str]


def gate(
    candidate: Results | Location,
    baseline: Results | Location | None,
    policy: Location,
    *,
    anchor: Results | Location | None = None,
    out: Location | None = None,
    gallery: bool = True,
) -> Verdict:
    """Judge a candidate against a baseline.

    Args:
        candidate: results, or a folder that `evaluate` wrote.
        baseline: the same, or None for a policy that has thresholds only.
        policy: the policy file.
        anchor: the results of the policy's anchor, if it names one.
        out: a folder for the verdict and the reports.
        gallery: whether the HTML report shows the photos that flipped.
    """
    if out is not None:
        remove_reports(Path(out))  # if judging fails, an earlier pass must not be left to be read
    rules, origin = load_policy(Path(policy)), Path(policy).as_posix()
    ours = candidate if isinstance(candidate, Results) else Results.load(candidate)
    theirs, fixed = (
        side if side is None or isinstance(side, Results) else Results.load(side)
        for side in (baseline, anchor)
    )
    _require_anchor(rules, origin, fixed)
    verdict = decide(ours, theirs, rules, origin, fixed)
    verdict = verdict.model_copy(update={"command": _command(candidate, baseline, anchor, origin)})
    if out is not None:
        photos = make_gallery(ours, theirs) if gallery else ()
        write_reports(verdict, Path(out), ours, theirs, photos)
    return verdict


def _require_anchor(policy: Policy, origin: str, results: Results | None) -> None:
    if policy.anchor is None:
        if results is not None:
            raise RobustgateError(f"{origin} names no anchor. Add one, or leave out its results.")
    elif results is None:
        raise RobustgateError(
            f"{origin} names the anchor {policy.anchor}. Evaluate it as you did the candidate, and "
            "give its results with --anchor."
        )
    elif results.provenance.model.card_sha256 != declare(policy.anchor).sha256:
        raise RobustgateError(
            f"{origin} names the anchor {policy.anchor}, but the results given are of another "
            f"card, for {results.provenance.model.title}. Evaluate the anchor again."
        )


def _command(
    candidate: Results | Location,
    baseline: Results | Location | None,
    anchor: Results | Location | None,
    policy: str,
) -> str | None:
    """None where results were given that have no folder."""
    words = [candidate, baseline, anchor and "--anchor", anchor, "--policy", policy]
    if any(isinstance(word, Results) for word in words):
        return None
    return shlex.join(["robustgate", "gate", *(str(w) for w in words if w), "--out", "verdict"])
