"""The attacker against a model that picks the stronger of two channels.

A flat image whose true channel leads by g grey levels breaks at an L-infinity budget over g / 2.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from robustgate.evaluation import attacking
from robustgate.evaluation.attacking import Attacker, Target
from robustgate.evaluation.plan import plan_suite
from robustgate.evaluation.subject import Subject
from robustgate.models.network import PlacedNetwork
from robustgate.models.preprocess import to_batch
from robustgate.noise.attacks import rough_cost
from tests.support import describe_model

LEADS = (-10, 1, 2, 10, 40)
LEVELS = ("small", "medium", "large")


def conditions(*patterns):
    return plan_suite("full", [f"attack/{pattern}" for pattern in patterns])[-1].conditions


class Means(torch.nn.Module):
    gradients = 0

    def forward(self, images):
        self.gradients += len(images)
        return images.mean(dim=(2, 3))[:, :2]


def attack(patterns=("fgsm/*", "pgd_linf/*"), leads=LEADS, shipped_bias=0.0, batch_size=8):
    def logits(batch):
        return batch.mean(axis=(2, 3))[:, :2] + np.float32([shipped_bias, 0])

    crops = [np.full((8, 8, 3), (100 + lead, 100, 0), np.uint8) for lead in leads]
    clean = Subject.rank(logits(to_batch(crops)))
    targets = [Target(n, str(leads[n]), 0, crop, clean[n]) for n, crop in enumerate(crops)]
    network, settled = Means(), []
    subject = SimpleNamespace(
        model=describe_model(classes=("a", "b")),
        device="cpu",
        logits=logits,
        rank=Subject.rank,
        network=PlacedNetwork(network, "cpu"),
    )
    answers = Attacker(subject, 0, batch_size, settled.append).run(targets, conditions(*patterns))
    assert sum(settled) == len(leads) * sum(map(rough_cost, conditions(*patterns)))
    return answers, network.gradients


def survivors(answers, leads=LEADS):
    return [lead for lead, (best, _) in zip(leads, answers, strict=True) if best.top5[0] == 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *((name, [[3, 10, 60], [10, 60], [60]]) for name in ("fgsm", "pgd_linf", "mim_linf")),
        ("autoattack_linf", [[3, 10, 60], [10, 60], [60]]),
        # 128 values must each move by g / 2 levels, which has an L2 length of g * 0.022.
        ("pgd_l2", [[60], [], []]),
        ("ddn_l2", [[60], [], []]),
    ],
)
def test_the_survivors_are_the_closed_form_ones(name, expected):
    leads = (-10, 3, 10, 60)
    answers, _ = attack([f"{name}/*"], leads)
    assert [survivors(answers[f"attack/{name}/{level}"], leads) for level in LEVELS] == expected


def test_a_photo_broken_at_one_budget_is_not_attacked_at_the_next():
    answers, gradients = attack(["pgd_linf/*"], leads=(2,))
    assert answers["attack/pgd_linf/large"] == answers["attack/pgd_linf/medium"]
    assert gradients == attack(["pgd_linf/medium"], leads=(2,))[1] < 40


def test_a_photo_that_is_already_wrong_costs_nothing():
    assert attack(leads=(-10,))[1] == 0


def test_a_condition_alone_or_in_another_batch_gives_the_same_answers():
    alone, _ = attack(["pgd_linf/large"], batch_size=1)
    assert alone == {"attack/pgd_linf/large": attack()[0]["attack/pgd_linf/large"]}


def test_only_fooling_the_shipped_model_counts():
    answers, _ = attack(shipped_bias=1.0)
    assert {tuple(survivors(found)) for found in answers.values()} == {LEADS}


def test_an_example_outside_its_budget_is_never_scored(monkeypatch):
    monkeypatch.setattr(attacking, "pgd", lambda trial: trial.images + 0.1)
    with pytest.raises(RuntimeError, match="left its budget"):
        attack()
