import pytest

from robustgate.models.declarations import declare
from tests.support import refused, write

NAMES = ("cat", "hot dog", "café")
PLAIN = "cat\nhot dog\ncafé\n"
NUMBERED = "0,cat\n1,hot dog\n2,café\n"


def read(folder, content, name="names.txt"):
    write(folder / name, content)
    return declare(str(write(folder / "card.yaml", f"source: timm:a\nclasses: {name}"))).classes


FORMS = {
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "blank rows": "\n" + PLAIN.replace("\n", " \n\n"),
    "empty columns": PLAIN.replace("\n", ";;\n;;\n"),
    "comments": "# Our classes\n" + PLAIN,
    "quoted": '"cat"\n"hot dog"\n"café"',
    "commas": 'cat, "hot dog", café\n',
    "semicolons": "cat;hot dog;café",
    "tabs": "cat\thot dog\tcafé",
    "numbered": NUMBERED.replace(",", " "),
    "numbered from 1": "1: cat\n2: hot dog\n3: café",
    "title and header": "Our classes\n\nIndex;Name\n" + NUMBERED.replace(",", ";"),
    "sorted by name": "name,id\ncafé,2\ncat,0\nhot dog,1\n",
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_names(tmp_path, content):
    assert read(tmp_path, content) == NAMES


@pytest.mark.parametrize(
    "content",
    [
        '["cat", "hot dog", "café"]',
        '{"2": "café", "0": "cat", "1": "hot dog"}',
        '{"café": 2, "cat": 0, "hot dog": 1}',
    ],
)
def test_json(tmp_path, content):
    assert read(tmp_path, content, "names.json") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("10", "2", "1"),
        ("grade 1", "grade 0"),
        ("stop", "30 km/h", "50 km/h"),
        ("0 - zero", "1 - one"),
        ("tench, Tinca tinca", "goldfish, Carassius auratus"),
        ("#", "+", "C#"),
    ],
)
def test_names_that_only_look_like_more_are_kept_whole(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("names.txt", "", "fewer than two"),
        ("names.txt", PLAIN + "cat", "'cat' 2 times"),
        ("names.txt", "cat,,dog", "has an empty name"),
        ("names.txt", "0 cat\n2 dog", "gives 'dog' the number 2, where 1 should come"),
        ("names.txt", "0 cat\n0 dog", "gives 'dog' the number 0, where 1 should come"),
        ("names.json", PLAIN, "not a JSON class list"),
        ("names.json", '{"0": ["n01440764", "tench"], "1": []}', "should be a list of names"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    with refused(name, message):
        read(tmp_path, content, name)
