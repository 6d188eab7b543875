"""The examples' pretrained models give PyTorch's logits. These download 400 MB, once."""

import numpy as np
import pytest

import lazy
from tests.optional import missing, required
from tests.oracles import normal
from tests.pytorch import torch

torch_models = required("benchmarks.torch_models")
classify_image, finetune_gpt2 = map(required, ("examples.classify_image", "examples.finetune_gpt2"))
load_file = required("safetensors.torch").load_file


def fetched(fetch, *names):
    try:
        return fetch(*names)
    except OSError as error:
        missing(f"cannot download {names[0]}: {error}")


def test_distilgpt2(cpu):
    folder = fetched(finetune_gpt2.folder_of, finetune_gpt2.MODEL)
    text = "One, two, three, four, five, six, seven, eight, nine, ten, eleven, twelve,"
    tokenizer = finetune_gpt2.tokenizer_in(folder)
    ids = list(tokenizer.encode(text).ids)
    tokens, file = np.array([ids, ids[::-1]]), load_file(folder / "model.safetensors")
    weights = {key.removeprefix("transformer."): value for key, value in file.items()}
    expected = torch_models.gpt2_logits(
        weights, finetune_gpt2.read(folder)[0], torch.tensor(tokens)
    )
    with lazy.no_grad():
        logits = finetune_gpt2.pretrained(folder)(tokens).numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
    assert tokenizer.decode([int(logits[0, 9].argmax())]) == " six"


@pytest.mark.parametrize("training", [False, True])
def test_resnet18(training, cpu):
    path = fetched(classify_image.file_of, classify_image.MODEL, "model.safetensors")
    picture = classify_image.resources.files("sklearn.datasets.images") / "china.jpg"
    photo = classify_image.prepared(picture, classify_image.config_of(classify_image.MODEL))
    images, theirs = np.stack([photo, normal(3, 224, 224)]), torch_models.resnet18()
    theirs.load_state_dict(load_file(path))
    with lazy.no_grad(), torch.no_grad():
        logits = classify_image.pretrained(classify_image.MODEL).train(training)(images)
        expected = theirs.train(training)(torch.tensor(images))
    np.testing.assert_allclose(logits.numpy(), expected, rtol=0, atol=1e-3)
