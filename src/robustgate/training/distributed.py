"""The processes that train together under torchrun. Without it, there is a group of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from robustgate.errors import RobustgateError
from robustgate.models.transfer import require_torch_on
from robustgate.spec.recipes import Recipe
from robustgate.spec.run_config import Device

T = TypeVar("T")


class ProcessGroup(NamedTuple):
    device: Device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def part(self, recipe: Recipe) -> slice:
        multiple = self.size * (2 if recipe.mixes else 1)
        if recipe.batch_size % multiple:
            raise RobustgateError(
                f"A batch_size of {recipe.batch_size} cannot be shared among {self.size} "
                f"processes. Make it a multiple of {multiple}."
            )
        return slice(self.rank, None, self.size)

    def from_main(self, make: Callable[[], T]) -> T:
        """Only the main process need have the files."""
        box: list[Any] = [make() if self.is_main else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        made: T = box[0]
        return made

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def data_parallel(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        # A second head, as in DeiT, may get no gradient.
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)


@contextmanager
def join_process_group(device: Device) -> Iterator[ProcessGroup]:
    require_torch_on(device)
    if not distributed.is_torchelastic_launched():
        yield ProcessGroup(device)
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
