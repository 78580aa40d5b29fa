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
    "numbers with a point": NUMBERED.replace(",", ".0,"),
    "numbered last": "cat: 0\nhot dog: 1\ncafé: 2",
    "a count beside each": "0,cat,120\n1,hot dog,1\n2,café,0",
    "a header names the column": "id;wnid;Class name\n0;n01;cat\n1;n02;hot dog\n2;n03;café",
    "pandas' index before the ids": ",name,id\n0,café,2\n1,cat,0\n2,hot dog,1\n",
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
        ("0", "1", "2"),
    ],
)
def test_names_that_only_look_like_more_are_kept_whole(tmp_path, names):
    assert read(tmp_path, "\n".join(names)) == names


@pytest.mark.parametrize("row", ["{0},{1}", "{1};{0}", "{0} {1}", "{0}: {1}", "{0}\t{1}\t9"])
@pytest.mark.parametrize("name", ["(none)", "<unk>", "-", "+1", "€5", "007"])
def test_a_numbered_name_may_start_with_anything(tmp_path, row, name):
    names = ("cat", name, "dog")
    assert read(tmp_path, "\n".join(row.format(*pair) for pair in enumerate(names))) == names


def test_quotes_keep_a_number_in_its_name(tmp_path):
    assert read(tmp_path, '"1 cent"\n"2 cents"\nother') == ("1 cent", "2 cents", "other")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("names.txt", "", "fewer than two"),
        ("names.txt", "cat,,dog", "has an empty name"),
        ("names.txt", "0 cat\n2 dog", "gives 'dog' the number 2, where 1 should come"),
        ("names.txt", "0 cat\n0 dog", "gives 'dog' the number 0, where 1 should come"),
        ("names.csv", "0,cat\n1,dog\n2,", "'2' lacks a number or a name"),
        ("names.csv", "0,cat\n1,dog\nbird", "'bird' lacks a number or a name"),
        ("names.csv", "0,n01,cat\n1,n02,dog", "2 columns that could be the names"),
        ("names.csv", "id,name\n0,cat, tabby\n1,dog", "quotes around a name"),
        ("names.csv", "cat, tabby,0\ndog,1", "quotes around a name"),
        ("names.txt", "café\ncafe\N{COMBINING ACUTE ACCENT}", "'café' 2 times"),
        ("names.json", PLAIN, "not a JSON class list"),
        ("names.json", '{"0": ["n01440764", "tench"], "1": []}', "should be a list of names"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    with refused(name, message):
        read(tmp_path, content, name)


def test_two_outputs_with_one_name_stay_two_classes(tmp_path):
    write(tmp_path / "names.txt", "crane\nheron\ncrane")
    card = write(tmp_path / "card.yaml", "source: timm:resnet18\nclasses: names.txt")
    assert declare(str(card)).classes == ("crane (0)", "heron", "crane (2)")
