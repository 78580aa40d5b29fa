"""Verdicts built by hand, so that a test states every figure that it expects to read back."""

from datetime import date

from robustgate.gates.policy import Waiver
from robustgate.gates.verdict import Base, Finding, Party, Verdict, Work

AWKWARD = "<script>x</script> [a](b) *c* _d_ `e` |f| &amp; [red]"

WAIVER = Waiver(
    check="corruption/fog/top1",
    reason="The new cameras are indoors.",
    fingerprint="f" * 64,
    expires=date(2031, 3, 1),
)
PASSED = {"outcome": "pass", "blocks": False, "candidate": 0.9, "lower": -0.02, "upper": 0.02}
WARNED = {"outcome": "inconclusive", "blocks": False, "candidate": 0.86, "upper": 0.01}
UNMEASURED = {"images": 0, "candidate": None, "baseline": None, "lower": None, "upper": None}
UNFINISHED = UNMEASURED | {"outcome": "inconclusive", "blocks": False, "unfinished": True}
UNCHANGED = UNMEASURED | {"outcome": "pass", "blocks": False}
WAIVED = {"blocks": False, "waiver": WAIVER}


def finding(metric="clean/top1", **changes):
    """Unless changed: a regression of 10 points, against a margin of 5."""
    fields = {
        "rule": "max_drop",
        "limit": 0.05,
        "outcome": "regressed",
        "blocks": True,
        "images": 1000,
        "candidate": 0.8,
        "baseline": 0.9,
        "lower": -0.12,
        "upper": -0.08,
    }
    return Finding(metric=metric, **fields | changes)


def party(title, digit):
    return Party(
        title=title,
        fingerprint=f"f{digit}" * 32,
        weights_sha256=f"a{digit}" * 32,
        onnx_sha256=f"b{digit}" * 32,
        results_sha256=f"c{digit}" * 32,
    )


def verdict(*findings, **changes):
    blocking = {finding.outcome for finding in findings if finding.blocks}
    fields = {
        "outcome": max(blocking, default="pass"),
        "candidate": party("new", 1),
        "baseline": party("old", 2),
        "data": "photos",
        "data_sha256": "d" * 64,
        "images": 1000,
        "suite": "pr",
        "policy": "gates/pr.yaml",
        "policy_sha256": "e" * 64,
        "confidence": 0.95,
        "notes": (),
    }
    return Verdict(findings=findings, **fields | changes)


def everything(name="cat"):
    """One of each kind of finding, with `name` wherever a user's words can go."""
    waiver = WAIVER.model_copy(update={"reason": name})
    flips = {"rule": "max_negative_flips", "negative_flips": 0.11, "lower": 0.09, "upper": 0.13}
    rise = {"rule": "max_rise", "limit": 1.5, "baseline": 2, "candidate": 3, "lower": 0.4}
    threshold = {"rule": "min", "limit": 0.7, "lower": None, "upper": None}
    return verdict(
        finding(slice=f"class={name}", negative_flips=0.11),
        finding(**flips),
        finding(**PASSED | threshold),
        finding(against="anchor", outcome="inconclusive", upper=-0.04, images_needed=2400),
        finding("corruption/fog/top1", blocks=False, waiver=waiver),
        finding("corruption/snow/top1", **WARNED),
        finding("perturbation/top5_distance", **WARNED | rise | {"upper": 1.6}),
        finding("attack/fgsm/large/top1", **PASSED, moot="the baseline is at 2.0%"),
        finding("system/top1", **UNFINISHED),
        finding("clean/top5", **UNCHANGED),
        candidate=party(name, 1),
        anchor=party(name, 3),
        data=name,
        policy=name,
        notes=(f"A note on {name}.",),
        base=Base(ref=name, commit="0123456789" * 4, ignored=(f"edits {name}",)),
        work=Work(needed=2400, cached=400, suite=40_000),
        command=f"robustgate check --base-ref '{name}'",
    )
