import pytest
from hypothesis import given
from hypothesis import strategies as st

from robustgate.evaluation.suites import load_suite
from robustgate.spec.params import load_params
from robustgate.storage.credentials import hide_credentials, hide_in_message
from tests.support import refused, write


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://ann:secret@host/a.zip", "https://***@host/a.zip"),
        ("https://secret@host:8000/a.zip", "https://***@host:8000/a.zip"),
        ("https://ann:secret@host/a@2x/", "https://***@host/a@2x/"),
        ("s3://KEY:se/cret@bucket/val", "s3://***@bucket/val"),
        ("https://host/a.zip?download=1&X-Amz-Signature=secret", "https://host/a.zip?***"),
        ("https://host/a.zip?user=a@b&sig=secret,1", "https://host/a.zip?***"),
        ("https://host/a.zip?secret,labels.csv", "https://host/a.zip?***,labels.csv"),
        (
            "imagenet:https://a:secret@host/a.tar?secret,https://b:secret@host/val.txt?secret",
            "imagenet:https://***@host/a.tar?***,https://***@host/val.txt?***",
        ),
    ],
)
def test_credentials_are_hidden(text, shown):
    assert hide_credentials(text) == hide_credentials(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "photos/what?/a@b",
        "http://host:8000/photos@2x/labels.csv",
        "https://host/a.zip?download=1",
        "https://ann:$PASSWORD@host/a.zip?token=$TOKEN&$MORE",
        "az://container@account.dfs.core.windows.net/val",
        "hf://datasets/owner/name@main/val",
    ],
)
def test_the_rest_is_left_as_it_is(text):
    assert hide_credentials(text) == text


@given(st.text("a1@:?#,&=% ", max_size=8) | st.text("a1/:?#,&=% ", max_size=8))
def test_a_password_need_not_be_quoted(rest):
    """With an @ and then a slash it would be a well-formed URL of another host."""
    assert hide_credentials(f"https://ann:x{rest}@host/a.zip") == "https://***@host/a.zip"


def test_files_that_are_committed_may_not_hold_them(tmp_path):
    url = "https://ann:hunter2@host/a.zip"
    params = f"model: a.yaml\nbaseline: none\npolicy: p.yaml\ndata: {url}\n"
    with refused("data has credentials", "$PASSWORD") as first:
        load_params(write(tmp_path / "params.yaml", params))
    with refused("dataset.sources.night has credentials") as second:
        load_suite(str(write(tmp_path / "suite.yaml", f"dataset:\n  sources:\n    night: {url}\n")))
    assert "hunter2" not in f"{first.value} {second.value}"


def test_a_message_keeps_its_words():
    said = "GET http://ann:secret@host:80/a?key=secret gave 403, so write to admin@host"
    assert hide_in_message(said) == "GET http://***@host:80/a?*** gave 403, so write to admin@host"
