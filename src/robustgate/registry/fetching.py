"""A registered version as a card, so that it can be measured like any other model."""

from pathlib import Path

from robustgate.errors import RobustgateError


def fetch_card(reference: str, name: str, home: Path) -> Path:
    """The card of `champion` (of the registered model `name`), or of a `models:/` URI."""
    raise RobustgateError(f"{reference} cannot be rebuilt from MLflow. Give the baseline's card.")
