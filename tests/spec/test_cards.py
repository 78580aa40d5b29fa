import pytest

from robustgate.models.declarations import declare
from robustgate.spec.cards import Card
from robustgate.spec.config import load_yaml
from tests.support import refused, write


def card(folder, text):
    return str(write(folder / "registry/card.yaml", "source: timm:resnet18\n" + text))


def test_a_bare_source_is_a_card():
    assert declare("timm:resnet18.a1_in1k").card.source == "timm:resnet18.a1_in1k"


@pytest.mark.parametrize("path", ["../runs/best.pt", r"..\runs\best.pt"])
def test_weights_are_found_from_the_card(tmp_path, path):
    write(tmp_path / "runs/best.pt", "abc")
    assert declare(card(tmp_path, f"weights: {path}")).weights_sha256.startswith("ba7816bf")


def test_the_hash_follows_meaning_and_files_but_not_layout(tmp_path):
    text = "weights: w.pt\nclasses: names.txt\n"
    write(tmp_path / "registry/w.pt", "1")
    write(tmp_path / "registry/names.txt", "cat\ndog")
    first = declare(card(tmp_path, text)).sha256
    assert declare(card(tmp_path, f"# A comment\n\n{text}")).sha256 == first
    write(tmp_path / "registry/w.pt", "2")
    second = declare(card(tmp_path, text)).sha256
    write(tmp_path / "registry/names.txt", "dog\ncat")
    assert len({first, second, declare(card(tmp_path, text)).sha256}) == 3


def test_a_class_file_from_windows(tmp_path):
    write(tmp_path / "registry/names.txt", "cat \r\n\r\ncafé\r\n".encode("utf-8-sig"))
    assert declare(card(tmp_path, "classes: names.txt")).classes == ("cat", "café")


def test_classes_are_yaml_1_2_text(tmp_path):
    assert declare(card(tmp_path, "classes: [no, yes, 10]")).classes == ("no", "yes", "10")


LIKE_VALUES = ("001", "1.10", "1e3", "0x10", "0o7", "1_000", "+5", "true", "null", "2024-01-02")


@pytest.mark.parametrize(("start", "between", "end"), [(" [", ", ", "]"), ("\n- ", "\n- ", "")])
def test_classes_stay_as_they_were_typed(tmp_path, start, between, end):
    text = f"classes:{start}{between.join(LIKE_VALUES)}{end}"
    assert declare(card(tmp_path, text)).classes == LIKE_VALUES


def test_a_factorys_options_stay_values(tmp_path):
    path = write(tmp_path / "card.yaml", "source: python:a:b\noptions: {classes: [01, true]}")
    assert load_yaml(path, Card, "card").options == {"classes": [1, True]}


def test_a_card_may_hold_a_long_class_list(tmp_path):
    names = tuple(f"{number} {'species ' * 300}x" for number in range(1000))
    assert declare(card(tmp_path, f"classes: [{', '.join(names)}]")).classes == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("weigths: a.pt", "Did you mean 'weights'?"),
        ("weights: gone.pt", "no weights file at"),
        ("weights:", "weights is empty"),
        ("sha256:  # to come", "sha256 is empty"),
        ("sha256: abc", "64 digits"),
        ("name: it's/mine", "cannot use in a model URI"),
        ("classes: [cat, cat]", "'cat' 2 times"),
        ("classes: [cat]", "fewer than two"),
        ("classes:\n- cat\n-\n- dog", "list of names"),
        ("classes: 10", "list of names"),
        ("preprocess: {interpolation: cubic}", "preprocess.interpolation is 'cubic'"),
        ("preprocess: {mean: [124, 116, 104]}", "Divide each by 255"),
        ("preprocess: {mean: [0.5]}", "preprocess.mean"),
        ("preprocess: {std: [0, 1, 1]}", "greater than 0"),
        ("preprocess: {size: 100000}", "4096"),
    ],
)
def test_a_broken_card(tmp_path, text, message):
    with refused("card.yaml", message):
        declare(card(tmp_path, text))


def test_an_unknown_kind_of_source():
    with refused("keras:vgg", "Write timm:NAME"):
        declare("keras:vgg")


def test_a_bare_name_is_shown_both_ways_to_write_it():
    with refused("registry/resnet50.yaml", "timm:resnet50"):
        declare("resnet50")
