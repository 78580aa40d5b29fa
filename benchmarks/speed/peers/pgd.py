"""PGD-L∞ at three budgets with each library. Reports its seconds, and which photos survived."""

import json
import sys
import time
from typing import Any

import foolbox
import torch
import torchattacks
from torch import Tensor, nn

from .eager import BUDGETS, STEPS, STRIDE, clean_batches, load_model, right


def with_foolbox(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=images.device)
    attack = foolbox.attacks.LinfPGD(steps=STEPS, rel_stepsize=STRIDE)
    _, _, broken = attack(wrapped, images, labels, epsilons=list(BUDGETS.values()))
    return torch.logical_not(broken)


def with_torchattacks(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    attacks = (torchattacks.PGD(model, eps, STRIDE * eps, STEPS) for eps in BUDGETS.values())
    return torch.stack([right(model, attack(images, labels), labels) for attack in attacks])


def like_ours(model: nn.Module) -> nn.Module:
    """Frozen, with batch norms folded, its stem stacked, and channels last from its input on."""
    from robustgate.models.batch_norm_folding import fold_batch_norms
    from robustgate.models.stem import stack_stem

    folded = fold_batch_norms(model.requires_grad_(False), torch.rand(1, 3, 224, 224))
    assert folded is not model
    stack_stem(folded)
    layout: Any = {"memory_format": torch.channels_last}
    folded.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous(**layout))
    return folded.to(**layout)


def main() -> None:
    job = json.loads(sys.argv[1])
    model, config = load_model(job)
    model = (like_ours(model) if job["folded"] else model).to(job["device"])

    # The first gradient is slow, and must not be scaled up with the rest.
    started = time.perf_counter()
    images, labels = next(clean_batches(job["photos"]["foolbox"], config, job))
    right(model, torchattacks.PGD(model, steps=2)(images, labels), labels).tolist()
    report: dict[str, object] = {"warm_up": time.perf_counter() - started}

    for library, attack in (("foolbox", with_foolbox), ("torchattacks", with_torchattacks)):
        started, survived = time.perf_counter(), []
        for images, labels in clean_batches(job["photos"][library], config, job):
            survived += (attack(model, images, labels) & right(model, images, labels)).T.tolist()
        report[library] = {"seconds": time.perf_counter() - started, "survived": survived}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
