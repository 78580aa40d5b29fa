"""One contract for every noise that the full suite generates.

What reaches the model has its shape and lies in [0, 1]; the photo is untouched; a repeat is
identical; the photo's neighbours in the batch make no difference; and the random draws are those
of `NOISE_VERSION`.
"""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from robustgate import families
from robustgate.attacks import ATTACKS
from robustgate.attacks.runner import AttackRunner
from robustgate.attacks.target import CleanImage, TargetModel
from robustgate.evaluation.inputs import make_inputs
from robustgate.evaluation.suites import plan_suite
from robustgate.models.batching import Batcher
from robustgate.models.network import PlacedNetwork
from robustgate.models.predictor import Predictor
from robustgate.models.preprocess import to_batch
from robustgate.spec.rotation import conditions_for
from robustgate.storage.files import digest
from robustgate.versions import NOISE_VERSION
from tests.support import describe_model, encode, tinted

MODEL = describe_model(classes=tuple("abcd"))
CONDITIONS = [
    condition
    for plan in plan_suite("full")
    for condition in plan.conditions
    if plan.family != "dataset" and (plan.family != "attack" or condition.level == "small")
]
PREDICT = TargetModel.predict
PHOTOS = [tinted(np.random.default_rng(seed), 0) for seed in range(3)]
DRAWS = Path(__file__).with_name(f"draws-{NOISE_VERSION}.json")
CHANGED = "The noise has changed. Raise NOISE_VERSION, and record the new draws under that number."


class Linear(torch.nn.Module):
    """Class 0 leads by so little that every attack succeeds at once."""

    def forward(self, images):
        shift = images[:, :, :8, :8].mean(dim=(1, 2, 3)) - images[:, :, :8, 8:16].mean(
            dim=(1, 2, 3)
        )
        return torch.stack([0 * shift + 1e-5, shift, -shift, 0 * shift - 1], dim=1)


def made_from_pixels(condition, batch_size, monkeypatch, seed=0):
    decode, decoded = families.decode_pillow, []

    def remembering(*given):
        decoded.append(decode(*given).copy())  # writable, so that a change would go unnoticed
        return decoded[-1]

    monkeypatch.setattr(families, "decode_pillow", remembering)
    others = [c for c in CONDITIONS if c.name in ("clean", "corruption/snow/1")][: batch_size - 1]
    wanted = {each: {"model": MODEL.preprocess} for each in [*others, condition]}
    made = make_inputs(encode(PHOTOS[0]), wanted, seed)["model"]
    assert all(np.array_equal(pixels, PHOTOS[0]) for pixels in decoded)
    return to_batch([made.images[index] for index in made.frames[condition.name]])


def crafted(condition, batch_size, monkeypatch):
    # FGSM would break every photo, and leave nothing for the attack's own steps.
    monkeypatch.setitem(ATTACKS, condition.kind, ATTACKS[condition.kind]._replace(after_fgsm=False))
    crops = [np.tile(photo[:32, :8], (1, 4, 1)) for photo in PHOTOS]
    before, network, judged = np.stack(crops), PlacedNetwork(Linear(), "cpu"), {}
    predictor = SimpleNamespace(
        info=MODEL, device="cpu", network=network, logits=network.score, rank=Predictor.rank
    )

    def watched(self, batch, images, examples, *settings):
        assert np.array_equal(images.numpy(), to_batch([target.crop for target in batch]))
        judged.update({t.position: x for t, x in zip(batch, examples.numpy(), strict=True)})
        return PREDICT(self, batch, images, examples, *settings)

    monkeypatch.setattr(TargetModel, "predict", watched)
    clean = Predictor.rank(scores := network.score(to_batch(crops)))
    targets = [CleanImage(n, str(n), 0, crop, clean[n], scores[n]) for n, crop in enumerate(crops)]
    target = TargetModel(predictor, {}, 0, Batcher(batch_size))
    AttackRunner(target, lambda cost: None).run({condition: targets})
    assert np.array_equal(np.stack(crops), before)
    return np.stack([judged[position] for position in range(3)])


@pytest.mark.parametrize("condition", CONDITIONS, ids=lambda condition: condition.name)
def test_contract(condition, monkeypatch):
    make = crafted if condition.family == "attack" else made_from_pixels
    first, again, rebatched = (make(condition, size, monkeypatch) for size in (3, 3, 1))
    assert (first.dtype, first.shape[1:]) == (np.float32, (3, 32, 32))
    assert 0 <= first.min() < first.max() <= 1
    assert np.array_equal(first, again)
    assert np.abs(first - rebatched).max() <= (1e-6 if condition.family == "attack" else 0)


def signature(condition, monkeypatch):
    """Projections of the noise alone. Other draws move them by about 1, and rounding far less."""
    if condition.family == "attack":
        clean = to_batch([np.tile(photo[:32, :8], (1, 4, 1)) for photo in PHOTOS])
        noise = crafted(condition, 3, monkeypatch) - clean
    else:
        made = made_from_pixels(condition, 1, monkeypatch)
        noise = made - made_from_pixels(condition, 1, monkeypatch, seed=1)
    directions = np.random.RandomState(0).standard_normal((3, noise.size))
    return directions @ noise.ravel() / (np.linalg.norm(noise) or 1)


@pytest.mark.parametrize("condition", CONDITIONS, ids=lambda condition: condition.name)
def test_the_draws_are_those_of_this_noise_version(condition, monkeypatch):
    recorded = json.loads(DRAWS.read_text())[condition.name]
    assert signature(condition, monkeypatch) == pytest.approx(recorded, abs=0.1), CHANGED


STANDARD_BUDGETS = [f"attack/*/{level}" for level in ("small", "medium", "large")]


def rotation():
    """Without the budgets that only FGSM gets, which draw nothing."""
    plans = plan_suite("pr", ["corruption/*", "perturbation/*", "system/*", *STANDARD_BUDGETS])
    return digest([[c.name for c in conditions_for(p, at, 0)] for p in plans for at in range(300)])


def test_the_rotation_is_that_of_this_noise_version():
    assert rotation() == json.loads(DRAWS.read_text())["rotation"], CHANGED
