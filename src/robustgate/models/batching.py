"""Working through items in batches that shrink when memory runs out."""

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from robustgate.errors import RobustgateError, gist, is_out_of_memory

logger = logging.getLogger(__name__)


class Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Self: ...


Items = TypeVar("Items", bound=Sliceable)
Result = TypeVar("Result")


@dataclass
class Batcher:
    size: int  # stays halved

    def map(self, work: Callable[[Items], Result], items: Items) -> list[Result]:
        """`work` may be given the same items again, so it must change nothing until its end."""
        results: list[Result] = []
        done = 0
        while count := min(self.size, len(items) - done):
            try:
                results.append(work(items[done : done + count]))
                done += count
                continue
            except Exception as error:  # each runtime has its own kinds
                if isinstance(error, RobustgateError) or not is_out_of_memory(error):
                    raise
                if count == 1:
                    raise RobustgateError(
                        f"Out of memory with one image in the batch ({gist(error)}). "
                        "Free some memory, or use another device."
                    ) from error
            # Only here has the traceback let go of the failed batch's tensors.
            self.size = count // 2
            logger.warning("Out of memory at batch size %d. Going on with %d.", count, self.size)
            torch = sys.modules.get("torch")
            if torch:
                torch.cuda.empty_cache()  # ONNX Runtime cannot use what torch keeps in reserve
        return results
