"""Loops and branches under every transform, beside Python's loops in PyTorch."""

import functools

import numpy as np
import pytest

import lazy
from tests.lazy.transforms.loop_programs import PROGRAMS, TORCH, inputs_for
from tests.oracles import assert_close, normal
from tests.pytorch import assert_all_close, both, flat, torch

each_program = pytest.mark.parametrize("name", PROGRAMS)


@pytest.fixture
def interpreted():
    with lazy.use_device("numpy"):
        yield


def loss_of(name, xp):
    def loss(*inputs):
        outputs = flat(PROGRAMS[name][0](xp, *inputs))
        array = lazy.asarray if xp is lazy else torch.tensor
        return sum((each**2 * array(normal(*each.shape, seed=9))).sum() for each in outputs)

    return loss


def all_gradients(loss, count):
    return lazy.grad(loss, tuple(range(count)))


def reference_gradients(name, arrays, **options):
    inputs = [x if torch.is_tensor(x) else torch.tensor(x, requires_grad=True) for x in arrays]
    loss = loss_of(name, TORCH)(*inputs)
    return torch.autograd.grad(loss, inputs, materialize_grads=True, **options)


def assert_backward_matches(name):
    ours, theirs = both(inputs_for(name))
    (loss := loss_of(name, lazy)(*ours)).backward()
    expected = [loss_of(name, TORCH)(*theirs), reference_gradients(name, theirs)]
    assert_all_close([loss, [each.grad for each in ours]], expected, 1e-4)


@each_program
def test_values_and_gradients(host_device, name):
    ours, theirs = both(inputs_for(name), requires_grad=False)
    program = PROGRAMS[name][0]
    assert_all_close(program(lazy, *ours), program(TORCH, *theirs))
    assert_backward_matches(name)


@pytest.mark.parametrize("name", ["recurrence", "nested", "triangular"])
def test_gradients_on_every_device(device, name):
    assert_backward_matches(name)


@each_program
def test_second_derivatives(interpreted, name):
    ours, theirs = both(arrays := inputs_for(name))
    first = all_gradients(loss_of(name, lazy), len(arrays))
    second = all_gradients(lambda *xs: sum((g * g).sum() for g in first(*xs)), len(arrays))
    size = sum((g * g).sum() for g in reference_gradients(name, theirs, create_graph=True))
    expected = torch.autograd.grad(size, theirs, materialize_grads=True)
    assert_all_close(second(*ours), expected, 1e-4)


@each_program
def test_forward_mode_and_forward_over_reverse(interpreted, name):
    arrays = inputs_for(name)
    moves = [normal(*each.shape, seed=5) for each in arrays]
    (ours, our_moves), (theirs, their_moves) = both((arrays, moves))
    gradients = reference_gradients(name, theirs, create_graph=True)
    slope = sum((g * move).sum() for g, move in zip(gradients, their_moves, strict=True))
    loss = loss_of(name, lazy)
    assert_all_close(lazy.jvp(loss, ours, our_moves)[1], slope, 1e-4)
    curvature = lazy.jvp(all_gradients(loss, len(arrays)), ours, our_moves)[1]
    assert_all_close(curvature, torch.autograd.grad(slope, theirs, materialize_grads=True), 1e-4)


def mixed_batch(name, mapped):
    """Arguments of which some have a batch, their axes, and each example's arguments."""
    pairs = enumerate(zip(inputs_for(name, 4), inputs_for(name), strict=True))
    arrays = [batch if n % 2 in mapped else one for n, (batch, one) in pairs]
    axes = tuple(0 if n % 2 in mapped else None for n in range(len(arrays)))
    pairs = list(zip(arrays, axes, strict=True))
    return arrays, axes, [[x if axis is None else x[n] for x, axis in pairs] for n in range(4)]


@each_program
@pytest.mark.parametrize("mapped", [(0,), (1,)])
def test_vmap_and_its_gradient(interpreted, name, mapped):
    arrays, axes, examples = mixed_batch(name, mapped)
    batched = lazy.vmap(loss_of(name, lazy), axes)
    losses = [loss_of(name, TORCH)(*map(torch.tensor, each)) for each in examples]
    assert_all_close(batched(*map(lazy.asarray, arrays)), torch.stack(losses), 1e-4)

    each_own = zip(*(reference_gradients(name, each) for each in examples), strict=True)
    each_own = list(map(torch.stack, each_own))
    totals = [x.sum(0) if axis is None else x for x, axis in zip(each_own, axes, strict=True)]
    gradients = all_gradients(lambda *xs: batched(*xs).sum(), len(arrays))(*arrays)
    assert_all_close(gradients, totals, 1e-4)
    by_example = lazy.vmap(all_gradients(loss_of(name, lazy), len(arrays)), axes)
    assert_all_close(by_example(*arrays), each_own, 1e-4)


def test_hessians(interpreted):
    for name in ("nested", "growing"):
        x, *others = inputs_for(name)
        ours = lazy.hessian(loss_of(name, lazy))(x, *map(lazy.asarray, others))
        loss = functools.partial(loss_of(name, TORCH))
        theirs = torch.autograd.functional.hessian(loss, tuple(map(torch.tensor, (x, *others))))
        assert_all_close(ours, theirs[0][0], 1e-4)


def test_a_custom_rule_and_a_hook_in_a_body_see_every_turn(host_device):
    @lazy.custom_vjp
    def doubled_gradient(x):
        return lazy.sin(x)

    doubled_gradient.defvjp(lambda x: (lazy.sin(x), lazy.cos(x)), lambda cos, g: (2 * cos * g,))

    def step(x, _):
        x.register_hook(lambda g: 3 * g)
        return doubled_gradient(x), None

    gradient = lazy.grad(lambda x: lazy.scan(step, x, length=2)[0])
    assert_close(gradient(0.5), 36 * np.cos(0.5) * np.cos(np.sin(0.5)))

    def twice(x):
        return lazy.scan(lambda x, _: (doubled_gradient(x), None), x, length=2)[0]

    unrolled = lazy.grad(lazy.grad(lambda x: doubled_gradient(doubled_gradient(x))))(0.5)
    assert_close(lazy.grad(lazy.grad(twice))(0.5), unrolled.numpy())


def test_grad_inside_a_body_can_be_differentiated(host_device):
    def descend(rate):
        slope = lazy.grad(lambda x: (x - 3) ** 2)
        return lazy.fori_loop(0, 4, lambda _, x: x - rate * slope(x), 0.0)

    value, gradient = lazy.value_and_grad(descend)(0.1)
    assert_close(value, 3 - 3 * 0.8**4)
    assert_close(gradient, 24 * 0.8**3)


def test_one_line_may_trace_bodies_that_differ_only_in_their_gradients(interpreted):
    def slope(scale, cuts, length):
        def step(_, x):
            return scale * x * (x.detach() if cuts else x)

        return lazy.grad(lambda x: lazy.fori_loop(0, length, step, x))(1.0).item()

    cases = [(1.0, False, 2), (1.0, True, 2), (2.0, False, 2), (1.0, False, 3), (1.0, False, 2)]
    assert [slope(*each) for each in cases] == [4, 1, 32, 8, 4]


def test_a_refused_conversion_in_a_body_leaves_its_gradient_whole():
    def step(_, x):
        with pytest.raises(TypeError):
            np.asarray(x)
        return x * x

    assert lazy.grad(lambda x: lazy.fori_loop(0, 2, step, x))(1.0).item() == 4


def test_a_result_that_no_gradient_reaches_needs_none():
    weight = lazy.ones(3, requires_grad=True)
    last, sizes = lazy.scan(lambda x, _: (x * weight, x.sum().detach()), lazy.ones(3), length=2)
    assert last.requires_grad and not sizes.requires_grad
    with lazy.no_grad():
        assert not lazy.scan(lambda x, _: (x * weight, None), weight, length=2)[0].requires_grad


def test_a_loss_may_be_read_before_its_backward_pass_and_be_used_twice(host_device):
    ours, theirs = both(inputs_for("recurrence"))
    loss = loss_of("recurrence", lazy)(*ours)
    loss.item()
    loss.backward(retain_graph=True)
    loss.backward()
    expected = [2 * each for each in reference_gradients("recurrence", theirs)]
    assert_all_close([each.grad for each in ours], expected, 1e-4)


def test_the_gradient_of_a_half_is_summed_in_float32(host_device):
    weight = lazy.ones((), lazy.bfloat16, requires_grad=True)
    lazy.scan(lambda _, x: (None, x * weight), None, lazy.ones(600, lazy.bfloat16))[
        1
    ].sum().backward()
    assert weight.grad.item() == 600


def test_complex_carries(host_device):
    def size(angle):
        z = lazy.fori_loop(0, 5, lambda _, z: z * lazy.exp(1j * angle), 1.0)
        return z.imag

    assert_close(lazy.grad(size)(0.2), 5 * np.cos(1.0))
    assert_close(lazy.jvp(size, (0.2,), (1.0,))[1], 5 * np.cos(1.0))


def saved_states(loss, *inputs):
    state = inputs[0].nbytes
    return lazy.explain(lazy.grad(loss)(*inputs)).peak_bytes / state / 100


def test_only_what_the_gradient_reads_is_saved(cpu):
    def through(step):
        return lambda x: lazy.fori_loop(0, 100, lambda _, x: step(x), x).sum()

    x = lazy.asarray(normal(50_000))
    assert saved_states(through(lambda x: 0.5 * x + lazy.roll(x, 1)), x) < 0.1
    assert 1 <= saved_states(through(lambda x: lazy.sin(lazy.exp(x) * lazy.tanh(x))), x) < 1.1


def test_forward_mode_saves_nothing(cpu):
    x = lazy.asarray(normal(50_000))
    pushed = lazy.jvp(lambda x: lazy.fori_loop(0, 100, lambda _, x: lazy.sin(x), x), (x,), (x,))
    assert lazy.explain(pushed).peak_bytes < 10 * x.nbytes
