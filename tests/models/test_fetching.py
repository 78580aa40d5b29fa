"""Weights from a URL, the hub or DVC, and the secrets that a URL may hold."""

import hashlib
import logging
import traceback
from base64 import b64encode

import pytest

import robustgate
from robustgate.models.declarations import declare, local_files
from robustgate.models.pins import require_fixed_addresses
from robustgate.storage.credentials import strip_credentials
from tests.models.support import PREPROCESS, pulled, serving
from tests.support import edit, refused, write, write_colour_onnx

ABC = hashlib.sha256(b"abc").hexdigest()
QUERY = "?token=sesame%2F1"


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))


def card(folder, weights, sha256=None):
    pin = f"sha256: {sha256}" if sha256 else ""
    return write(folder / "card.yaml", f"source: timm:resnet18\nweights: {weights}\n{pin}")


def knows_the_secrets(request):
    basic = f"Basic {b64encode(b'ann:sesame').decode()}"
    return request.headers["Authorization"] == basic and request.path.endswith(QUERY)


def test_a_pinned_file_is_fetched_once_and_again_if_the_copy_is_damaged(tmp_path):
    write(tmp_path / "www/best model.pt", "abc")
    with serving(tmp_path / "www") as (host, asked):
        pinned = card(tmp_path, f"http://{host}/best model.pt", ABC)
        copy = pulled(pinned)[1].weights
        assert (pulled(pinned)[1].weights, len(asked)) == (copy, 1)
        write(copy, "damaged")
        assert pulled(pinned)[1].weights.read_text() == "abc"


def test_a_file_that_is_not_pinned_is_never_stale(tmp_path):
    with serving(tmp_path / "www") as (host, _):
        for content in ("abc", "later"):
            write(tmp_path / "www/latest.pt", content)
            assert (
                pulled(card(tmp_path, f"http://{host}/latest.pt"))[1].weights.read_text() == content
            )
        with refused(f"add `sha256: {hashlib.sha256(b'later').hexdigest()}`"):
            require_fixed_addresses(declare(str(tmp_path / "card.yaml")))
        with refused(f"pins the weights to {ABC[::-1]}", "latest.pt hashes to"):
            pulled(card(tmp_path, f"http://{host}/latest.pt", ABC[::-1]))


def test_a_fragment_is_no_part_of_the_files_name(tmp_path):
    write(tmp_path / "www/w.pt", "abc")
    with serving(tmp_path / "www") as (host, _):
        assert pulled(card(tmp_path, f"http://{host}/w.pt#v2"))[0].weights_sha256 == ABC


def test_any_file_system_of_fsspec_will_do(tmp_path):
    url = write(tmp_path / "w.pt", "abc").as_uri()
    assert pulled(card(tmp_path, url, ABC))[0].weights_sha256 == ABC


def test_credentials_are_used_and_appear_nowhere(tiny, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    (tmp_path / "www").mkdir()
    write_colour_onnx(tmp_path / "www/colour.onnx")
    with serving(tmp_path / "www", knows_the_secrets) as (host, _):
        text = f"source: onnx:http://ann:sesame@{host}/colour.onnx{QUERY}\n{PREPROCESS}"
        model = write(tmp_path / "card.yaml", f"{text}classes: [red, green, blue]")
        results = robustgate.evaluate(model, tiny / "photos", only="clean", out=tmp_path / "out")
    policy = write(tmp_path / "policy.yaml", "checks: [{metric: clean/top1, min: 100%}]")
    assert robustgate.gate(results, None, policy, out=tmp_path / "out").passed
    assert results.provenance.model.title == f"onnx:http://{host}/colour.onnx"
    declared = declare(str(model))
    stored = [path for name in ("out", "cache") for path in (tmp_path / name).rglob("*.*")]
    shown = [caplog.text, repr(declared), declared.model_dump_json(), *map(str, stored)]
    assert "sesame" not in "".join(shown)
    assert not [path for path in stored if b"sesame" in path.read_bytes()]
    edit(model, "sesame", "rotated")
    assert declare(str(model)).sha256 == declared.sha256


def test_a_failed_download_names_the_cause_but_not_the_secrets(tmp_path):
    def fails(url, cause):
        with refused(f"http://***@{host}/w.pt?***", cause) as caught:
            pulled(card(tmp_path, url))
        assert "sesame" not in "".join(traceback.format_exception(caught.value, limit=0))

    with serving(tmp_path, knows_the_secrets) as (host, _):
        fails(f"http://bob:sesame@{host}/w.pt{QUERY}", "HTTP 403")
        fails(f"http://ann:sesame@{host}/w.pt{QUERY}", "there are no weights at")
    fails(f"http://ann:sesame@{host}/w.pt{QUERY}", "Cannot connect")


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ann:p@ss@host:8443/w.pt?sig=a@b#c", "https://host:8443/w.pt"),
        ("s3://key:se/cr?et@bucket/w.pt", "s3://bucket/w.pt"),
        ("onnx:https://token@host/m.onnx", "onnx:https://host/m.onnx"),
        ("https://host:8443/repo@v1/w.pt", "https://host:8443/repo@v1/w.pt"),
        ("hf://timm/resnet18@main/w.pt", "hf://timm/resnet18@main/w.pt"),
        ("runs/what?/best#1.pt", "runs/what?/best#1.pt"),
    ],
)
def test_what_is_shown_of_a_url(url, shown):
    assert strip_credentials(url) == shown


def test_a_file_on_the_hub_needs_no_network_once_it_is_pinned(tmp_path, monkeypatch):
    sha256 = pulled("timm:resnet18.a1_in1k")[0].weights_sha256
    url = "hf://timm/resnet18.a1_in1k@main/model.safetensors"
    assert pulled(card(tmp_path, url))[0].weights_sha256 == sha256
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert pulled(card(tmp_path, url, sha256))[0].weights_sha256 == sha256
    with refused("Write hf://OWNER/REPOSITORY/FILE"):
        pulled(card(tmp_path, "hf://timm/resnet18.a1_in1k"))


@pytest.mark.parametrize("pointer", ["runs/best.pt.dvc", "runs.dvc"])
def test_a_missing_file_that_dvc_tracks_is_named_with_its_command(tmp_path, pointer):
    write(tmp_path / pointer, "outs: []")
    with refused(f"run dvc pull {tmp_path / pointer}"):
        declare(str(card(tmp_path, "runs/best.pt")))


def test_a_git_lfs_pointer_is_named_before_its_hash_is_doubted(tmp_path):
    write(tmp_path / "w.pt", "version https://git-lfs.github.com/spec/v1\n")
    with refused("Git LFS pointer", "git lfs pull"):
        pulled(card(tmp_path, "w.pt", ABC))


def test_local_files_are_listed_before_they_exist(tmp_path):
    card(tmp_path / "float", "best.pt")
    int8 = write(tmp_path / "int8.yaml", "{source: 'onnx:q.onnx', twin: float/card.yaml}")
    assert local_files(str(int8)) == [tmp_path / "q.onnx", tmp_path / "float/best.pt"]
    assert local_files(str(card(tmp_path, "hf://a/b/c.pt"))) == local_files("timm:resnet18") == []
