"""The `robustgate` command, which also counts each model's forward passes and gradients.

The counts are written to the file that PASSES_FILE names.
"""

import atexit
import json
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from robustgate.cli.main import app


def count_passes() -> None:
    from robustgate.models.predictor import Predictor

    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    cached = vars(Predictor)["network"]
    logits, network = Predictor.logits, cached.func

    def counted_logits(predictor: Predictor, batch: Any) -> Any:
        counts[predictor.info.source]["forward"] += len(batch)
        return logits(predictor, batch)

    def counted_network(predictor: Predictor) -> Any:
        placed = network(predictor)

        def call(images: Any) -> Any:
            counts[predictor.info.source]["gradients"] += len(images)
            return placed(images)

        return call

    Predictor.logits, cached.func = counted_logits, counted_network  # type: ignore[assignment, method-assign]
    atexit.register(lambda: Path(os.environ["PASSES_FILE"]).write_text(json.dumps(counts)))


if __name__ == "__main__":
    if sys.argv[1:] == ["stage", "evaluate"]:
        count_passes()
    app(prog_name="robustgate")
