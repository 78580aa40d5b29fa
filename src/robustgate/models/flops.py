"""A network's size, and what one image costs it."""

from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from robustgate.models.classifier import Classifier, wrap
from robustgate.models.isolation.imports import project_imports
from robustgate.models.network import blank_body
from robustgate.spec.cards import About
from robustgate.spec.models import Checkpoint


def count_untrained(checkpoint: Checkpoint, root: Path) -> About:
    with project_imports(checkpoint, root):
        body = blank_body(checkpoint, seed=0)
        return count(wrap(body, checkpoint.preprocess, checkpoint.title), checkpoint)


def count(network: Classifier, checkpoint: Checkpoint) -> About:
    """The card's `about`, with the counts filled in. As in the papers, a multiply-add is one FLOP.

    Only convolutions and matrix products count.
    """
    size = checkpoint.preprocess.size
    # The counter cannot see into fused attention, which torch uses where it needs no gradients.
    image = torch.zeros(1, 3, *size, device=network.mean.device, requires_grad=True)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(image)
    counts = {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "flops": counter.get_total_flops() // 2,
        "size": size,
    }
    return (checkpoint.about or About()).model_copy(update=counts)
