import pytest
import timm
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import robustgate
from tests.project.support import write_model
from tests.support import refused, write_photos


@pytest.fixture
def evaluate(tmp_path):
    write_photos(tmp_path / "photos", per_class=4)
    card = write_model(tmp_path, "model", blue=-0.1)
    return lambda data: robustgate.evaluate(card, data, only="clean", device="cpu")


def answers(results):
    rows = results.to_dataframe()[["label_name", "prediction_name", "confidence"]]
    return sorted(rows.itertuples(index=False))


@pytest.mark.parametrize("transform", [None, transforms.ToTensor(), transforms.PILToTensor()])
def test_a_data_set_gives_the_answers_of_its_files(evaluate, tmp_path, transform):
    """Its classes are in another order than the model's."""
    data_set = Subset(ImageFolder(tmp_path / "photos", transform), range(12))
    assert answers(evaluate(data_set)) == answers(evaluate(tmp_path / "photos"))


def test_what_is_no_photo_or_no_label_is_refused(evaluate):
    images, labels = torch.rand(4, 3, 32, 32), torch.arange(4) % 3
    assert evaluate(TensorDataset(images, labels)).provenance.data.images == 4
    with refused("Item 0", "has pixels from -", "Leave out Normalize"):
        evaluate(TensorDataset(images - 0.5, labels))
    with refused("Item 0", "label"):
        evaluate(TensorDataset(images, torch.eye(4)))
    with refused("give its dataset"):
        evaluate(DataLoader(TensorDataset(images, labels)))


def test_images_that_were_cropped_already_are_not_cropped_again(tmp_path):
    photos = ImageFolder(write_photos(tmp_path, per_class=1), transforms.CenterCrop(32))
    module = timm.create_model("test_resnet", num_classes=3)
    with refused("cropped again", "transform"):
        robustgate.evaluate(module, photos, preprocess={"size": 32})


@pytest.mark.slow
def test_a_module_takes_its_classes_from_the_data_set(tmp_path):
    class BlueGreenRed(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3))

    photos = ImageFolder(write_photos(tmp_path, per_class=3))
    preprocess = {"size": 32, "crop": 1, "resizer": "opencv-area", "channels": "bgr"}
    results = robustgate.evaluate(BlueGreenRed(), photos, preprocess=preprocess, only="clean")
    assert results.metrics["clean/top1"] == 1
