"""Spaces, shared weights, and training them."""

import copy
import csv
import json
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.models.model import load_torch_model
from robustgate.models.sources.searched_networks import make_network
from robustgate.project.project import Project
from robustgate.project.training import train
from robustgate.reports.supernet import layout
from robustgate.spec.config import load_yaml, validate
from robustgate.spec.recipes import Recipe, Training
from robustgate.spec.supernets import SAMPLE, Sample, Space
from robustgate.training import trainer as trainer_module
from robustgate.training.batches import Batches
from robustgate.training.loss import Objective
from robustgate.training.supernets import sharing
from robustgate.training.supernets.sharing import run_inside, share
from tests.support import refused, write
from tests.training.support import BASE, SPACE, SUPERNET, job_of, same, trained, trainer_of, weights

FAMILIES = ["resnet", "mobilenetv3"]


def supernet_of(space):
    """With every batch norm's scale and statistics away from their first values."""
    torch.manual_seed(0)
    network = make_network(space.family, space.pick(max).layers, 3)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (layer.bias.data, layer.running_mean):
                tensor.normal_(0, 0.3)
        elif isinstance(layer, nn.Conv2d):  # or the images would fade out before the head
            nn.init.kaiming_normal_(layer.weight)
    return network


def silenced(supernet, smaller):
    """The supernet's blocks that the smaller network has, with zeros wherever it has no weight."""
    whole, shapes = copy.deepcopy(supernet), smaller.state_dict()
    for stage in ("stage1", "stage2"):
        del getattr(whole, stage)[len(getattr(smaller, stage)) :]
    for name, tensor in whole.named_parameters():
        kept, own = torch.zeros_like(tensor), shapes[name].shape
        edge = (tensor.shape[-1] - own[-1]) // 2
        kernel = [slice(edge, edge + own[-1])] * 2 if tensor.ndim == 4 else []
        kept[(*(slice(length) for length in own[:2]), *kernel)] = 1
        tensor.data *= kept
    return whole


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("training", [False, True])
def test_a_smaller_network_is_the_supernet_with_the_rest_of_its_weights_zeroed(family, training):
    space = Space.model_validate(SPACE | {"family": family})
    supernet = supernet_of(space).train(training)
    for architecture in [space.pick(min), space.pick(max), *space.draw(4, seed=1)]:
        images = torch.randn(6, 3, architecture.size, architecture.size)
        inside = run_inside(supernet, architecture, 3, images)
        expected = silenced(supernet, share(supernet, architecture, 3)[0])(images)
        assert torch.allclose(inside, expected, atol=1e-5)
        assert inside.std(dim=0).min() > 1e-5


def test_a_smaller_network_trains_only_its_share_and_leaves_the_statistics_alone():
    space = Space.model_validate(SPACE)
    supernet = supernet_of(space).train()
    before = copy.deepcopy(supernet.state_dict())
    run_inside(supernet, space.pick(min), 3, torch.randn(4, 3, 16, 16)).square().sum().backward()
    assert same(before, supernet.state_dict())
    expected = torch.zeros(8, 3, 5, 5, dtype=torch.bool)
    expected[:4, :, 1:4, 1:4] = True
    assert torch.equal(supernet.stem[0].convolution.weight.grad != 0, expected)
    assert all(tensor.grad is None for tensor in supernet.stage2[1].parameters())


def test_each_step_trains_the_largest_two_random_networks_and_the_smallest(monkeypatch):
    seen, space = [], Space.model_validate(SPACE)
    monkeypatch.setattr(
        sharing, "run_inside", lambda *given: seen.append(given[1]) or run_inside(*given)
    )
    trainer, job = trainer_of(**SUPERNET), job_of(**SUPERNET)
    batch = Batches(job, untrained_checkpoint(job.model))[0]
    assert batch[0].shape == (16, 16, 16, 3)
    for step in (0, 1, 2, 0):
        trainer.step(step, batch)
    assert seen[2::3] == [space.pick(min)] * 4
    assert len(set(seen[:9])) == 7
    assert seen[9:] == seen[:3]
    assert trainer.network.eval()(torch.rand(2, 3, 16, 16)).shape == (2, 3)


def test_the_largest_learns_from_the_labels_and_the_others_from_it_alone():
    logits, labels = torch.randn(4, 5, 3, requires_grad=True), torch.tensor([0, 1, 2, 0, 1])
    objective = Objective(Recipe(**BASE), classes=3)
    objective.loss(logits.flatten(0, 1), torch.zeros(5, 3, 8, 8), labels).backward()
    answers = logits.detach().softmax(dim=2)
    assert torch.allclose(logits.grad[0], (answers[0] - torch.eye(3)[labels]) / 5, atol=1e-6)
    assert torch.allclose(logits.grad[1:], (answers[1:] - answers[0]) / 5, atol=1e-6)


def stop_at(monkeypatch, last):
    step = trainer_module.Trainer.step

    def stopping(self, number, batch):
        if number == last:
            raise KeyboardInterrupt
        return step(self, number, batch)

    monkeypatch.setattr(trainer_module.Trainer, "step", stopping)


@pytest.fixture
def stopped(monkeypatch):
    with monkeypatch.context() as patch:
        stop_at(patch, 3)
        with pytest.raises(KeyboardInterrupt):
            trained("stopped", **SUPERNET, epochs=2, batch_size=48)
    return Path("runs/stopped")


def resume():
    train(Project(), Path("stopped.yaml"), Path("runs/stopped"), device="cpu", mlflow=False)


def test_a_stopped_supernet_resumes_to_the_same_weights(stopped):
    resume()
    assert same(weights(stopped), weights(trained("whole", **SUPERNET, epochs=2, batch_size=48)))
    assert Training.read(stopped / "training.json", "").recipe_file == "../../stopped.yaml"


def test_a_damaged_checkpoint_is_refused_and_kept(stopped):
    whole = (stopped / "resume.pt").read_bytes()
    stem = torch.load(stopped / "resume.pt")["learner"][0]["stem.0.convolution.weight"]
    at = whole.index(stem.numpy().tobytes())
    flipped = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
    for damaged in (flipped, whole[: len(whole) // 2], b""):
        write(stopped / "resume.pt", damaged)
        with refused("resume.pt is damaged", "Delete it"):
            resume()
        assert (stopped / "resume.pt").read_bytes() == damaged


def test_another_trainings_checkpoint_or_recipe_is_refused(stopped):
    with refused("runs/stopped holds a training whose recipe differed in supernet"):
        trained("stopped", model=None, supernet=SPACE | {"size": 16}, epochs=2, batch_size=48)
    state = torch.load(stopped / "resume.pt")
    state["record"] = json.dumps(json.loads(state["record"]) | {"key": "other"})
    torch.save(state, stopped / "resume.pt")
    with refused("resume.pt is another training's"):
        trained("stopped", **SUPERNET, epochs=2, batch_size=48)


@pytest.mark.parametrize(
    "techniques",
    [
        {"mixup": True, "ema": True, "dropout": True, "reparameterize": True, "adversarial": True},
        {"augmix": True, "jensen_shannon": True, "optimizer": "sgd", "precision": "bfloat16"},
    ],
)
def test_the_techniques_apply_to_a_supernet(techniques):
    keys = SUPERNET | {"epochs": 1, "batch_size": 48}
    found, first = weights(trained("one", **keys, **techniques)), trainer_of(**keys).weights()
    assert found.keys() == first.keys()
    assert all(tensor.isfinite().all() for tensor in found.values())
    assert not torch.equal(found["head.2.weight"], first["head.2.weight"])


@given(st.integers(0, 2**32), st.integers(1, 24))
def test_draws_are_different_and_more_of_them_keep_the_first(seed, count):
    stages = [{"width": [4, 8], "depth": [3, 1, 2]}]
    space = Space(family="resnet", size=[8, 16], stem={"width": [4, 6]}, stages=stages)
    everyone = space.draw(24, seed)
    assert len(set(everyone)) == space.networks == 24
    assert space.draw(count, seed) == everyone[:count]


def test_a_count_past_the_space_or_the_limit_is_refused():
    with refused("The count is 513", "only 512 different networks"):
        Space.model_validate(SPACE).draw(513, 0)
    for count in (0, 20_001):
        with refused("Ask for 1 to 20,000"):
            Space.model_validate("resnet").draw(count, 0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"supernet": "resnt"}, "Did you mean 'resnet'?"),
        ({"supernet": "resnet", "model": "zoo:resnet18"}, "both a model and a supernet"),
        ({"supernet": {"size": 32}}, "supernet.family is missing"),
        ({"supernet": SPACE | {"stem": {"width": 8, "kernel": [3, 4]}}}, "kernel[1] is 4"),
        ({"supernet": SPACE | {"size": [16, 16]}}, "size has 16 twice"),
        ({"supernet": SPACE | {"preprocess": {"size": 8}}}, "List it as size"),
        (
            {"supernet": SPACE | {"size": 8, "stem": {"width": 8}, "stages": [{"width": 8}]}},
            "holds one network",
        ),
    ],
)
def test_a_faulty_space_is_refused(keys, message):
    with refused("recipe.yaml", message):
        validate({"data": "train"} | keys, Recipe, "recipe.yaml")


def test_the_built_in_spaces_have_robustarts_bounds():
    resnet, mobilenet = map(Space.model_validate, FAMILIES)
    least, most = ([a.layers.stem, *a.layers.stages] for a in map(resnet.pick, (min, max)))
    assert [part.width for part in least] == [32, 32, 64, 128, 256]
    assert [part.width for part in most] == [64, 96, 192, 384, 768]
    assert (resnet.stem.kernel, {stage.depth for stage in resnet.stages}) == (
        (3, 5, 7),
        {(1, 2, 3)},
    )
    assert {(s.kernel, s.expansion, s.depth) for s in mobilenet.stages[1:]} == {
        ((3, 5, 7), (3, 4, 6), (2, 3, 4))
    }
    assert resnet.pick(max).size == mobilenet.pick(max).size == 224


def test_resnet_18_is_in_the_resnet_space_but_for_one_more_shortcut():
    stages = [{"width": 64, "depth": 2, "stride": 1}]
    stages += [{"width": width, "depth": 2} for width in (128, 256, 512)]
    space = Space(family="resnet", stem={"width": 64, "kernel": 7, "stride": 4}, stages=stages)
    with torch.device("meta"):
        network = make_network("resnet", space.pick(max).layers, 1000)
    assert sum(p.numel() for p in network.parameters()) == 11_689_512 + 64 * 64 + 2 * 64


@pytest.mark.parametrize("family", FAMILIES)
def test_robustarts_spaces_take_a_step_at_224_pixels(family):
    keys = {"model": None, "supernet": family, "batch_size": 2, "warmup": 0, "optimizer": "sgd"}
    trainer, job = trainer_of(**keys), job_of(**keys)
    batch, stem = Batches(job, untrained_checkpoint(job.model))[0], trainer.network.body.stem[0][0]
    before = stem.weight.detach().clone()
    assert batch[0].shape == (2, 224, 224, 3)
    assert trainer.step(0, batch).isfinite().all()
    assert not torch.equal(stem.weight, before)


@pytest.fixture
def stored(repository):
    return repository / "tests/fixtures/format-1/supernet"


def test_a_stored_samples_numbers_still_name_the_same_networks(stored):
    record, sample = Training.read(stored / "training.json", ""), Sample.read(stored / SAMPLE, "")
    recipe = load_yaml(stored / "supernet.yaml", Recipe, "recipe")
    assert recipe.supernet == record.recipe.supernet
    assert sample.weights_sha256 == record.weights_sha256
    rows = csv.DictReader((stored / "networks.csv").read_text().splitlines())
    for row, drawn in zip(rows, recipe.supernet.draw(sample.count, sample.seed), strict=True):
        assert layout(drawn).items() <= row.items()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_stored_card_still_gives_its_logits(stored, family):
    network = load_torch_model(f"{family}/card.yaml", stored)
    side = network.checkpoint.preprocess.size[0]
    image = torch.linspace(0, 1, 3 * side * side).view(1, 3, side, side)
    expected = json.loads((stored / family / "logits.json").read_text())
    assert network.on("cpu")(image)[0].tolist() == pytest.approx(expected, abs=1e-4)
