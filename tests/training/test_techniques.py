"""Each technique has the effect that it is known for."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from scipy.stats import beta, entropy, kstest
from timm.data import auto_augment
from timm.data.mixup import Mixup
from timm.loss import SoftTargetCrossEntropy
from timm.loss.jsd import JsdCrossEntropy
from timm.models.byobnet import MobileOneBlock
from torch import nn

from robustgate.attacks.gradient import ascent, fgsm
from robustgate.models.checkpoints import untrained_checkpoint
from robustgate.spec.recipes import Recipe
from robustgate.training.batches import Batches, seed_globally
from robustgate.training.loss import Objective
from robustgate.training.network import Branches
from robustgate.training.trainer import arithmetic
from tests.support import edit, encode, refused, write
from tests.training.support import (
    BASE,
    PREPROCESS,
    accuracy,
    fresh_photos,
    job_of,
    network,
    same,
    trained,
    trainer_of,
    weights,
)


def batches_of(**keys):
    job = job_of(**keys)
    return Batches(job, untrained_checkpoint(job.model))


def mixed(**keys):
    """Twenty mixes of a black image of class 0 with a white one of class 1."""
    objective, found = Objective(Recipe(**BASE | keys), classes=2), []
    for seed in range(20):
        seed_globally(str(seed))
        images = torch.arange(2.0).view(2, 1, 1, 1).repeat(1, 3, 16, 16)
        images, targets = objective.inputs(nn.Identity(), images, torch.arange(2))
        found.append((images[0], targets[0, 1].item()))
    assert sum(0.05 < white < 0.95 for _, white in found) >= 10
    return found


def test_mixup_blends_whole_images_as_it_does_their_labels():
    for image, white in mixed(mixup=1):
        assert torch.allclose(image, torch.tensor(white), atol=1e-6)


def test_cutmix_pastes_a_box_with_its_share_of_the_label():
    for image, white in mixed(cutmix=True):
        rows, columns = image[0].amax(dim=1), image[0].amax(dim=0)
        assert torch.equal(image[0], rows[:, None] * columns)
        assert set(image.unique().tolist()) <= {0, 1}
        assert image.mean().item() == pytest.approx(white)


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.4, 0), (0, 1), (0.8, 1)])
def test_mixing_and_smoothing_give_the_images_and_the_loss_of_timms_own_training(mixup, cutmix):
    """timm smooths the targets as it mixes them, and we smooth them in the loss."""
    recipe = Recipe(**BASE, mixup=mixup, cutmix=cutmix, label_smoothing=0.1)
    objective, timms = (
        Objective(recipe, 3),
        Mixup(mixup, cutmix, label_smoothing=0.1, num_classes=3),
    )
    (images, labels), logits = fresh_photos(8), torch.randn(8, 3)
    for seed in map(str, range(6)):
        seed_globally(seed)
        ours, targets = objective.inputs(nn.Identity(), images.clone(), labels)
        seed_globally(seed)
        theirs, smoothed = timms(images.clone(), labels)
        assert torch.equal(ours, theirs)
        expected = SoftTargetCrossEntropy()(logits, smoothed)
        assert torch.allclose(objective.loss(logits, ours, targets), expected)


def test_mixups_shares_follow_the_beta_distribution_of_its_alpha():
    objective, shares = Objective(Recipe(**BASE, mixup=0.5), classes=2), []
    for step in range(400):
        seed_globally(str(step))
        _, targets = objective.inputs(nn.Identity(), torch.zeros(2, 3, 1, 1), torch.arange(2))
        shares.append(targets[0, 0].item())
    assert kstest(shares, beta(0.5, 0.5).cdf).pvalue > 0.01
    assert kstest(shares, beta(1, 1).cdf).pvalue < 0.01


def test_the_jensen_shannon_loss_is_the_papers():
    """The divergence is the entropy of the mean less the mean of the entropies."""
    recipe = Recipe(**BASE, augmix=True, jensen_shannon=True)
    logits, labels = 2 * torch.randn(3, 5, 4), torch.tensor([0, 1, 2, 3, 0])
    answers = logits.softmax(dim=2).numpy()
    divergence = entropy(answers.mean(axis=0), axis=1) - entropy(answers, axis=2).mean(axis=0)
    expected = -np.log(answers[0, range(5), labels]).mean() + 12 * divergence.mean()
    loss = Objective(recipe, 4).loss(logits.flatten(0, 1), torch.zeros(15), labels.repeat(3))
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    # Three views that are sure of three different classes are as far apart as can be.
    sure = (200 * torch.eye(3)).requires_grad_()
    apart = Objective(recipe, 3).loss(sure, torch.zeros(3), torch.zeros(3).long())
    assert apart.item() == pytest.approx(12 * math.log(3))
    assert torch.autograd.grad(apart, sure)[0].isfinite().all()


def test_the_jensen_shannon_loss_is_timms_with_smoothed_labels_too():
    recipe = Recipe(**BASE, augmix=True, jensen_shannon=True, label_smoothing=True)
    logits, labels = 2 * torch.randn(15, 4), torch.tensor([0, 1, 2, 3, 0]).repeat(3)
    ours = Objective(recipe, 4).loss(logits, torch.zeros(15), labels)
    torch.testing.assert_close(ours, JsdCrossEntropy(3, 12, 0.1)(logits, labels))


def test_the_jensen_shannon_loss_gets_a_plain_view_and_two_of_augmix_of_each_crop():
    images, labels = batches_of(augmix=True, jensen_shannon=True)[0]
    plain, mixed = batches_of()[0], batches_of(augmix=True)[0]
    first, second, third = images.split(16)
    assert torch.equal(first, plain[0])
    assert torch.equal(second, mixed[0])
    assert (third != second).flatten(1).any(dim=1).all()
    assert torch.equal(labels, plain[1].repeat(3))
    for keys, remedy in (({}, "Add augmix"), ({"augmix": True, "mixup": True}, "Remove mixup")):
        with refused("jensen_shannon", remedy):
            trained("faulty", jensen_shannon=True, **keys)


@pytest.mark.slow
def test_the_jensen_shannon_loss_brings_the_logits_of_augmixs_views_closer():
    """Mostly by shrinking them. On so easy a task, a plain model's probabilities agree better."""
    images, _ = batches_of(data="test", augmix=True, jensen_shannon=True, batch_size=30)[0]

    def disagreement(**keys):
        model = network(trained(f"j{len(keys)}", augmix=True, epochs=12, **keys))
        logits = model(images.permute(0, 3, 1, 2) / 255)
        plain, mixed, _ = (logits - logits.mean(dim=1, keepdim=True)).split(30)
        assert accuracy(model, *fresh_photos()) > 0.9
        return (plain - mixed).norm()

    assert disagreement(jensen_shannon=True) < disagreement()


@pytest.mark.slow
def test_mixing_makes_a_model_unsure_between_two_classes():
    images, _ = fresh_photos()
    between = 0.75 * images + 0.25 * images.roll(1, dims=0)

    def sureness(folder):
        return network(folder)(between).softmax(dim=1).amax(dim=1).mean()

    assert (
        sureness(trained("mixup", mixup=4, epochs=15))
        < sureness(trained("plain", epochs=15)) - 0.05
    )


def test_auto_augment_applies_its_policy_to_most_photos_and_augmix_blends_gently():
    plain, auto, mix = (
        torch.cat([batches[step][0] for step in range(6)]).float()
        for batches in (batches_of(), batches_of(auto_augment=True), batches_of(augmix=True))
    )
    by_policy, by_mix = ((other - plain).abs().mean(dim=(1, 2, 3)) for other in (auto, mix))
    assert 0.6 < (by_policy > 0).float().mean() < 1
    assert (by_mix > 0).float().mean() > 0.9
    assert by_mix.mean() < by_policy.mean() / 2


@pytest.mark.parametrize("technique", ["augmix", "auto_augment"])
def test_no_policy_trains_on_the_corruptions_that_the_gate_tests(technique, monkeypatch):
    applied, apply = set(), auto_augment.AugmentOp.__call__
    monkeypatch.setattr(
        auto_augment.AugmentOp, "__call__", lambda op, x: applied.add(op.name) or apply(op, x)
    )
    batches = batches_of(**{technique: True})
    for step in range(len(batches)):
        batches[step]
    kinds = {re.sub("Increasing|Original|Rel", "", name) for name in applied}
    shared = {"AutoContrast", "Equalize", "Posterize", "Rotate", "Solarize", "ShearX"}
    own = {"ShearY", "TranslateX", "TranslateY"} if technique == "augmix" else {"Invert"}
    assert kinds == shared | own


def test_a_run_with_other_operations_is_not_taken_for_this_one(monkeypatch):
    plain = job_of().start.key
    with monkeypatch.context() as patch:
        patch.setattr("robustgate.training.jobs.TESTED_OPERATIONS", ())
        assert job_of().start.key == plain
        trained("mixed", augmix=True, epochs=1)
    with refused("runs/mixed", "augmentation had other operations"):
        trained("mixed", augmix=True, epochs=1)


def test_augmix_still_equalises_and_stretches_a_faint_photo():
    """Only equalising or stretching can brighten greys of 100 to 116."""
    rng = np.random.default_rng(0)
    for number in range(96):
        image = rng.integers(100, 104, (16, 16, 1)).repeat(3, axis=2)
        image[2 + 5 * (number % 3)] += 12
        write(Path(f"faint/{number % 3}/{number}.png"), encode(image.astype(np.uint8)))
    edit(Path("net.yaml"), "bilinear", "lanczos")  # which Pillow cannot rotate with
    plain, mixed = (
        torch.cat([batches[step][0] for step in range(6)]).amax(dim=(1, 2, 3))
        for batches in (batches_of(data="faint", min_area=1, augmix=on) for on in (False, True))
    )
    assert plain.max() < 120
    assert (mixed > 120).float().mean() > 0.2


@pytest.mark.slow
def test_auto_augment_teaches_a_model_to_withstand_inversion():
    """The policy inverts and solarises. The class is the stripes' direction, which both keep."""
    assert "Invert" in {
        op.name for ops in auto_augment.auto_augment_policy("original") for op in ops
    }
    rng = np.random.default_rng(0)

    def dot(kind):
        """A bright bar across, a bright bar down, or nothing, on a dark ground."""
        image, at = rng.integers(20, 40, (16, 16, 1)).repeat(3, axis=2), rng.integers(4, 10)
        if kind < 2:
            image[at : at + 2] += 180
        return (image.transpose(1, 0, 2) if kind else image).astype(np.uint8)

    for number in range(96):
        write(Path(f"bars/{number % 3}/{number}.png"), encode(dot(number % 3)))
    labels = torch.arange(90) % 3
    images = torch.from_numpy(np.stack([dot(kind) for kind in labels])).permute(0, 3, 1, 2) / 255
    keys = {"data": "bars", "epochs": 25, "min_area": 1}
    plain, auto = (network(trained(f"a{on}", auto_augment=on, **keys)) for on in (False, True))
    assert accuracy(plain, images, labels) == 1
    assert accuracy(auto, 1 - images, labels) > accuracy(plain, 1 - images, labels) + 0.2


@pytest.mark.slow
def test_label_smoothing_holds_confidence_at_its_known_level():
    images, labels = fresh_photos()
    plain, smooth = (
        network(trained(f"s{share}", label_smoothing=share, epochs=20))(images).softmax(dim=1)
        for share in (0, 0.45)
    )
    assert smooth[range(150), labels].median() == pytest.approx(1 - 0.45 + 0.45 / 3, abs=0.08)
    assert plain[range(150), labels].median() > 0.95


def test_ema_gives_the_moving_average_of_the_steps():
    trainer, batches = trainer_of(steps=1000, ema=0.3, warmup=0), batches_of()
    head, path = trainer.network.body[-1], []
    for step in range(12):
        trainer.step(step, batches[step])
        path.append(head.weight.detach().clone())
    expected = path[0]
    for value in path[1:]:
        expected = 0.3 * expected + 0.7 * value
    assert torch.allclose(trainer.weights()["8.weight"], expected, atol=1e-6)
    assert not torch.allclose(path[-1], expected, atol=1e-3)


def test_ema_warms_its_decay_up_and_averages_the_batch_norms_too():
    trainer, batches, expected = trainer_of(steps=1000, ema=0.75, warmup=0), batches_of(), None
    for step in range(12):
        trainer.step(step, batches[step])
        now = {name: own.clone() for name, own in trainer.network.body.state_dict().items()}
        decay = min(
            1 - (1 + step) ** (-2 / 3), 0.75
        )  # timm's warm-up, which reaches 0.75 at step 7
        expected = {name: decay * (expected or now)[name] + (1 - decay) * now[name] for name in now}
    for name in ("0.weight", "1.running_mean", "1.running_var", "8.bias"):
        assert torch.allclose(trainer.weights()[name], expected[name], atol=1e-6)


def test_dropout_is_timms_drop_rate():
    write(Path("timm.yaml"), f"source: timm:test_resnet\n{PREPROCESS}")
    ours, (images, _) = trainer_of(model="timm.yaml", dropout=0.3).network.body, fresh_photos(8)
    theirs = timm.create_model("test_resnet", num_classes=3, drop_rate=0.3)
    theirs.load_state_dict(ours.state_dict())
    outputs = []
    for module, seed in ((ours, 0), (theirs, 0), (ours, 1)):
        torch.manual_seed(seed)
        outputs.append(module(images))
    assert torch.equal(outputs[0], outputs[1])
    assert not torch.allclose(outputs[0], outputs[2])


def test_dropout_zeroes_its_share_of_the_features_and_only_in_training():
    student, seen = trainer_of(model="linear.yaml", dropout=0.4).network, []
    student.body[-1].register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    images = torch.ones(20, 3, 16, 16)
    student(images), student.eval()(images)
    assert [(x == 0).float().mean().item() for x in seen] == [pytest.approx(0.4, abs=0.02), 0]


def test_adamw_moves_every_weight_by_the_rate_and_sgd_by_its_gradient():
    moves = {}
    for name in ("adamw", "sgd"):
        trainer = trainer_of(model="linear.yaml", optimizer=name, warmup=0, weight_decay=0)
        head = trainer.network.body[-1]
        before = head.weight.detach().clone()
        trainer.step(0, batches_of()[0])
        moves[name] = before - head.weight.detach(), head.weight.grad
    moved, gradient = moves["adamw"]
    assert torch.allclose(moved, 0.02 * gradient.sign(), atol=2e-4)
    moved, gradient = moves["sgd"]
    assert torch.allclose(moved, 0.02 * 1.9 * gradient, atol=1e-6)  # with Nesterov's 0.9


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_each_optimiser_follows_its_formula_with_warm_up_cosine_and_decay(optimizer):
    keys = {"optimizer": optimizer, "warmup": 0.25, "weight_decay": 0.3}
    trainer, batches = trainer_of(steps=8, model="linear.yaml", **keys), batches_of()
    head = trainer.network.body[-1]
    # For each tensor: its value, its two moments, and its decay. A bias has none.
    states = [
        [t.detach().double(), 0, 0, decay] for t, decay in ((head.weight, 0.3), (head.bias, 0))
    ]
    for step in range(8):
        trainer.step(step, batches[step])
        rate = 0.02 * min((step + 1) / 2, 1) * (1 + math.cos(math.pi * step / 8)) / 2
        for state, tensor in zip(states, (head.weight, head.bias), strict=True):
            (value, first, second, decay), gradient = state, tensor.grad.double()
            if optimizer == "adamw":
                first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
                spread = (second / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
                move = first / (1 - 0.9 ** (step + 1)) / spread + decay * value
            else:
                first = 0.9 * first + gradient + decay * value
                move = gradient + decay * value + 0.9 * first
            state[:3] = value - rate * move, first, second
            assert torch.allclose(tensor.double(), state[0], atol=1e-6)


def test_a_student_takes_its_teachers_answers_matched_by_name():
    teacher = trained("teacher")
    # The same outputs under other names: it now calls blue photos red.
    edit(
        teacher / "card.yaml",
        r"(?s)classes:.*?blue.*?green.*?red.*?\n",
        "classes: [red, green, blue]\n",
    )
    student = network(trained("student", distill={"teacher": f"{teacher}/card.yaml", "weight": 1}))
    images, labels = fresh_photos()
    assert accuracy(student, images, 2 - labels) > 0.95


def test_branches_learn_and_fold_into_the_plain_network_exactly():
    trainer, batches = trainer_of(reparameterize=True), batches_of()
    plain, (images, _) = trainer_of().network.eval(), fresh_photos()
    assert torch.equal(trainer.network.eval()(images), plain(images))
    trainer.network.train()
    for step in range(10):
        trainer.step(step, batches[step])
    layer = trainer.network.body[3]
    kernel, branches = layer.parametrizations.weight.original, layer.parametrizations.weight[0]
    assert branches.pointwise.abs().min() > 0
    assert branches.shortcut.abs().min() > 0

    x, conv = torch.randn(2, 8, 5, 5), nn.functional.conv2d
    apart = branches.gains[:, None, None] * conv(x, kernel, padding=1) + conv(x, branches.pointwise)
    assert torch.allclose(layer(x), apart + branches.shortcut[:, None, None] * x, atol=1e-5)
    plain.body.load_state_dict(trainer.weights())
    assert torch.equal(trainer.network.eval()(images), plain(images))
    with refused("no convolution", "Turn reparameterize off"):
        trainer_of(model="linear.yaml", reparameterize=True)


@pytest.mark.parametrize("groups", [1, 2])
def test_branches_fold_into_the_kernel_that_timms_repvgg_block_does(groups):
    """MobileOneBlock is timm's RepVGG block that can fold itself. Its batch norms only scale."""
    block = MobileOneBlock(4, 4, 3, group_size=4 // groups).eval()
    layer = nn.Conv2d(4, 4, 3, groups=groups, bias=False)
    branches = Branches(layer).requires_grad_(False)
    for tensor in branches.parameters():
        tensor.normal_()
    block.conv_kxk[0].conv.weight.data = layer.weight.data
    block.conv_scale.conv.weight.data = branches.pointwise.data
    block.conv_kxk[0].bn.weight.data = branches.gains.data
    block.identity.weight.data = branches.shortcut.data
    block.reparameterize()
    assert torch.allclose(branches(layer.weight), block.reparam_conv.weight, atol=1e-4)


def test_branches_make_a_kernels_centre_learn_faster_than_its_edge():
    def centre_over_edge(**keys):
        trainer = trainer_of(warmup=0, weight_decay=0, learning_rate=1e-3, **keys)
        before = trainer.weights()["0.weight"]
        trainer.step(0, batches_of()[0])
        moved = (trainer.weights()["0.weight"] - before).abs().mean(dim=(0, 1))
        return (moved[1, 1] / moved[0, 0]).item()

    assert centre_over_edge() == pytest.approx(1, abs=0.1)
    assert centre_over_edge(reparameterize=True) == pytest.approx(2, abs=0.2)


def test_pretrained_weights_give_a_head_start():
    write(
        Path("tuned.yaml"),
        f"source: python:nets:net\nweights: {trained('first')}/weights.safetensors\n{PREPROCESS}",
    )
    keys = {"model": "tuned.yaml", "epochs": 1, "learning_rate": 1e-4}
    tuned, scratch = trained("on", **keys), trained("off", pretrained=False, **keys)
    assert accuracy(network(tuned), *fresh_photos()) > 0.95
    assert accuracy(network(scratch), *fresh_photos()) < 0.7


@pytest.mark.slow
def test_adversarial_training_gives_up_a_faint_sign_for_a_robust_one():
    """A faint tint always tells the class. A bright row tells it four times in five."""
    rng = np.random.default_rng(0)

    def photo(label):
        image = rng.integers(126, 130, (16, 16, 3))
        image[..., label] += 4
        image[4 * (label if rng.random() < 0.8 else (label + rng.integers(1, 3)) % 3)] += 100
        return image.astype(np.uint8)

    for number in range(192):
        write(Path(f"signs/{number % 3}/{number}.png"), encode(photo(number % 3)))
    labels = torch.arange(300) % 3
    images = (
        torch.from_numpy(np.stack([photo(label) for label in labels])).permute(0, 3, 1, 2) / 255
    )

    def clean_and_attacked(**keys):
        own = {"model": "linear.yaml", "data": "signs", "min_area": 1, "learning_rate": 0.005}
        model = network(trained(f"t{len(keys)}", epochs=25, **own, **keys))
        attacked = fgsm(images, ascent(model, images, labels), 8 / 255)  # exact, on a linear model
        return accuracy(model, images, labels), accuracy(model, attacked, labels)

    plain, hardened = clean_and_attacked(), clean_and_attacked(adversarial="8/255")
    assert plain[0] > hardened[0] + 0.1
    assert hardened[1] > 0.7 > 0.3 > plain[1]


def test_the_training_attack_fills_its_budget_and_leaves_the_batch_norms_alone():
    student, (images, labels) = trainer_of().network, fresh_photos()
    before = {name: tensor.clone() for name, tensor in student.state_dict().items()}
    objective = Objective(Recipe(**BASE, adversarial="8/255"), classes=3)
    examples, _ = objective.inputs(student, images, labels, ramp=0.5)
    assert (examples - images).abs().max().item() == pytest.approx(4 / 255, abs=1e-6)
    assert student.training
    assert same(before, student.state_dict())


def test_the_training_attack_takes_steps_of_the_size_that_is_given():
    """On a linear model with two classes, the gradient's sign never changes."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, 2))

    def attacked(steps):
        seed_globally("0")
        attack = {"budget": "16/255", "steps": steps, "step_size": "1/15"}
        objective = Objective(Recipe(**BASE, adversarial=attack), classes=2)
        return objective.inputs(model, torch.full((4, 3, 4, 4), 0.5), torch.zeros(4).long())[0]

    assert (attacked(2) - attacked(1)).abs().max().item() == pytest.approx(16 / 255 / 15, abs=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.slow
def test_mixed_precision_learns_and_keeps_float32_weights(precision):
    trainer, seen = trainer_of(precision=precision), []
    trainer.network.register_forward_hook(lambda _, __, logits: seen.append(logits.dtype))
    trainer.step(0, batches_of()[0])
    assert seen == [getattr(torch, precision)]
    folder = trained("half", precision=precision)
    assert weights(folder)["0.weight"].dtype == torch.float32
    assert accuracy(network(folder), *fresh_photos()) > 0.95


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float16)])
def test_auto_is_mixed_on_a_gpu_alone(monkeypatch, native, dtype):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    assert (arithmetic("auto", "cuda"), arithmetic("auto", "cpu")) == (dtype, torch.float32)
