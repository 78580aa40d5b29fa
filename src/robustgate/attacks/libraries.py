"""The attacks that come from libraries: foolbox's DDN, and pyautoattack's AutoAttack and Square.

They draw from torch's global generator for a whole batch. So the caller gives them fixed groups of
images, and the generator is seeded for each call and put back afterwards.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from pyautoattack import AutoAttack
from torch import Tensor, nn

from robustgate.attacks.gradient import Network, Trial
from robustgate.attacks.norms import NORMS

# DDN and FAB stop exactly on the torch model's boundary, where the ONNX file may still be right.
_OVERSHOOT = 1.05
_LONGEST_LEAD = 10
# As in the standard AutoAttack.
_TARGET_CLASSES, _SQUARE_QUERIES = 9, 5000


def ddn(network: Network, images: Tensor, labels: Tensor, budgets: Sequence[float]) -> list[Tensor]:
    """Find the nearest example once, and cut it back to each budget."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import foolbox

    def tempered(inputs: Tensor) -> Tensor:
        # foolbox's steps vanish with the cross-entropy's gradient, so a long lead is shortened.
        logits = network(inputs)
        leads = -logits.detach().topk(2).values.diff()
        return torch.div(logits, (leads / _LONGEST_LEAD).clamp(min=1))

    model = foolbox.PyTorchModel(_Module(tempered).eval(), bounds=(0, 1), device=images.device)
    with _seeded(0):
        nearest = foolbox.attacks.DDNAttack().run(model, images, labels).detach()
    beyond = images + _OVERSHOOT * (nearest - images)
    return [NORMS["l2"].project(beyond, images, budget) for budget in budgets]


def apgd(trial: Trial) -> Tensor:
    return _autoattack_part("apgd", trial)


def apgd_targeted(trial: Trial) -> Tensor:
    """Its loss needs four classes, so a smaller model gets only AutoAttack's other three parts."""
    return _autoattack_part("apgd_targeted", trial) if trial.classes >= 4 else trial.images


def fab(trial: Trial) -> Tensor:
    return _autoattack_part("fab", trial)


def square(trial: Trial) -> Tensor:
    """Needs only scores, so `trial.network` may be the ONNX file itself."""
    return _autoattack_part("square", trial)


def _autoattack_part(part: str, trial: Trial) -> Tensor:
    images, targets = trial.images, min(_TARGET_CLASSES, trial.classes - 1)
    seed = int(trial.generators[0].integers(2**31))
    ensemble = AutoAttack(_Module(trial.network), eps=trial.budget, seed=seed, device=images.device)
    ensemble.apgd_targeted.n_target_classes = ensemble.fab.n_target_classes = targets
    ensemble.fab.targeted = True
    ensemble.square.n_queries = trial.steps or _SQUARE_QUERIES
    with _seeded(seed), torch.no_grad():
        if part == "square":  # it stops at a tie, which perturb() drops if the label comes first
            ensemble.square.init_hyperparam(images)
            _, found = ensemble.square.attack_single_run(images.clone(), trial.labels)
        else:
            found = getattr(ensemble, part).perturb(images.clone(), trial.labels).detach()
    reach = _OVERSHOOT if part == "fab" else 1
    return trial.norm.project(images + reach * (found - images), images, trial.budget)


class _Module(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self._network = network

    def forward(self, images: Tensor) -> Tensor:
        # Adding nothing keeps a model that cuts its gradient from crashing the libraries.
        return self._network(images) + 0 * images[:, :1, 0, 0]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(seed)
        yield
