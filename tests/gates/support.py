from robustgate.gates.gate import apply_policy
from robustgate.gates.policy import Policy
from tests.support import make_results


def clean(right, of=100, model="a", **changes):
    return make_results({"clean": [1] * right + [0] * (of - right)}, model, **changes)


def judge(candidate, baseline, *checks, anchor=None, **policy):
    """A check is on clean/top1 unless it names another metric."""
    checks = [{"metric": "clean/top1"} | check for check in checks]
    rules = Policy(checks=checks, anchor=anchor and "anchor.yaml", **policy)
    return apply_policy(candidate, baseline, rules, "policy.yaml", anchor)
