"""`supernet sample` and `supernet cut`."""

import csv
import json
import shutil
import weakref
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch import nn

import robustgate
from robustgate.data.decoding import decode_pillow
from robustgate.families import corruption
from robustgate.models import model as model_module
from robustgate.models import network as network_module
from robustgate.models.preprocess import clean_input, to_batch
from robustgate.project import supernets
from robustgate.spec.run_config import RunConfig
from robustgate.training.supernets import sampling
from robustgate.training.supernets.cutting import Supernet
from robustgate.training.supernets.sharing import run_inside
from tests.project.support import run
from tests.support import edit, refused, write, write_photos
from tests.training.support import SUPERNET, fresh_photos, trained, write_recipe

SUITE = """
canvas: 16
corruption: {names: [gaussian_noise, contrast], severities: [3, 5], per_image: 2}
system: {resizers: [opencv-nearest]}
attack: {names: [fgsm], budgets: {large: {linf: 8/255}}}
"""
METRICS = ["clean/top1", "corruption/top1", "system/top1", "attack/worst/large/top1"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("supernet")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for seed, (name, photos) in enumerate({"train": 32, "test": 8, "other": 6}.items()):
            write_photos(folder / name, photos, seed)
        write(folder / "suite.yaml", SUITE)
        trained("supernet", **SUPERNET, held_out=["test", "other"], epochs=5)
    return folder


@pytest.fixture(autouse=True)
def workshop(project, tmp_path, monkeypatch):
    """A copy in another place, with an empty cache."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "moved"))
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(tmp_path / "cache"))


def sample(count=3, images=None, data=(), suite="suite.yaml", out="sample"):
    opened, config = supernets.open_run(Path("runs/supernet")), RunConfig(images=images)
    keys = {"count": count, "suite": suite, "data": data, "batch_norm_images": 4096}
    return supernets.sample(opened, Path(out), config, **keys)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def loaded(images=96):
    opened = supernets.open_run(Path("runs/supernet"))
    return opened, Supernet(opened.folder, opened.training_photos(), images, "cpu")


def test_a_network_that_is_cut_out_gives_the_logits_that_it_does_inside():
    opened, supernet = loaded()
    for architecture in opened.space.draw(5, seed=0):
        images = torch.randn(8, 3, architecture.size, architecture.size)
        body, inside = supernet.cut(architecture).body, loaded(2)[1].body
        # First on the batch's own statistics, and then with the new ones put into the supernet.
        for training in (True, False):
            expected = run_inside(inside.train(training), architecture, 3, images)
            assert torch.allclose(body.train(training)(images), expected, atol=1e-5)
            for name, statistic in body.named_buffers():
                if statistic.ndim:
                    inside.get_buffer(name)[: len(statistic)] = statistic


def test_batch_norms_are_estimated_on_the_first_training_photos():
    opened, supernet = loaded(images=40)
    architecture, photos = opened.space.pick(min), opened.training_photos()
    before = {name: tensor.clone() for name, tensor in supernet.body.state_dict().items()}
    network, preprocess = supernet.cut(architecture), supernet.preprocess(architecture.size)
    decoded = [decode_pillow(photos.read(photo)) for photo in photos.manifest.photos[:40]]
    images = torch.from_numpy(to_batch([clean_input(pixels, preprocess) for pixels in decoded]))
    convolution, norm = network.body.stem[0]
    features = convolution((images - network.mean) / network.std)
    assert isinstance(norm, nn.BatchNorm2d)
    assert torch.allclose(norm.running_mean, features.mean(dim=(0, 2, 3)), atol=1e-5)
    assert torch.allclose(norm.running_var, features.var(dim=(0, 2, 3)), atol=1e-5)
    assert all(torch.equal(own, before[name]) for name, own in supernet.body.state_dict().items())
    images, labels = fresh_photos()
    assert (supernet.cut(opened.space.pick(max))(images).argmax(1) == labels).float().mean() > 0.8


def test_from_a_sample_to_a_card_that_is_gated_like_any_other(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(model_module, "_export")
        words = ["--count", 12, "--out", "sample", "--suite", "suite.yaml"]
        result = run("supernet", "sample", "runs/supernet", *words)
    assert result.exit_code == 0, result.output
    assert "12 of the 512 networks in a ResNet supernet" in result.stdout
    networks = rows("sample/networks.csv")
    assert len({tuple(row.values())[2:7] for row in networks}) == 12
    assert {row["metric"] for row in rows("sample/effects.csv")} == set(METRICS)

    chosen = rows("sample/fronts.csv")[-1]
    number, listed = chosen["network"], networks[int(chosen["network"]) - 1]
    assert run("supernet", "cut", "sample", number, "--out", "registry/best").exit_code == 0
    first, again = (
        robustgate.evaluate("registry/best/card.yaml", data, suite="suite.yaml")
        for data in ("test", "other")
    )
    assert [first.metrics[m] for m in METRICS] == pytest.approx(
        [float(listed[m]) for m in METRICS], abs=1e-6
    )
    assert again.metrics[chosen["metric"]] == pytest.approx(float(chosen["again"]), abs=1e-6)
    assert first.provenance.model.about.flops == int(listed["flops"])
    in_torch = robustgate.evaluate(
        "registry/best/card.yaml", "test", suite="suite.yaml", runtime="torch"
    )
    assert in_torch.predictions["prediction"] == first.predictions["prediction"]
    policy = write(Path("policy.yaml"), "checks: [{metric: clean/top1, min: 0.4}]")
    assert robustgate.gate(first, None, policy).passed
    trained("alone", model="registry/best/card.yaml", pretrained=False, epochs=1)

    with refused("registry/best/card.yaml", "would be lost"):
        supernets.cut(Path("sample"), 1, Path("registry/best"), device="cpu")
    with refused("no network 13", "1 to 12"):
        supernets.cut(Path("sample"), 13, Path("registry/new"), device="cpu")
    edit(Path("sample/sample.json"), r'"weights_sha256": "\w', '"weights_sha256": "x')
    with refused("has been trained again"):
        supernets.cut(Path("sample"), 1, Path("registry/new"), device="cpu")


def test_each_noise_is_made_once_though_few_networks_are_held_at_a_time(monkeypatch):
    together, made, corrupt = sample(5, images=6), Counter(), corruption.corrupt_canvas
    monkeypatch.setattr(
        corruption,
        "corrupt_canvas",
        lambda scene, *rest: made.update([(scene.sha256, *rest)]) or corrupt(scene, *rest),
    )
    sizes, measure = [], sampling.Evaluator.measure
    monkeypatch.setattr(
        sampling.Evaluator,
        "measure",
        lambda self, cells, **keys: sizes.append(len(cells)) or measure(self, cells, **keys),
    )
    monkeypatch.setattr(sampling, "_MOST_ROWS", 2 * 6 * 5)
    monkeypatch.setenv("ROBUSTGATE_CACHE", str(Path("another cache").absolute()))
    assert sample(5, images=6) == together
    assert sizes == [2, 2, 1] * 2
    assert list(made.values()) == [1] * (2 * 6 * 2)
    assert not list(Path("another cache/data").iterdir())


def test_a_network_is_let_go_once_it_has_been_measured(monkeypatch):
    alive, most, place = weakref.WeakSet(), [], network_module.place_network

    def watched(*given):
        alive.add(placed := place(*given))
        most.append(len(alive))
        return placed

    monkeypatch.setattr(network_module, "place_network", watched)
    monkeypatch.setattr(sampling, "_MOST_WEIGHT_BYTES", 1)
    sample(2, images=3)
    assert most == [1] * 4


def test_a_stopped_sample_resumes_and_a_larger_one_reuses_it(monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_ROWS", 1)
    cuts, cut = [], Supernet.cut

    def counted(self, architecture):
        cuts.append(architecture)
        if len(cuts) == 3:
            raise KeyboardInterrupt
        return cut(self, architecture)

    monkeypatch.setattr(Supernet, "cut", counted)
    with pytest.raises(KeyboardInterrupt):
        sample(3, images=6)
    assert not Path("sample").exists()
    three = sample(3, images=6)
    assert len(cuts) == 3 + 1 + 3  # the one that was stopped, and all on the other photos
    assert sample(4, images=6).networks[:3] == three.networks
    assert len(cuts) == 7 + 2


def test_one_source_is_split_in_two_and_a_group_stays_together():
    paths = sorted(path.as_posix() for path in Path("test").glob("*/*.jpg"))
    lines = [f"{path},{path.split('/')[1]},{at // 2}" for at, path in enumerate(paths)]
    write(Path("labels.csv"), "\n".join(["path,label,group", *lines]))
    opened = supernets.open_run(Path("runs/supernet"))
    halves = supernets._two_sets(opened, ["labels.csv"], (), RunConfig())
    first, second = ({paths.index(p.path) // 2 for p in own.manifest.photos} for own in halves)
    assert first | second == set(range(12))
    assert first
    assert second
    assert not first & second
    findings = sample(1, data=["test"])
    assert "on 12 photos from test" in findings.setting
    assert "on 12 other photos from test" in findings.setting


@pytest.mark.slow
def test_sequences_and_custom_noises_are_measured_too():
    write(Path("noises.py"), "def dark(photo, severity, rng):\n    return photo // 8\n")
    text = "canvas: 16\nperturbation: {names: [gaussian_noise], images: 2}\n"
    write(Path("own.yaml"), text + "custom: {dark: {function: 'python:noises:dark'}}")
    findings = sample(2, images=6, suite="own.yaml")
    assert findings.photos == {"clean/top1": 6, "perturbation/flip_rate": 2, "custom/top1": 6}


def test_photos_that_the_supernet_or_the_ranking_has_seen_are_refused():
    with refused("The evaluation on train uses 96 photos of train"):
        sample(data=["test", "train"])
    with refused("The evaluation on test uses 24 photos of test"):
        sample(data=["test", "test"])
    write(Path("shifted.yaml"), "dataset: {sources: {night: other}}")
    with refused("dataset/night", "measured again on other photos"):
        sample(suite="shifted.yaml")


def test_a_count_larger_than_the_space_is_a_clear_error():
    result = run("supernet", "sample", "runs/supernet", "--count", 1200, "--out", "sample")
    assert result.exit_code == 2
    assert "The count is 1,200, but the supernet holds only 512 different networks" in result.output


def test_a_damaged_or_unfinished_run_is_refused():
    weights, record = (Path("runs/supernet", n) for n in ("weights.safetensors", "training.json"))
    write(weights, weights.read_bytes()[:-4] + b"oops")
    with refused("runs/supernet is missing or has changed", "Restore it"):
        sample()
    write(record, json.dumps(json.loads(record.read_text()) | {"weights_sha256": None}))
    with refused("Finish it with the same robustgate supernet train command"):
        sample()
    write(record, record.read_text()[:100])
    with refused("training.json is not valid JSON"):
        sample()


def test_a_recipe_or_photos_that_do_not_match_the_run_are_refused():
    write_recipe("supernet", **SUPERNET, epochs=9, mixup=True)
    with refused("supernet.yaml does not match the run", "epochs, mixup"):
        sample()
    moved = write_recipe("moved", **SUPERNET, epochs=5)
    Path("supernet.yaml").unlink()
    with refused("supernet.yaml. Give --recipe"):
        sample()
    opened = supernets.open_run(Path("runs/supernet"), moved)
    shutil.copy("test/red/0.jpg", "train/red/new.jpg")
    with refused("The photos in train are not those that runs/supernet was trained on"):
        opened.training_photos()


def test_the_commands_refuse_an_ordinary_model(repository):
    result = run("supernet", "train", write_recipe("plain"))
    assert result.exit_code == 2
    assert "plain.yaml trains one model" in result.output
    with refused("holds one model"):
        supernets.open_run(repository / "tests/fixtures/format-1")


def test_files_of_the_users_are_never_replaced():
    write(Path("sample/networks.csv"), "mine")
    with refused("sample/networks.csv would be lost"):
        sample()
    assert [path.read_text() for path in Path("sample").iterdir()] == ["mine"]


def test_a_file_in_place_of_the_folder_is_refused_before_measuring(passes):
    with refused("suite.yaml is a file"):
        sample(out="suite.yaml")
    assert not passes


def test_a_run_whose_card_was_edited_is_refused():
    edit(Path("runs/supernet/card.yaml"), "- red", "- crimson")
    with refused("runs/supernet is missing or has changed"):
        sample()


def test_a_recipe_that_is_a_link_names_its_photos_from_the_links_folder():
    Path("configs").mkdir()
    Path("supernet.yaml").rename("configs/supernet.yaml")
    Path("supernet.yaml").symlink_to("configs/supernet.yaml")
    sample(count=1)
    assert supernets.cut(Path("sample"), 1, Path("cut"), device="cpu").is_file()


def test_a_study_cannot_search_beside_a_supernet():
    search = {"samples": 3, "space": {"resolution": [16, 24, 32]}}
    study = {"recipe": "supernet.yaml", "evaluate": {"data": "test"}, "search": search}
    done = run("study", write(Path("study.yaml"), json.dumps(study)), "--no-mlflow")
    assert (done.exit_code, "its recipe has a supernet" in done.stderr) == (2, True), done.output
