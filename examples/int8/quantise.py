"""Quantise ResNet-18 to int8 with ONNX Runtime, as a team might before it ships.

Nothing here is robustgate's: it judges the file, however that was made.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import timm
import torch
from onnxruntime import quantization
from PIL import Image

PARENT = "resnet18.a1_in1k"
TARGET = Path(__file__).with_name("resnet18-int8.onnx")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, inputs: torch.Tensor) -> None:
        self._batches = iter(inputs.split(1))

    def get_next(self) -> dict | None:
        batch = next(self._batches, None)
        return None if batch is None else {"images": batch.numpy()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", type=Path, help="to calibrate on; never gate on these")
    parser.add_argument("--out", type=Path, default=TARGET, help="the file to write")
    options = parser.parse_args()
    photos = options.photos

    parent = timm.create_model(PARENT, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(parent))
    inputs = torch.stack([prepare(Image.open(path).convert("RGB")) for path in photos])

    with TemporaryDirectory() as scratch:
        exported = Path(scratch, "float.onnx")
        torch.onnx.export(
            parent,
            (torch.zeros(2, *inputs.shape[1:]),),
            exported,
            input_names=["images"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=18,
            external_data=False,
            verbose=False,
        )
        quantization.quant_pre_process(exported, exported, skip_symbolic_shape=True)
        quantization.quantize_static(
            exported,
            options.out,
            Calibration(inputs),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            # Seven-bit weights. With eight, the sums saturate on x86 processors that lack VNNI.
            reduce_range=True,
        )
    print(f"Wrote {options.out}, calibrated on {len(photos)} photos")


if __name__ == "__main__":
    main()
