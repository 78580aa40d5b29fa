"""Dividing shards among workers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from robustgate.evaluation.measure import cost
from robustgate.evaluation.shards import Shard


class Portion(NamedTuple):
    """What a worker is given at once: shards of the same photos, which it decodes only once."""

    shards: list[Shard]
    cost: int  # its share of the whole run's


def portions(shards: Sequence[Shard]) -> list[Portion]:
    """Dearest first, so that no worker is left with a long one at the end.

    Attacks go by themselves. They take far longer than the rest, which would wait for them.
    """
    blocks: defaultdict[tuple[str, int], list[Shard]] = defaultdict(list)
    for shard in shards:
        blocks[shard.block].append(shard)
    found = []
    for block in blocks.values():
        attacks = [shard for shard in block if shard.family == "attack"]
        others = [shard for shard in block if shard.family != "attack"]
        passes = cost(others)
        found += [Portion(others, passes), Portion(attacks, cost(block) - passes)]
    return sorted((portion for portion in found if portion.shards), key=lambda p: -p.cost)
