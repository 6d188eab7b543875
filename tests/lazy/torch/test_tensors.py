import copy
import ctypes
import io
import logging
import pickle
import random as choices
import subprocess
import sys

import numpy as np
import pytest

import lazy
from tests.moved import assert_agree, assert_same, random, torch
from tests.processes import ROOT

F = torch.nn.functional
to_lazy, to_torch = lazy.torch.to_lazy, lazy.torch.to_torch


def test_importing_lazy_does_not_import_pytorch():

    code = "import sys; from lazy import *; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def some_view(x, rng):
    for _ in range(rng.randrange(4)):
        if not x.dim() or not x.numel():
            break
        axis, other = rng.randrange(x.dim()), rng.randrange(x.dim())
        start = rng.randrange(x.shape[axis])
        match rng.randrange(7):
            case 0:
                x = x.transpose(axis, other)
            case 1:
                x = x.select(axis, start)
            case 2:
                x = x[(slice(None),) * axis + (slice(start, None, rng.randint(1, 3)),)]
            case 3:
                x = x.reshape(-1)  # Sometimes a copy, as strides decide.
            case 4:
                x = x.diagonal(0, axis, other) if axis != other else x.unsqueeze(axis)
            case 5:
                x = x.unfold(axis, 1 + start // 2, 1 + start)
            case 6:
                x = x.chunk(2, axis)[-1]
    return x


@pytest.mark.parametrize("seed", range(12))
def test_random_views_and_writes_follow_pytorch(seed, host_device):
    def program(base):
        rng, tensors = choices.Random(seed), [base, base.permute(2, 0, 1) * 2]
        for turn in range(8):
            tensors.append(view := some_view(rng.choice(tensors), rng))
            match rng.randrange(4):
                case 0:
                    view.mul_(2)
                case 1:
                    view.copy_(torch.arange(view.numel()).view(view.shape) + turn)
                case 2:
                    torch.add(view.flip(()), 1, out=view)
                case 3:
                    tensors.append(view.clone())
        return tensors

    assert_agree(program, random(4, 6, 5), check_stride=True)


def test_overlapping_views_are_read_and_refuse_writes_as_in_pytorch():
    assert_agree(
        lambda x: (x.unfold(1, 3, 1) + 0, x.as_strided((3, 3), (2, 1), 1) + 0), random(2, 6)
    )
    with pytest.raises(RuntimeError, match="more than one element"):
        to_lazy(random(3)).expand(2, 3).add_(1)


def test_pending_work_never_sees_a_later_write():
    x, plain = to_lazy(torch.ones(3)), torch.ones(3)
    before = x + plain
    x.add_(1)
    plain.numpy()[:] = 5  # No version counter sees this.
    assert (before.tolist(), (x + plain).tolist()) == ([2] * 3, [7] * 3)


def test_a_plain_tensor_takes_writes_from_lazy_ones():
    plain, x = torch.zeros(2, 3), to_lazy(torch.ones(3))
    row = plain[1]
    row += x * 2
    torch.mul(x, 3, out=plain[0])
    assert plain.tolist() == [[3] * 3, [2] * 3]


def test_ops_that_change_a_layout_or_a_storage():
    def program(x, y):
        view = x[0]
        x.t_().unsqueeze_(0)
        other = y.clone()
        other.data = x.data
        other.add_(1)
        grown = y.clone().resize_(8)
        grown[5:] = 1
        return x, view, other, grown, torch.add(y, 1, out=y.new_empty(0)), y.clone().set_(view)

    assert_agree(program, random(2, 3), random(5))


def test_views_of_another_dtype():
    def program(x):
        x.view(torch.int32)[0] += 1 << 23
        z = torch.view_as_complex(x)
        z.mul_(1j)
        z.conj()[1] = 2 + 3j
        return x.view(torch.int16) + 0, torch.view_as_real(z * z.conj()), z.imag * 2

    assert_agree(program, random(3, 2))


DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float32]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_dtypes_are_promoted_as_in_pytorch(dtype):
    def program(x, *others):
        operands = [*others, *(each[0] for each in others), True, 3, 2.5]
        ops = (torch.add, torch.mul, torch.true_divide, torch.eq, torch.lt)
        return [op(x, y) for op in ops for y in operands], x.sum(), x.cumsum(0), x.exp()

    values = torch.tensor([1, 2.5, 3])
    assert_agree(program, values.to(dtype), *map(values.to, [*DTYPES, torch.float64]))


def test_calls_that_differ_only_slightly_are_each_built_as_their_own():
    def program(x, y, flags):
        found = [1 / (x * zero) for zero in (0.0, -0.0)] + [flags + one for one in (True, 1, 1.0)]
        found += [x[0] + 1, x[1] + 1, x[:, 0] + 1, x - x, x - y, x - x.T, x - random(3, 3)]
        found += [torch.cat([x, y]), torch.cat([x, y], 1), x.clamp(min=0), x.clamp(max=0)]
        return found, x.add_(y).clone(), y.add_(x).clone(), x[0].add_(y[0])

    assert_agree(program, random(3, 3), random(3, 3).cos(), random(3) > 0)


def test_comparisons_follow_a_change_of_the_default_dtype():
    def program(x):
        narrow = x == 2.0**24
        torch.set_default_dtype(torch.float64)
        try:
            return narrow, x == 2.0**24
        finally:
            torch.set_default_dtype(torch.float32)

    assert_agree(program, torch.arange(3) + 2**24)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: x @ x, RuntimeError),
        (lambda x: x @ x.T.double(), RuntimeError),
        (lambda x: x.long().add_(0.5), RuntimeError),
        (lambda x: x[0].add_(x), RuntimeError),
        (lambda x: x.T.view(-1), RuntimeError),
        (lambda x: x[torch.tensor([2])], IndexError),
        (lambda x: F.embedding(torch.tensor([-1]), x), IndexError),
        (lambda x: x.long() // 0, RuntimeError),
    ],
)
def test_a_mistake_raises_pytorchs_error_on_its_line(mistake, error):
    for x in (random(2, 3), to_lazy(random(2, 3))):
        with pytest.raises(error):
            mistake(x)
        assert_same(x, random(2, 3))


IDS = torch.tensor([[0, 2, 2], [1, 0, 3]])
OPS = {
    "conv": lambda x, w: F.conv2d(x, w[:, :2, :3, :2], w[:, 0, 0, 0], 2, 1, groups=2),
    "transposed conv": lambda x, w: F.conv_transpose2d(x, w.transpose(0, 1), None, 2, 1, 1),
    "pools": lambda x, w: (
        F.max_pool2d(x, 3, 2, 1) + F.adaptive_avg_pool2d(F.avg_pool2d(w, 2, 1), 3)
    ),
    "norms": lambda x, w: F.group_norm(F.layer_norm(x, [6], w[0, 0, 0]), 2, w[0, :, 0, 0]),
    "rms": lambda x, w: F.rms_norm(F.gelu(x) * F.silu(w), [6], w[0, 0, 0]),
    "causal": lambda x, w: F.scaled_dot_product_attention(
        x, w[:, :2], w[:, 2:], is_causal=True, enable_gqa=True
    ),
    "masked": lambda x, w: F.scaled_dot_product_attention(x, w, w, torch.ones(6, 6).tril(-1) > 0),
    "losses": lambda x, w: (
        F.cross_entropy(x[:, :, 0, :3], IDS, ignore_index=2, label_smoothing=0.1) + F.mse_loss(x, w)
    ),
    "weighted": lambda x, w: F.cross_entropy(x[0, 0] * w[0, 0], IDS.view(6), torch.arange(6.0)),
    "lookups": lambda x, w: (
        F.embedding(IDS, x[0, 0], 2) + w[0, 0][IDS] + w[0, 0, :2].gather(1, IDS)[..., None]
    ),
    "shared indices": lambda x, w: (
        x.gather(3, IDS[:, None, None].expand(2, 4, 5, 3)).sum()
        + x.scatter_add(1, IDS.view(1, 6, 1, 1)[:, :4].expand(2, 4, 6, 6), w).sin()
    ),
    "scatters": lambda x, w: (
        x[0, 0].scatter_reduce(1, IDS, w[0, 0, :2, :3], "amax").index_add(0, IDS[0], w[1, 1, :3])
    ),
    "orders": lambda x, w: x.topk(2, 1).values * w.sort(1).values[:, :2] + x.max(1, True).values,
    "resampling to the same length": lambda x, w: F.interpolate(
        x * w, scale_factor=(1.05, 2), mode="bilinear"
    ),
    "resampling": lambda x, w: F.interpolate(
        F.pad(x * w, [1] * 4, "reflect"), scale_factor=2, mode="bilinear"
    ),
    "resizing": lambda x, w: (
        F.interpolate(x, (4, 11), mode="bicubic", align_corners=True)
        + F.interpolate(F.pad(w, [2, 1, 0, 3], "replicate"), (4, 11))
    ),
    "selections": lambda x, w: F.adaptive_max_pool2d(F.softshrink(x.masked_scatter(w > 0, w)), 4),
    "bags": lambda x, w: sum(
        F.embedding_bag(
            IDS.view(6), x[0, 0] * w[0, 0], torch.tensor([0, 2, 2]), mode=mode, padding_idx=1
        )
        for mode in ("sum", "mean", "max")
    ),
    "frozen norm": lambda x, w: F.batch_norm(x, torch.ones(4), torch.arange(1.0, 5), w[0, :, 0, 0]),
    "masks": lambda x, w: (x * w).masked_fill(w > 0, 2)[x < 1],
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_and_its_gradients(name, host_device):
    def program(x, w):
        y = OPS[name](x, w)
        return y, torch.autograd.grad(y, [x, w], random(*y.shape))

    x = random(2, 4, 6, 6)
    assert_agree(
        program, x.requires_grad_(), x.detach().flip(0, 3).cos().requires_grad_(), tolerance=1e-4
    )


@pytest.mark.parametrize("kind", [list, torch.tensor])
def test_the_ctc_loss_and_its_gradient(kind, caplog):
    def program(x):
        targets = torch.tensor([1, 2, 2, 3, 1, 1, 1])  # The last three need more than 4 steps.
        lengths = kind([7, 5, 4]), kind([3, 1, 3])
        losses = F.ctc_loss(x.log_softmax(2), targets, *lengths, 0, "none", zero_infinity=True)
        return losses, torch.autograd.grad(losses, x, random(3))

    with caplog.at_level(logging.INFO, "lazy"):
        assert_agree(program, random(7, 3, 4).requires_grad_(), tolerance=1e-4)
    assert "no rule" not in caplog.text


def test_a_histogram_counts_as_pytorch_does():
    x = torch.cat([random(500) * 3, torch.arange(-5.0, 6), torch.tensor([torch.nan])])
    assert_agree(lambda x: (x.histc(7, -4, 3), x[:9].histc(3)), x)


def test_an_op_with_no_rule_is_right_and_is_named(caplog):
    airy = torch.special.airy_ai
    with caplog.at_level(logging.INFO, "lazy"):
        assert_agree(lambda x: (airy(x), x.unique(), x.clone().polygamma_(2)), random(5).tanh())
    assert "aten.special_airy_ai.default has no rule" in caplog.text
    x = to_lazy(random(5)).tanh()
    assert "aten.special_airy_ai.default in PyTorch" in str(lazy.explain(airy(x) + 1))
    assert "already run in PyTorch" in str(lazy.explain(x.unique() + 1))


def test_random_ops_draw_what_pytorch_draws():
    def program(x):
        return (
            F.dropout(x.T, 0.3),
            torch.randn_like(x),
            x.clone().uniform_(),
            x.abs().multinomial(2),
        )

    assert_agree(program, random(7, 11))


def test_values_can_be_read_in_all_the_usual_ways():
    plain = random(2, 3)
    x = to_lazy(plain) * 1
    assert (repr(x), f"{x[0, 1]:.3f}", x.T.tolist()) == (
        repr(plain),
        f"{plain[0, 1]:.3f}",
        plain.T.tolist(),
    )
    assert (np.asarray(x[1]) == plain[1].numpy()).all() and (
        np.from_dlpack(x) == plain.numpy()
    ).all()


def given_as_data(x):
    x.data = (plain := random(3, 4))[1:, 1:]
    return plain[1:, 1:]


def given_an_array(x):
    x.data = torch.from_numpy(array := np.ones((2, 3), np.float32))
    return torch.from_numpy(array)


def set_to_a_storage(x):
    x.set_((plain := random(8)).untyped_storage(), 1, (2, 3), (3, 1))
    return plain[1:7].view(2, 3)


SHARINGS = {
    "data": given_as_data,
    "data in an array": given_an_array,
    "set_": lambda x: (x.set_(plain := random(3, 2).T), plain)[1],
    "set_ to a storage": set_to_a_storage,
    "numpy": lambda x: torch.from_numpy(x.numpy()),
    "asarray of a view": lambda x: torch.from_numpy(np.asarray(x.T)).T,
    "dlpack": torch.from_dlpack,
    "storage": lambda x: torch.empty(0).set_(x.untyped_storage()).view(2, 3),
}


@pytest.mark.parametrize("name", SHARINGS)
def test_writes_cross_to_and_from_plain_memory_as_in_pytorch(name):
    def program(x):
        x.add_(1)
        seen = [x.clone()]
        plain = SHARINGS[name](x)
        seen += [x * 2, x.clone()]
        plain[0] = 7
        seen.append(x + 0)
        x[1].mul_(3)
        seen.append(plain.clone())
        plain.add_(1)
        del plain  # Its last write still counts.
        return seen, x.neg_()

    assert_agree(program, random(2, 3))


def test_writes_are_lazy_again_once_the_plain_memory_is_dropped():
    x = to_lazy(random(3))
    for share in (lambda: x.numpy(), lambda: setattr(x, "data", random(3)), x.data_ptr):
        share()
        assert x.exp_().__lazy_node__().buffer is None


def test_a_write_through_an_address_reaches_the_tensor_and_no_earlier_reader():
    def program(x):
        readers = []
        for _ in range(2):
            readers += [x + 1, x.clone()]
            ctypes.c_float.from_address(x[1].data_ptr()).value += 5
        assert x.data_ptr() == x.untyped_storage().data_ptr() == x[1].data_ptr() - 12
        return readers

    assert_agree(program, random(2, 3))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_tensor_is_split_at_lazy_indices(mode):
    with mode():
        assert_agree(lambda x, at: x.tensor_split(at + 1, 1), random(2, 6), torch.tensor([0, 3]))


def test_saved_tensors_load_as_plain_ones_and_keep_their_sharing():
    x = to_lazy(random(2, 3)) + 1
    torch.save([x, x[1], x.clone(), torch.nn.Parameter(x * 2)], file := io.BytesIO())
    whole, row, clone, parameter = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert (type(whole), type(parameter)) == (torch.Tensor, torch.nn.Parameter)
    row.zero_()
    assert not whole[1].any()
    assert_same([clone, pickle.loads(pickle.dumps(x))], [random(2, 3) + 1] * 2)


def test_a_deep_copy_is_apart_from_its_original_and_keeps_its_views():
    def program(x):
        whole, row = copy.deepcopy([x, x[1]])
        row.add_(1)
        x.mul_(2)
        return whole, row

    assert_agree(program, random(2, 3))


def test_a_deep_copy_of_a_parameter_has_no_gradient():
    def program(model):
        model(random(3, 2)).sum().backward()
        twin = copy.deepcopy(model)
        twin(random(3, 2)).sum().backward()
        assert isinstance(twin.weight, torch.nn.Parameter)
        return twin.weight.grad, model.weight.grad

    assert_agree(program, torch.nn.Linear(2, 2))


def test_a_shallow_copy_shares_its_elements():
    def program(x):
        twin, clone = copy.copy(x), x.clone()
        twin.add_(1)
        x.mul_(2)
        return twin, clone, x.clone().set_()

    assert_agree(program, random(3))


def test_moving_keeps_parameters_ties_hooks_and_gradients():
    model = torch.nn.Sequential(torch.nn.Embedding(4, 3), torch.nn.Linear(3, 4))
    weight = model[1].weight = model[0].weight
    weight.grad, weight.note = torch.ones(4, 3), "kept"
    weight.register_hook(torch.zeros_like)
    for move in (to_lazy, to_torch):
        assert move(model) is model and model[0].weight is model[1].weight is weight
        model(torch.tensor([1])).sum().backward()
        assert isinstance(weight, torch.nn.Parameter) and weight.note == "kept"
        assert weight.grad.tolist() == [[1] * 3] * 4
    assert type(weight) is torch.nn.Parameter and type(weight.grad) is torch.Tensor
    with pytest.raises(ValueError, match="have values"):
        to_lazy(torch.nn.Linear(2, 2, device="meta"))


def test_nothing_reads_the_memory_that_a_lazy_tensor_lacks():
    def program(x):
        packed = torch.nn.utils.rnn.pack_padded_sequence(x, [3, 2])
        listed = torch.tensor([x[0, 0, 0], x.sum()]), torch.tensor([x.argmax(), x.argmin()])
        return torch.nn.utils.rnn.pad_packed_sequence(packed), listed, x.apply_(abs)

    assert_agree(program, random(3, 2, 2))
    for mode in (torch.enable_grad, torch.inference_mode):
        plain, moved = torch.zeros(3), to_lazy(torch.ones(3))
        with mode(), pytest.raises(RuntimeError, match="cannot take a lazy one"):
            plain.data = moved
