"""From a card to its files, and back from a bundle."""

from robustgate.evaluation.bundle import write_bundle
from robustgate.evaluation.subject import export_model
from robustgate.files import cache_home
from robustgate.models.checkpoints import pull_checkpoint
from robustgate.spec.declarations import declare

PREPROCESS = "preprocess: {size: 32, crop: 1, interpolation: bilinear}\n"


def exported(card):
    return export_model(*pull_checkpoint(declare(str(card))), cache_home())


def rebuilt(files, folder):
    """The model as a bundle gives it, once that has been moved."""
    card = write_bundle(files, folder / "bundle")
    again = exported(card.parent.rename(folder / "moved") / card.name)
    assert again.model.fingerprint == files.model.fingerprint
    assert again.model.has_gradients == files.model.has_gradients
    return again
