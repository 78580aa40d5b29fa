"""The attacker against a model that picks the stronger of two channels.

A flat image whose true channel leads by g grey levels breaks at an L-infinity budget over g / 2.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from robustgate.attacks import ATTACKS, gradient, rough_cost
from robustgate.attacks.runner import AttackRunner
from robustgate.attacks.target import CleanImage, TargetModel
from robustgate.evaluation.suites import plan_suite
from robustgate.models.batching import Batcher
from robustgate.models.network import PlacedNetwork
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from tests.support import describe_model, refused

LEADS = (-10, 1, 2, 10, 40)
LEVELS = ("small", "medium", "large")


def conditions(*patterns):
    return plan_suite("full", [f"attack/{pattern}" for pattern in patterns])[-1].conditions


class Means(torch.nn.Module):
    gradients = 0

    def forward(self, images):
        self.gradients += len(images)
        return images.mean(dim=(2, 3))[:, :2]


class Cramped(Means):
    def forward(self, images):
        if len(images) > 2:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(images)


def attack(
    patterns=("fgsm/*", "pgd_linf/*"), leads=LEADS, shipped_bias=0.0, batch_size=8, network=Means
):
    def logits(batch):
        means = torch.as_tensor(batch, device="cpu").mean(dim=(2, 3))
        return means[:, :2].numpy() + np.float32([shipped_bias, 0])

    crops = [np.full((8, 8, 3), (100 + lead, 100, 0), np.uint8) for lead in leads]
    clean = Predictor.rank(scores := logits(to_batch(crops)))
    images = [
        CleanImage(n, str(leads[n]), 0, crop, clean[n], scores[n]) for n, crop in enumerate(crops)
    ]
    network, settled = network(), []
    predictor = SimpleNamespace(
        info=describe_model(classes=("a", "b")),
        device="cpu",
        logits=logits,
        rank=Predictor.rank,
        network=PlacedNetwork(network, "cpu"),
    )
    runner = AttackRunner(TargetModel(predictor, {}, 0, Batcher(batch_size)), settled.append)
    attacked = runner.run(dict.fromkeys(conditions(*patterns), images))
    answers = {name: list(by_position.values()) for name, by_position in attacked.items()}
    assert sum(settled) == len(leads) * sum(map(rough_cost, conditions(*patterns)))
    return answers, network.gradients


def survivors(answers, leads=LEADS):
    return [lead for lead, (answer, *_) in zip(leads, answers, strict=True) if answer.best == 0]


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
def test_the_survivors_are_the_closed_form_ones(name, expected, monkeypatch):
    monkeypatch.setitem(ATTACKS, name, ATTACKS[name]._replace(after_fgsm=False))
    leads = (-10, 3, 10, 60)
    answers, _ = attack([f"{name}/*"], leads)
    assert [survivors(answers[f"attack/{name}/{level}"], leads) for level in LEVELS] == expected


def test_a_photo_broken_at_one_budget_is_not_attacked_at_the_next():
    answers, gradients = attack(["pgd_linf/*"], leads=(2,))
    assert answers["attack/pgd_linf/large"] == answers["attack/pgd_linf/medium"]
    assert gradients == attack(["pgd_linf/medium"], leads=(2,))[1] < 40


@pytest.mark.parametrize("name", ["pgd_linf", "mim_linf"])
def test_a_photo_that_fgsm_breaks_costs_one_gradient_in_all(name):
    answers, gradients = attack(["fgsm/small", f"{name}/*"], leads=(0,), shipped_bias=0.001)
    assert (survivors(answers[f"attack/{name}/small"], (0,)), gradients) == ([], 1)


@pytest.mark.parametrize("name", ["pgd_linf", "mim_linf"])
def test_a_photo_that_fgsm_leaves_still_gets_every_step(name):
    class WrongAtFirst(Means):
        def forward(self, images):
            return (1 if self.gradients else -1) * super().forward(images)

    answers, _ = attack(
        ["fgsm/small", f"{name}/small"], leads=(0,), shipped_bias=0.001, network=WrongAtFirst
    )
    assert [survivors(found, (0,)) for found in answers.values()] == [[0], []]
    assert attack([f"{name}/small"], leads=(60,))[1] == 1 + 20


def test_running_out_of_memory_halves_the_batch_and_changes_no_answer(caplog):
    patterns = ["fgsm/*", "pgd_l2/*", "mim_linf/*"]
    assert attack(patterns, network=Cramped)[0] == attack(patterns)[0]
    assert caplog.messages == ["Out of memory at batch size 4. Going on with 2."]


@pytest.mark.parametrize("name", ["ddn_l2", "autoattack_linf"])
def test_a_library_attack_cannot_halve_its_group_and_says_so(name):
    with refused(f"Out of memory in {name}", "25 photos"):
        attack([f"{name}/small"], network=Cramped)


def test_images_never_leave_their_device():
    """A tensor that is not told where to go lands on the meta device, and cannot be used."""
    fetched = []

    class Watching(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("cpu", "numpy", "tolist") and args[0].is_floating_point():
                fetched.append(args[0].ndim)
            return func(*args, **kwargs or {})

    patterns = ["fgsm/*", "pgd_*/small", "mim_linf/small"]
    with torch.device("meta"), Watching():
        answers, _ = attack(patterns)
    assert answers == attack(patterns)[0]
    assert set(fetched) == {2}  # logits


def test_a_photo_that_is_already_wrong_costs_nothing():
    assert attack(leads=(-10,))[1] == 0


def test_a_condition_alone_or_in_another_batch_gives_the_same_answers():
    alone, _ = attack(["pgd_linf/large"], batch_size=1)
    assert alone == {"attack/pgd_linf/large": attack()[0]["attack/pgd_linf/large"]}


def test_only_fooling_the_shipped_model_counts():
    answers, _ = attack(shipped_bias=1.0)
    assert {tuple(survivors(found)) for found in answers.values()} == {LEADS}


def test_an_example_outside_its_budget_is_never_scored(monkeypatch):
    monkeypatch.setattr(gradient, "pgd", lambda trial: trial.images + 0.1)
    with pytest.raises(RuntimeError, match="left its budget"):
        attack()


def test_an_attack_that_is_not_in_the_table_is_refused(monkeypatch):
    (known,) = conditions("pgd_linf/small")
    unknown = known.model_copy(update={"name": "attack/pgd_lnif/small"})
    monkeypatch.setitem(globals(), "conditions", lambda *patterns: [unknown])
    with refused("no attack 'pgd_lnif'", "pgd_linf"):
        attack()
