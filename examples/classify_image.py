"""Names what is in pictures, with a ResNet-18 that was trained on ImageNet."""

from __future__ import annotations

import argparse
import json
from importlib import resources
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import lazy
from lazy import nn
from lazy.nn import functional as F

MODEL = "timm/resnet18.a1_in1k"
LABELS = "microsoft/resnet-50"  # Its config.json names ImageNet's classes, and timm's does not.


class Block(nn.Module):
    def __init__(self, taken: int, made: int, stride: int) -> None:
        self.conv1 = nn.Conv2d(taken, made, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(made)
        self.conv2 = nn.Conv2d(made, made, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(made)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(taken, made, 1, stride, bias=False), nn.BatchNorm2d(made)]
            )

    def forward(self, x: lazy.Tensor) -> lazy.Tensor:
        change = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x)))))
        return F.relu(self.downsample(x) + change)


def stage(taken: int, made: int, stride: int) -> nn.Sequential:
    return nn.Sequential(Block(taken, made, stride), Block(made, made, 1))


class ResNet18(nn.Module):
    """The names of its weights are those that timm and torchvision use."""

    def __init__(self, classes: int = 1000) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2 = stage(64, 64, 1), stage(64, 128, 2)
        self.layer3, self.layer4 = stage(128, 256, 2), stage(256, 512, 2)
        self.fc = nn.Linear(512, classes)

    def forward(self, images: lazy.Tensor) -> lazy.Tensor:
        """The logits of (batch, 3, height, width)."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def file_of(model: str, name: str) -> Path:
    """From a folder, or else from the model of that name on Hugging Face."""
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def config_of(model: str) -> dict:
    text = file_of(model, "config.json").read_bytes()
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the config.json of {model} is damaged: {error}") from None


def pretrained(model: str) -> ResNet18:
    network = ResNet18(config_of(model)["num_classes"])
    network.load_state_dict(lazy.load(file_of(model, "model.safetensors")))
    return network.eval()


def prepared(path: Path, config: dict) -> np.ndarray:
    """The middle of a picture, scaled and normalised as the model's training pictures were."""
    settings = config["pretrained_cfg"]
    side = settings["input_size"][-1]
    margin = round(side * (1 / settings["crop_pct"] - 1) / 2)
    with Image.open(path) as picture:
        upright = ImageOps.exif_transpose(picture).convert("RGB")
    square = ImageOps.crop(ImageOps.fit(upright, (side + 2 * margin,) * 2), margin)
    pixels = (np.asarray(square) / 255 - settings["mean"]) / settings["std"]
    return pixels.transpose(2, 0, 1).astype(np.float32)


def run(options: argparse.Namespace) -> None:
    network, config = pretrained(options.model), config_of(options.model)
    names = config_of(options.labels)["id2label"] if options.labels else {}
    for path in options.pictures or [resources.files("sklearn.datasets.images") / "flower.jpg"]:
        with lazy.no_grad():
            chances = F.softmax(network(lazy.asarray(prepared(path, config)[None]))[0]).numpy()
        print(path)
        for number in np.argsort(-chances)[:5]:
            print(f"  {chances[number]:6.1%}  {names.get(str(number), f'class {number}')}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("pictures", nargs="*", type=Path, help="else scikit-learn's flower")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--labels", default=LABELS, help="the same, for id2label; '' for numbers")
    try:
        run(parser.parse_args())
    except KeyError as error:
        raise SystemExit(f"error: config.json has no {error}") from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
