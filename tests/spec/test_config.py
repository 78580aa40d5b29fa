"""Config files as people type and save them, with a policy as the example."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.gates.policy import load_policy
from robustgate.spec.numbers import parse_number
from tests.support import refused, write

POLICY = "confidence: 0.9\nchecks:\n  - {metric: clean/top1, max_drop: 2%}\n"


@pytest.mark.parametrize(
    "content",
    [
        POLICY.encode("utf-8-sig"),
        POLICY.encode("utf-16"),
        POLICY.encode("utf-16-le"),
        POLICY.replace("\n", "\r\n"),
        POLICY.replace("\n", "  \n\n"),
        POLICY.replace(" ", "\N{NO-BREAK SPACE}"),
        "# Our policy\n---\n" + POLICY.rstrip(),
        *(POLICY.replace("2%", form) for form in ("0.02", '"0.02"', "2e-2", "1/50", "2 %", ".02")),
    ],
)
def test_the_same_policy_in_another_form(tmp_path, content):
    clean = load_policy(write(tmp_path / "clean.yaml", POLICY))
    assert load_policy(write(tmp_path / "other.yaml", content)) == clean
    assert clean.checks[0].max_drop == 0.02


@given(st.integers(0, 1000))
def test_a_percentage_is_exactly_its_fraction(tenths):
    assert parse_number(f"{tenths / 10}%") == float(f"{tenths / 1000:.3f}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2%", "2", "checks[0].max_drop is 2, but rates are fractions. Write 0.02 or 2%."),
        ("2%", "1", "Write 0.01 or 1%."),
        ("clean/top1, max_drop: 2%", "corruption/mce, max: 80", "at most 1.3. For percent, add %."),
        ("2%", "120%", "at most 1"),
        ("2%", "-2%", "cannot be negative"),
        ("2%", ".nan", "not a number"),
        ("2%", "true", "not a number"),
        ("2%", "1/0", "not a number"),
        ("2%", "'0,02'", "not a number"),
        ("2%", "", "max_drop is empty"),
        (
            "max_drop",
            "max_dorp",
            "checks[0] has the unknown key 'max_dorp'. Did you mean 'max_drop'",
        ),
        ("checks", "Checks", "Did you mean 'checks'?"),
        (", max_drop: 2%", "", "checks[0] has no limit"),
        ("max_drop: 2%", "min: 0.9, max: 0.1", "min above max"),
        ("0.9", "95", "Write 0.95 or 95%"),
        ("0.9", "0.9\nconfidence: 0.8", 'line 2: found duplicate key "confidence"'),
        ("0.9", "0.9\non_inconclusive: no", "is 'no', but it should be 'block' or 'warn'"),
        ("0.9", "0.9\nformat_version: 2\nwaivers: []", "format_version is 2"),
        ("  -", "\t-", "line 3"),
        ("  - {metric: clean/top1, max_drop: 2%}", "", "every model would pass"),
        ("  - ", "  ", "should be a list"),
        ("2%", "0,02", "checks[0] has a comma inside a number"),
        ("max_drop: ", "max_drop:", "has no colon and space after 'max_drop'"),
        ("max_drop: ", "max_drop = ", "has no colon and space after 'max_drop'"),
        ("confidence", "Our policy\n\nconfidence", "line 1 is not a `key: value` line"),
        ("confidence", "```yaml\nconfidence", "line 1 is not a `key: value` line"),
        ("checks", "The checks\nchecks", "line 2 is not a `key: value` line"),
        ("confidence: ", "confidence:", "line 1 is not a `key: value` line"),
        (POLICY, "confidence = 0.9\nchecks = []", "line 1 is not a `key: value` line"),
        ("clean/top1", "*/top1", "starts with * in quotes"),
        ("clean/top1", '"C:\\Users"', "Windows path in single quotes"),
        ("clean/top1", '"C:\\data"', "Windows path in single quotes"),
        ("0.9", "&loop [*loop]", "none inside its own anchor"),
        ("0.9", "[" * 1000, "is not valid YAML"),
        (POLICY, "", "is empty"),
        (POLICY, "- a", "should be a mapping"),
        (POLICY, "a: !!python/name:os.getcwd", "constructor"),
    ],
)
def test_a_fault_is_named_with_its_file_and_place(tmp_path, old, new, message):
    with refused("policy.yaml", message):
        load_policy(write(tmp_path / "policy.yaml", POLICY.replace(old, new)))


@pytest.mark.parametrize("value", ["007", "1.10", "1e3", "0x10", "true", "null", "2024-01-02"])
def test_a_slice_stays_as_it_was_typed(tmp_path, value):
    text = POLICY.replace("2%", f"2%, slice: {{lot: {value}}}")
    assert load_policy(write(tmp_path / "policy.yaml", text)).checks[0].slice == {"lot": value}


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    write(tmp_path / "release.yaml", POLICY)
    with refused("no policy at", "release.yaml'?"):
        load_policy(tmp_path / "relaese.yaml")


def test_a_legacy_encoding_is_named(tmp_path):
    with refused("line 4 is not UTF-8"):
        load_policy(write(tmp_path / "policy.yaml", (POLICY + "# café").encode("cp1252")))


def test_aliases_are_read(tmp_path):
    shared = "checks:\n  - &a {metric: clean/top1, max_drop: 2%}\n  - {<<: *a, metric: system/top1}"
    checks = load_policy(write(tmp_path / "policy.yaml", shared)).checks
    assert (checks[1].metric, checks[1].max_drop) == ("system/top1", 0.02)


@pytest.mark.parametrize("level", ["[*a{0}, *a{0}]", "{{<<: [*a{0}, *a{0}]}}"])
def test_aliases_that_multiply_are_refused(tmp_path, level):
    levels = "".join(f"a{n + 1}: &a{n + 1} {level.format(n)}\n" for n in range(60))
    with refused("over 2 MiB with its aliases"):
        load_policy(write(tmp_path / "policy.yaml", "a0: &a0 {x: 1}\n" + levels))


def test_a_huge_file_is_refused(tmp_path):
    with refused("over 1 MiB"):
        load_policy(write(tmp_path / "policy.yaml", POLICY + "#" * 2**20))
