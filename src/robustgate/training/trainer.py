"""One step of training, and all that must be kept to take the next."""

import math
import random
from typing import Any

import torch
from timm.optim import create_optimizer_v2  # type: ignore[attr-defined]
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor

from robustgate.models.isolation.imports import project_imports
from robustgate.models.model import load_torch_model
from robustgate.models.surrogates import Surrogate
from robustgate.models.weights import StateDict
from robustgate.spec.models import Checkpoint
from robustgate.spec.run_config import Device
from robustgate.training.batches import LabelledBatch, seed_globally
from robustgate.training.distributed import ProcessGroup
from robustgate.training.jobs import Job
from robustgate.training.loss import Objective
from robustgate.training.network import build_trainable, folded_state

_LARGEST_GRADIENT = 5.0


class Trainer:
    def __init__(self, job: Job, checkpoint: Checkpoint, group: ProcessGroup, steps: int) -> None:
        recipe, classes, device = job.recipe, checkpoint.classes, group.device
        self._recipe, self._group, self._steps = recipe, group, steps
        with project_imports(checkpoint, job.model.root):
            network, self.about = build_trainable(job, checkpoint)
        self.network = network.to(device).train()
        self._module, self._forward = self.network.body, group.data_parallel(self.network)
        teacher = None
        if job.teacher:
            teacher = Surrogate(load_torch_model(job.teacher), classes, device, "teacher")
        self._objective = Objective(recipe, len(classes), teacher)
        self.optimizer = create_optimizer_v2(self._module, recipe.optimizer, **recipe.rates)
        self._dtype = arithmetic(recipe.precision, device)
        self._scaler = torch.GradScaler(device, enabled=self._dtype == torch.float16)
        # With the warm-up, a short run's average is not mostly its random start.
        self._average = (
            ModelEmaV3(self._module, recipe.ema, use_warmup=True) if recipe.ema else None
        )

    def step(self, step: int, batch: LabelledBatch) -> Tensor:
        """Returns the batch's loss and accuracy."""
        recipe, device = self._recipe, self._group.device
        seed_globally(f"{recipe.seed} {step} {self._group.rank}")
        torch.manual_seed(random.getrandbits(63))
        pixels, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        images = pixels.permute(0, 3, 1, 2).contiguous() / 255

        ramp = min((step + 1) / max(recipe.warmup * self._steps, 1), 1)
        rate = recipe.rates["lr"] * ramp * (1 + math.cos(math.pi * step / self._steps)) / 2
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate

        images, targets = self._objective.inputs(self.network, images, labels, ramp)
        with torch.autocast(device, self._dtype, enabled=self._dtype != torch.float32):
            logits = self._forward(images)
            loss = self._objective.loss(logits, images, targets)
        self.optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self._module.parameters(), _LARGEST_GRADIENT)
        self._scaler.step(self.optimizer)
        self._scaler.update()
        if self._average:
            self._average.update(self._module, step + 1)
        right = logits[: len(labels)].argmax(dim=1) == labels  # a supernet's largest comes first
        return torch.stack([loss.detach(), right.float().mean()])

    def weights(self) -> StateDict:
        return folded_state(self._average.module if self._average else self._module)

    def state(self) -> list[Any]:
        return [part.state_dict() for part in self._parts]

    def restore(self, state: list[Any]) -> None:
        for part, saved in zip(self._parts, state, strict=True):
            part.load_state_dict(saved)

    @property
    def _parts(self) -> list[Any]:
        average = [self._average] if self._average else []
        return [self._module, self.optimizer, self._scaler, *average]


def arithmetic(precision: str, device: Device) -> torch.dtype:
    """`auto` is mixed on a GPU: bfloat16 where it is native, since that cannot overflow."""
    if precision != "auto":
        chosen: torch.dtype = getattr(torch, precision)
        return chosen
    if device == "cpu":
        return torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16
