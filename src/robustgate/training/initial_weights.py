"""Where training starts: from random weights, or from pre-trained ones."""

import logging
from itertools import takewhile

from torch import nn

from robustgate.models.checkpoints import pull_backbone, trained_classes
from robustgate.models.network import blank_body
from robustgate.models.weights import StateDict, load_state, unwrapped
from robustgate.spec.models import Checkpoint
from robustgate.training.jobs import Job

logger = logging.getLogger(__name__)


def initial_body(job: Job, checkpoint: Checkpoint) -> nn.Module:
    """Pre-trained weights load strictly, but for a head that was made for other classes."""
    if not job.pretrained:
        return blank_body(checkpoint, job.recipe.seed)
    state = pull_backbone(job.model, checkpoint)
    module = blank_body(_with_channels_of(state, checkpoint), job.recipe.seed)
    classes, fresh = checkpoint.classes, module.state_dict()
    state = unwrapped(state, fresh)
    head = [name for name in fresh if name.rpartition(".")[0] in heads(module, len(classes))]
    fits = all(name in state and state[name].shape == fresh[name].shape for name in head)
    are_indices = classes == tuple(map(str, range(len(classes))))
    if not (fits and (are_indices or trained_classes(job.declared) == classes)):
        logger.info("%s was trained for other classes, so its head starts afresh", job.model.origin)
        state |= {name: fresh[name] for name in head}
    load_state(module, state, job.model.origin)
    return module


def heads(module: nn.Module, classes: int) -> dict[str, nn.Module]:
    """The last layer, if it has an output for each class, and any like it: DeiT may have two."""
    layers = [(n, m) for n, m in module.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    if not layers or len(layers[-1][1].weight) not in (1, classes):
        return {}
    last = layers[-1][1]
    return dict(takewhile(lambda named: named[1].weight.shape == last.weight.shape, layers[::-1]))


def _with_channels_of(state: StateDict, checkpoint: Checkpoint) -> Checkpoint:
    """A blank network takes as many channels as its card has means, and the weights may not."""
    inputs = {tensor.shape[1] for tensor in state.values() if tensor.ndim == 4}
    mean = checkpoint.preprocess.mean[:1] * (3 if 3 in inputs else 1)
    preprocess = checkpoint.preprocess.model_copy(update={"mean": mean})
    return checkpoint.model_copy(update={"preprocess": preprocess})
