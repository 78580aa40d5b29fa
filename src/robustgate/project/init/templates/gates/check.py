#!/usr/bin/env python3
"""Print the verdict of the last `dvc repro`, and fail CI unless it is a pass.

Exit codes: 0 passed, 1 regressed, 2 could not judge, 3 inconclusive.
A verdict that no longer matches the cards, params, photos and policy is refused with 2.
"""

import sys
from pathlib import Path

try:
    from robustgate.cli.verdict import exit_with_verdict
except ImportError as error:  # left alone, this would exit with 1 and read as a regression
    print(f"Error: {error}. Activate the environment that has robustgate.", file=sys.stderr)
    sys.exit(2)

if __name__ == "__main__":
    if sys.argv[1:]:
        print(f"{__doc__}\nIt takes no arguments: params.yaml says what to judge.", file=sys.stderr)
        sys.exit(2)
    exit_with_verdict(Path(__file__).resolve().parent.parent)
