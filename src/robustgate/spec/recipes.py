"""Recipes: how to train a card's model. Each technique is one key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from robustgate.spec.numbers import LinfBudget, Number, Rate, Whole
from robustgate.spec.records import Document, Record
from robustgate.spec.suites import Count
from robustgate.spec.supernets import Space
from robustgate.spec.urls import SourceText

# For `true`, and for an optimiser whose rates are left out.
_LEARNING_RATES = {"adamw": 1e-3, "sgd": 0.1}
_WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 1e-4}

# What `augmix` and `auto_augment` leave out of timm's lists. AugMix's authors mark these as
# overlapping with ImageNet-C, so a model that had seen them would look more robust than it is.
TESTED_OPERATIONS = ("Brightness", "Color", "Contrast", "Sharpness")


def _switched(value: object) -> object:
    """YAML 1.2 reads these as words."""
    words = {"on": True, "yes": True, "off": False, "no": False}
    return words.get(value.casefold(), value) if isinstance(value, str) else value


def _strength(usual: float) -> BeforeValidator:
    def read(value: object) -> object:
        value = _switched(value)
        return usual * value if isinstance(value, bool) else value

    return BeforeValidator(read)


def _section(main_key: str) -> BeforeValidator:
    """`false`, `true`, the main key's value alone, or all the keys."""

    def read(value: object) -> object:
        value = _switched(value)
        if isinstance(value, bool):
            return {} if value else None
        return value if value is None or isinstance(value, dict | Record) else {main_key: value}

    return BeforeValidator(read)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


Share = Annotated[Rate, Field(lt=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


class Adversarial(Record):
    budget: Annotated[LinfBudget, Field(gt=0)] = 4 / 255
    steps: Annotated[Count, Field(le=100)] = 3
    step_size: Annotated[Rate, Field(gt=0)] | None = None  # of the budget; None is as in pgd_linf


class Distillation(Record):
    teacher: SourceText
    temperature: Annotated[Number, Field(gt=0)] = 2
    weight: Annotated[Rate, Field(gt=0)] = 0.5  # of the teacher's answers, against the labels


class Recipe(Document):
    model: SourceText
    data: SourceText
    held_out: Annotated[tuple[SourceText, ...], BeforeValidator(_listed)] = ()
    allow_near_duplicates: bool = False
    images: Count | None = None
    seed: Seed = 0

    epochs: Count = 10
    batch_size: Annotated[Whole, Field(ge=2)] = 64  # over all processes
    optimizer: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Annotated[Number, Field(gt=0)] | None = None
    weight_decay: Number | None = None
    warmup: Share = 0.1
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    min_area: Annotated[Rate, Field(gt=0)] = 0.35  # of a photo, that a random crop keeps
    flip: bool = True

    pretrained: bool | None = None  # None: only if the card names weights
    mixup: Annotated[Number, _strength(0.2)] = 0
    cutmix: Annotated[Number, _strength(1)] = 0
    auto_augment: bool = False
    augmix: bool = False
    jensen_shannon: Annotated[Number, _strength(12)] = 0  # the weight of AugMix's consistency loss
    label_smoothing: Annotated[Share, _strength(0.1)] = 0
    ema: Annotated[Share, _strength(0.999)] = 0
    dropout: Annotated[Share, _strength(0.2)] = 0
    reparameterize: bool = False
    distill: Annotated[Distillation | None, _section("teacher")] = None
    adversarial: Annotated[Adversarial | None, _section("budget")] = None
    supernet: Space | None = None  # in place of `model`

    @model_validator(mode="before")
    @classmethod
    def _model_of_supernet(cls, values: object) -> object:
        if not (isinstance(values, dict) and (space := values.get("supernet"))):
            return values
        family = dict(space).get("family") if isinstance(space, dict | Space) else space
        if values.get("model", f"searched:{family}") != f"searched:{family}":
            raise ValueError("has both a model and a supernet. Remove one.")
        return values | {"model": f"searched:{family}"}

    @model_validator(mode="after")
    def _views_to_compare(self) -> Self:
        if self.jensen_shannon and not self.augmix:
            raise ValueError("has jensen_shannon, which compares AugMix's views. Add augmix: true.")
        if self.jensen_shannon and self.mixes:
            raise ValueError(
                "has jensen_shannon, which needs each view to show one photo. Remove mixup and "
                "cutmix."
            )
        return self

    @model_validator(mode="after")
    def _pairs_to_mix(self) -> Self:
        if self.mixes and self.batch_size % 2:
            raise ValueError("mixes photos in pairs, so it needs an even batch_size.")
        return self

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def views(self) -> int:
        """Of each photo in a batch: for the Jensen-Shannon loss, a plain one and two of AugMix."""
        return 3 if self.jensen_shannon else 1

    @property
    def settings(self) -> dict[str, Any]:
        """What decides the weights, besides the files. Without paths, so a project can move."""
        others: Any = dict.fromkeys(("model", "data", "held_out", "allow_near_duplicates"), True)
        others["distill"] = {"teacher"}
        return self.model_dump(mode="json", exclude=others, exclude_defaults=True)

    def differences(self, other: Self) -> list[str]:
        """The keys of the settings."""
        ours, theirs = self.settings, other.settings
        return [key for key, _ in self if ours.get(key) != theirs.get(key)]

    @property
    def rates(self) -> dict[str, Any]:
        """The optimiser's arguments."""
        decay = _WEIGHT_DECAYS[self.optimizer] if self.weight_decay is None else self.weight_decay
        return {"lr": self.learning_rate or _LEARNING_RATES[self.optimizer], "weight_decay": decay}

    @property
    def techniques(self) -> list[str]:
        keys = list(type(self).model_fields)
        used = [key for key in keys[keys.index("pretrained") :] if getattr(self, key)]
        return used + ["sgd"] * (self.optimizer == "sgd")


class Epoch(Record):
    loss: float
    top1: float | None  # on the training batches as they were given; None where they were mixed
    finished: int  # in milliseconds since 1970


class Training(Document):
    """`training.json`: what was trained on what, and how far it has come."""

    key: str  # a hash of the recipe, the model and the photos
    recipe: Recipe
    data_sha256: str
    images: int
    started: int = 0  # like `Epoch.finished`; it tells a repeat from the first time
    epochs: tuple[Epoch, ...] = ()
    weights_sha256: str | None = None  # None until it has finished
    card_sha256: str | None = None  # a supernet's, whose networks take their classes from it
    recipe_file: str | None = None  # a supernet's, from this folder; sampling needs its photos
