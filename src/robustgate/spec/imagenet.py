"""ImageNet-1k's classes, read from timm's data files."""

from functools import cache

from robustgate.storage.files import package_folder

PUBLISHED_CLASSES = 200  # of the 1,000, in each of ImageNet-A, -O and -R


def _lines(name: str) -> list[str]:
    return (package_folder("timm") / "data/_info" / name).read_text(encoding="utf-8").splitlines()


@cache
def imagenet_classes() -> tuple[str, ...]:
    """The 1,000 WordNet ids, in the order of a standard model's outputs."""
    return tuple(_lines("imagenet_synsets.txt"))


@cache
def imagenet_words() -> dict[str, str]:
    """The everyday name of each WordNet id."""
    lemmas = dict(line.split("\t") for line in _lines("imagenet_synset_to_lemma.txt"))
    return {wnid: lemmas[wnid].split(",")[0] for wnid in imagenet_classes()}
