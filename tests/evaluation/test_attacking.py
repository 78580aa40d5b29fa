"""The attacker against a model that picks the strongest channel.

A flat image whose true channel leads by g grey levels breaks under a budget above g / 2.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from robustgate.evaluation import attacking
from robustgate.evaluation.attacking import Attacker, Target
from robustgate.evaluation.plan import plan_suite
from robustgate.models.network import PlacedNetwork
from robustgate.models.preprocess import to_batch
from robustgate.results.table import Prediction

LEADS = (-10, 1, 2, 10, 40)
CONDITIONS = plan_suite("smoke")[-1].conditions


class Means(torch.nn.Module):
    gradients = 0

    def forward(self, images):
        self.gradients += len(images)
        return images.mean(dim=(2, 3))[:, :2]


def attack(conditions=CONDITIONS, leads=LEADS, shipped_bias=0.0, batch_size=8):
    def predict(batch):
        logits = batch.mean(axis=(2, 3))[:, :2] + np.array([shipped_bias, 0])
        return [Prediction(np.argsort(-row).tolist(), float(row[0])) for row in logits]

    crops = [np.full((8, 8, 3), (100 + lead, 100, 0), np.uint8) for lead in leads]
    targets = [
        Target(str(lead), 0, crop, clean)
        for lead, crop, clean in zip(leads, crops, predict(to_batch(crops)), strict=True)
    ]
    network, settled = Means(), []
    subject = SimpleNamespace(predict=predict, network=PlacedNetwork(network, "cpu"))
    answers = Attacker(subject, 0, batch_size, settled.append).run(targets, conditions)
    assert sum(settled) == len(leads) * len(conditions)
    return answers, network.gradients


def survivors(answers):
    return [int(lead) for lead, answer in answers.items() if answer.top5[0] == 0]


@pytest.mark.parametrize("name", ["fgsm", "pgd_linf"])
def test_the_survivors_are_the_closed_form_ones(name):
    answers, _ = attack(leads=(-10, 3, 10, 40))
    found = [survivors(answers[f"attack/{name}/{level}"]) for level in ("small", "medium", "large")]
    assert found == [[3, 10, 40], [10, 40], [40]]


def test_a_photo_broken_at_one_budget_is_not_attacked_at_the_next():
    pgd = [condition for condition in CONDITIONS if condition.kind == "pgd_linf"]
    answers, gradients = attack(pgd, leads=(2,))
    assert answers["attack/pgd_linf/large"] == answers["attack/pgd_linf/medium"]
    assert gradients == attack(pgd[:2], leads=(2,))[1] < 40


def test_a_photo_that_is_already_wrong_costs_nothing():
    assert attack(leads=(-10,))[1] == 0


def test_a_condition_alone_or_in_another_batch_gives_the_same_answers():
    alone, _ = attack(CONDITIONS[-1:], batch_size=1)
    assert alone == {"attack/pgd_linf/large": attack()[0]["attack/pgd_linf/large"]}


def test_only_fooling_the_shipped_model_counts():
    answers, _ = attack(shipped_bias=1.0)
    assert {tuple(survivors(found)) for found in answers.values()} == {LEADS}


def test_an_example_outside_its_budget_is_never_scored(monkeypatch):
    monkeypatch.setattr(attacking, "pgd_linf", lambda network, images, *a, **k: images + 0.1)
    with pytest.raises(RuntimeError, match="left its budget"):
        attack()
