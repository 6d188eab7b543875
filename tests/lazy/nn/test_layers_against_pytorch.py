"""Each layer gives PyTorch's outputs and gradients, and trains to its weights and buffers."""

import numpy as np
import pytest

import lazy
from lazy import nn
from tests.oracles import normal
from tests.pytorch import assert_all_close, assert_trains_alike, torch, twins

LINE, IMAGE, VOLUME = normal(3, 6, 37), normal(3, 6, 13, 19), normal(2, 6, 5, 7, 9)
TIES = np.round(IMAGE)
TOKENS, MEMORY = normal(7, 3, 12), normal(5, 3, 12)
LATER, PADDING = np.triu(np.ones((7, 7), bool), 1), np.arange(7) > np.array([[3], [9], [5]])
BLOCK = {"dim_feedforward": 20, "dropout": 0.0}


def case(name, *settings, on, call=None, **options):
    label = " ".join([name, *map(str, settings), *(f"{k}={v}" for k, v in options.items())])
    inputs = on if isinstance(on, tuple) else (on,)
    return pytest.param(
        lambda nn: getattr(nn, name)(*settings, **options), inputs, call or {}, id=label
    )


KINKS = np.concatenate([normal(60) * 4, np.float32([0, 1, -1, 3, -3, 6, 30, -30, 90, -90])])[None]
PLAIN = "ReLU ReLU6 SELU GELU SiLU Mish GLU Sigmoid LogSigmoid Tanh Hardtanh Hardsigmoid Hardswish"
WINDOWS = [
    case("Conv1d", 6, 10, 5, 2, 3, on=LINE),
    case("Conv1d", 6, 4, 4, padding="same", dilation=3, padding_mode="circular", on=LINE[0]),
    case("Conv2d", 6, 17, 3, padding=1, on=IMAGE),
    case("Conv2d", 6, 9, (3, 2), (2, 3), (0, 2), (2, 1), groups=3, on=IMAGE),
    case("Conv2d", 6, 12, 3, 2, 1, groups=6, on=IMAGE),
    case("Conv2d", 6, 8, 1, 2, bias=False, on=IMAGE),
    case("Conv2d", 6, 4, 3, padding=(1, 2), padding_mode="reflect", on=IMAGE),
    case("Conv3d", 6, 4, (2, 3, 3), (1, 2, 1), 1, groups=2, padding_mode="replicate", on=VOLUME),
    case("ConvTranspose1d", 6, 5, 2, 3, on=LINE, call={"output_size": [111]}),
    case("ConvTranspose2d", 6, 4, (4, 3), 2, 1, (0, 1), 2, dilation=(1, 2), on=IMAGE),
    case("ConvTranspose3d", 6, 3, 2, 2, bias=False, on=VOLUME[0]),
    case("MaxPool1d", 3, 2, dilation=2, on=LINE[0]),
    case("MaxPool2d", 3, 2, 1, on=TIES),
    case("MaxPool2d", (2, 4), ceil_mode=True, return_indices=True, on=TIES),
    case("MaxPool3d", 2, 2, 1, ceil_mode=True, on=VOLUME),
    case("AvgPool1d", 4, on=LINE),
    case("AvgPool2d", 4, 3, 1, ceil_mode=True, on=IMAGE),
    case("AvgPool2d", 3, 2, 1, count_include_pad=False, on=IMAGE),
    case("AvgPool3d", 2, divisor_override=3, on=VOLUME),
    case("AdaptiveAvgPool1d", 50, on=LINE),
    case("AdaptiveAvgPool2d", (None, 4), on=IMAGE),
    case("AdaptiveAvgPool3d", 1, on=VOLUME),
    case("AdaptiveMaxPool1d", 1, on=LINE),
    case("AdaptiveMaxPool2d", (5, 4), on=TIES),
    case("AdaptiveMaxPool3d", 3, on=VOLUME),
    case("Upsample", scale_factor=2, on=IMAGE),
    case("Upsample", (9, 30), on=IMAGE),
    case("Upsample", scale_factor=1.7, mode="nearest-exact", on=LINE),
    case("Upsample", 50, mode="linear", align_corners=True, on=LINE),
    case("Upsample", scale_factor=(1.5, 0.7), mode="bilinear", on=IMAGE),
    case("Upsample", scale_factor=(1.05, 2), mode="bilinear", on=IMAGE),
    case("Upsample", (20, 11), mode="bicubic", on=IMAGE),
    case("Upsample", scale_factor=2, mode="trilinear", on=VOLUME),
    case("Upsample", 5, mode="area", on=IMAGE),
]
NORMS = [
    case("BatchNorm1d", 37, momentum=None, on=LINE[0]),
    case("BatchNorm2d", 6, on=IMAGE * 3 + 5),
    case("BatchNorm3d", 6, track_running_stats=False, on=VOLUME),
    case("InstanceNorm1d", 6, on=LINE[0]),
    case("InstanceNorm2d", 6, affine=True, track_running_stats=True, on=IMAGE),
    case("InstanceNorm3d", 6, on=VOLUME),
    case("GroupNorm", 2, 6, on=IMAGE),
    case("LayerNorm", (13, 19), on=IMAGE),
    case("RMSNorm", 37, on=LINE),
]
SEQUENCES = [
    case("MultiheadAttention", 12, 3, on=(TOKENS,) * 3, call={"key_padding_mask": PADDING}),
    case("MultiheadAttention", 12, 2, kdim=37, vdim=19, on=(TOKENS[:, 0], LINE[0], IMAGE[0, :, 0])),
    case("TransformerEncoderLayer", 12, 3, **BLOCK, on=TOKENS, call={"src_mask": LATER}),
    case("TransformerDecoderLayer", 12, 3, 20, 0.0, "gelu", norm_first=True, on=(TOKENS, MEMORY)),
    case("Transformer", 12, 2, 2, 1, **BLOCK, batch_first=True, on=(TOKENS, TOKENS[:, :2])),
    case("RNN", 12, 9, 2, "relu", on=MEMORY),
    case("RNN", 12, 9, bias=False, on=(MEMORY[:, 0], normal(1, 9))),
    case("LSTM", 12, 9, 2, batch_first=True, bidirectional=True, on=MEMORY),
    case("LSTM", 12, 9, proj_size=4, on=(MEMORY, (normal(1, 3, 4), normal(1, 3, 9)))),
    case("GRU", 12, 9, bidirectional=True, on=(MEMORY, normal(2, 3, 9))),
    case("RNNCell", 12, 9, on=TOKENS[0]),
    case("LSTMCell", 12, 9, on=(TOKENS[0], (normal(3, 9), normal(3, 9, seed=1)))),
    case("GRUCell", 12, 9, on=(TOKENS[0, 0], normal(9))),
]
OTHERS = [
    *(case(name, on=KINKS) for name in PLAIN.split()),
    *(case(name, 0.3, on=KINKS) for name in ("LeakyReLU", "ELU", "Softplus")),
    *(case(name, 1, on=IMAGE) for name in ("Softmax", "LogSoftmax", "Flatten", "Identity")),
    case("GELU", "tanh", on=KINKS),
    case("Softsign", on=KINKS),
    case("PReLU", 6, on=IMAGE),
    case("Linear", 37, 20, on=LINE),
    case("Embedding", 9, 20, -2, on=np.arange(30).reshape(5, 6) % 9),
    case("Unflatten", 1, (2, -1), on=LINE),
]


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@pytest.mark.parametrize(("make", "inputs", "options"), [*WINDOWS, *NORMS, *SEQUENCES, *OTHERS])
def test_layer(make, inputs, options, cpu):
    assert_trains_alike(*twins(make), *inputs, **options)


def test_a_convolutional_network_trains_alike_on_every_device(device):
    def network(nn):
        stem = nn.Conv2d(3, 20, 3, padding=1, bias=False), nn.BatchNorm2d(20), nn.ReLU(inplace=True)
        return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), nn.Conv2d(20, 9, 3, 2), nn.Flatten())

    assert_trains_alike(*twins(network), normal(5, 3, 31, 29), steps=2)


def test_batch_norm_has_the_right_second_derivative(cpu):
    results = []
    for library in (lazy, torch):
        func = lazy if library is lazy else torch.func

        def loss(x, library=library):
            return library.sin(library.nn.functional.batch_norm(x, None, None, training=True)).sum()

        slope = func.grad(loss)
        results.append(func.grad(lambda x, f=slope: (f(x) ** 2).sum())(library.asarray(LINE)))
    assert_all_close(*results, 1e-4)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode, cpu):
    ours, theirs = (
        lambda x, F=each.functional: F.pad(x, (2, 1, -1, 3), mode) for each in (nn, torch.nn)
    )
    assert_trains_alike(ours, theirs, IMAGE)


def test_lora_trains_only_its_two_matrices(cpu):
    class Reference(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + 1.5 * x @ self.lora_A.T @ self.lora_B.T

    ours, theirs = nn.LoRALinear(nn.Linear(37, 20), 4, 6), Reference(37, 20).requires_grad_(False)
    theirs.lora_A = torch.nn.Parameter(torch.tensor(normal(4, 37)))
    theirs.lora_B = torch.nn.Parameter(torch.tensor(normal(20, 4)))
    ours.load_state_dict(theirs.state_dict())
    assert_trains_alike(ours, theirs, LINE)
    assert_all_close(ours.merged()(LINE), theirs(torch.tensor(LINE)))
