import contextlib
import copy
import io
import logging

import pytest

import lazy
from lazy.devices.usage import Usage
from tests.moved import assert_agree, assert_same, random, torch

nn, F, optim = torch.nn, torch.nn.functional, torch.optim
to_lazy = lazy.torch.to_lazy
X, Y = random(12, 6), torch.arange(12) % 3


def small():
    torch.manual_seed(0)
    layers = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(True), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(8, 3))


def train(model, optimizer, steps=3, x=X, y=Y):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


OPTIMIZERS = {
    "SGD": lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "SGD foreach": lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True, foreach=True),
    "SGD fused": lambda p: optim.SGD(p, 0.1, momentum=0.9, fused=True),
    "AdamW foreach": lambda p: optim.AdamW(p, 0.01, foreach=True),
    "AdamW fused": lambda p: optim.AdamW(p, 0.01, fused=True),
    "Adam fused": lambda p: optim.Adam(p, 0.01, weight_decay=0.1, amsgrad=True, fused=True),
    **{
        name: getattr(optim, name)
        for name in ("AdamW", "Adafactor", "Adagrad", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop")
    },
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_follows_pytorch(name):
    assert_agree(lambda model: train(model, OPTIMIZERS[name](model.parameters())), small())


@pytest.mark.parametrize("kind", [optim.LBFGS, optim.Adam])
def test_a_step_may_take_a_closure(kind):
    def program(model):
        optimizer = kind(model.parameters(), lr=0.1)

        def closure():
            optimizer.zero_grad()
            loss = F.mse_loss(model(X), X[:, :2].sin())
            loss.backward()
            return loss

        return [optimizer.step(closure).item() for _ in range(2)]

    assert_agree(program, nn.Linear(6, 2), tolerance=1e-3)


def test_accumulation_clipping_schedules_and_an_average(host_device):
    def program(model):
        average, optimizer = copy.deepcopy(model), optim.AdamW(model.parameters(), 0.01)
        schedule, seen = optim.lr_scheduler.CosineAnnealingLR(optimizer, 4), []
        for _ in range(3):
            for part in (slice(6), slice(6, None)):
                loss = F.cross_entropy(model(X[part]), Y[part])
                seen.append(loss.item())
                loss.backward()
            seen.append(nn.utils.clip_grad_norm_(model.parameters(), 0.5))
            optimizer.step()
            schedule.step()
            optimizer.zero_grad(set_to_none=False)
            for name, each in average.state_dict().items():
                each.copy_(0.9 * each + 0.1 * model.state_dict()[name])
        return seen, average.state_dict()

    assert_agree(program, small())


def test_hooks_custom_functions_checkpoints_and_second_derivatives():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(context, g):
            return 3 * context.saved_tensors[0] ** 2 * g

    def program(model):
        seen = []
        model[0].register_forward_hook(lambda module, args, y: Cube.apply(y))
        model[4].register_full_backward_hook(lambda module, a, b: seen.append(b[0].norm()))
        model[4].weight.register_hook(lambda g: g * 2)
        for is_reentrant in (False, True):
            x = X.clone().requires_grad_()
            torch.utils.checkpoint.checkpoint(model, x, use_reentrant=is_reentrant).sum().backward()
        (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return seen, x.grad, [each.grad for each in model.parameters()]

    assert_agree(program, small(), tolerance=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"bias": False, "batch_first": True, "bidirectional": True}]
)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, options, caplog):
    def program(model):
        y, last = model(X.view(4, 3, 6))
        (y.square().sum() + last[-1].sin().sum()).backward()
        return y, last, [each.grad for each in model.parameters()]

    with caplog.at_level(logging.INFO, "lazy"):
        assert_agree(program, kind(6, 4, **options))
    assert "no rule" not in caplog.text


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(mode):
    def program(model):
        with mode():
            y = model(X.view(2, 6, 6))
            y[0].mul_(2)
        assert not y.requires_grad
        return y

    assert_agree(program, nn.TransformerEncoderLayer(6, 2, 8, batch_first=True).eval())


def test_autocast():
    def program(model):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(X)
            loss = F.cross_entropy(y, Y)
        loss.backward()
        return y, loss, [each.grad for each in model.parameters()]

    assert assert_agree(program, small(), tolerance=2e-2)[0].dtype is torch.bfloat16


def test_training_resumes_from_a_saved_state():
    def program(model):
        first = optim.AdamW(model.parameters(), 0.01)
        train(model, first)
        torch.save([model.state_dict(), first.state_dict()], file := io.BytesIO())
        train(model, first)
        weights, state = torch.load(io.BytesIO(file.getvalue()))
        model.load_state_dict(weights)
        (second := optim.AdamW(model.parameters())).load_state_dict(state)
        return train(model, second)

    assert_agree(program, small())


def test_a_step_that_raises_changes_nothing():
    class Failing(optim.AdamW):
        def step(self):
            super().step()
            if self.fails:
                raise KeyboardInterrupt

    model = to_lazy(nn.Linear(6, 3))
    optimizer = Failing(model.parameters())
    optimizer.fails = False
    train(model, optimizer)
    before = lazy.torch.to_torch(
        copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    )
    optimizer.fails = True
    with pytest.raises(KeyboardInterrupt):
        train(model, optimizer)
    assert_same([model.state_dict(), optimizer.state_dict()["state"]], before, 0)


def test_a_bad_label_undoes_its_step_and_training_goes_on():
    plain = nn.Linear(6, 3)
    model = to_lazy(copy.deepcopy(plain))
    optimizer = optim.AdamW(model.parameters(), 0.1)
    found = train(model, optimizer, 1)
    with pytest.raises(IndexError):
        train(model, optimizer, 1, y=to_lazy(Y) + 1)
    found += train(model, optimizer, 2)
    assert found == pytest.approx(train(plain, optim.AdamW(plain.parameters(), 0.1)), rel=1e-5)


def test_a_bad_label_keeps_the_gradients_of_earlier_batches():
    def program(model, y):
        for labels in (y, y + 1, y):
            with contextlib.suppress(IndexError):
                (loss := F.cross_entropy(model(X), labels)).backward()
                loss.item()
        return model.weight.grad

    assert_agree(program, nn.Linear(6, 3), Y)


def test_a_bad_label_keeps_an_earlier_gradient_that_is_still_pending():
    def program(model, y):
        logits = model(X)
        F.cross_entropy(logits, y).backward(retain_graph=True)
        with pytest.raises(IndexError):
            F.cross_entropy(logits, y + 1).backward()
            model.weight.grad.tolist()
        return model.weight.grad

    assert_agree(program, nn.Linear(6, 3), Y)


@pytest.mark.parametrize("is_cleared", [False, True])
@pytest.mark.parametrize("good_batches", [0, 1])
def test_training_goes_on_from_the_gradients_that_a_bad_label_leaves(good_batches, is_cleared):
    def program(model, y):
        for _ in range(good_batches):
            F.cross_entropy(model(X), y).backward()
        with pytest.raises(IndexError):
            try:
                (loss := F.cross_entropy(model(X), y + 1)).backward()
            finally:
                if is_cleared:
                    model.zero_grad(set_to_none=False)
            loss.item()
        F.cross_entropy(model(X), y).backward()
        return model.weight.grad, model.bias.grad

    assert_agree(program, nn.Linear(6, 3), Y)


def test_a_gradient_that_cannot_be_computed_is_never_read_as_zeros():
    x, y = to_lazy([X.clone().requires_grad_(), Y])
    (gradient,) = torch.autograd.grad(F.cross_entropy(x, y + 4), x)
    for _ in range(2):
        with pytest.raises(IndexError):
            gradient.tolist()


def test_a_bad_label_undoes_an_update_by_hand():
    def program(model, y):
        for labels in (y, y + 1, y):
            with contextlib.suppress(IndexError):
                by_hand(model, None, X, labels)
                model.weight.tolist()

    assert_agree(program, nn.Linear(6, 3), Y)


def by_assignment(model, optimizer, x, y):
    (loss := F.cross_entropy(model(x), y)).backward()
    for each in model.parameters():
        each.data = each.data * 0.99 - 0.1 * each.grad
        each.grad = None
    return loss.detach()


@pytest.mark.parametrize("mistake", ["token", "label"])
@pytest.mark.parametrize("habit", ["usual", "reads_first", "by_hand", "by_assignment"])
def test_a_bad_index_raises_once_and_leaves_the_state_that_pytorch_would(habit, mistake):
    def program(model, y):
        optimizer, step = optim.SGD(model.parameters(), 0.1, momentum=0.9), globals()[habit]
        float(step(model, optimizer, y, y))
        with pytest.raises(IndexError):
            float(step(model, optimizer, *((y + 1, y) if mistake == "token" else (y, y + 1))))
        state = copy.deepcopy(model.state_dict())
        return state, float(step(model, optimizer, y, y))

    layers = nn.Embedding(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)
    assert_agree(program, nn.Sequential(*layers), Y)


def test_a_bad_label_that_is_at_hand_raises_on_its_line():
    with pytest.raises(IndexError):
        F.cross_entropy(to_lazy(X), Y + 4)


def test_a_step_that_assigns_to_data_is_undone_too():
    class Assigning(optim.Optimizer):
        def step(self):
            for each in self.param_groups[0]["params"]:
                each.data = each.data - 0.1 * each.grad

    def program(model, y):
        optimizer = Assigning(model.parameters(), {})
        with pytest.raises(IndexError):
            train(model, optimizer, 1, y=y + 1)
        return train(model, optimizer, 2)

    assert_agree(program, nn.Linear(6, 3), Y)


def test_training_writes_through_to_the_plain_memory_of_its_weights():
    def program(model):
        nn.utils.vector_to_parameters(vector := random(21), model.parameters())
        optimizer = optim.AdamW(model.parameters(), 0.1)
        losses = train(model, optimizer, 2)
        trained = vector.clone()
        vector.mul_(0.5)
        losses += train(model, optimizer, 1)
        del vector
        return trained, losses + train(model, optimizer, 2)

    assert_agree(program, nn.Linear(6, 3))


def test_an_optimizers_state_need_not_be_dicts():
    class Momentum(optim.Optimizer):
        def step(self):
            for each in self.param_groups[0]["params"]:
                self.state[each] = 0.5 * self.state.get(each, 0) + each.grad
                each.data.sub_(0.1 * self.state[each])

    assert_agree(lambda model: train(model, Momentum(model.parameters(), {})), nn.Linear(6, 3))


def deep():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Dropout(0.1)) for _ in range(4)]
    return nn.Sequential(*blocks), random(4096, 64), torch.arange(4096) % 64


BUDGET = 4_000_000  # PyTorch saves 14 MB of activations.


def usual(model, optimizer, x, y):
    return train(model, optimizer, 1, x, y)[0]


def reads_first(model, optimizer, x, y):
    value = (loss := F.cross_entropy(model(x), y)).item()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return value


def never_reads(model, optimizer, x, y):
    for _ in range(2):
        (loss := F.cross_entropy(model(x), y)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def by_hand(model, optimizer, x, y):
    (loss := F.cross_entropy(model(x), y)).backward()
    with torch.no_grad():
        for each in model.parameters():
            each -= 0.1 * each.grad
            each.grad = None
    return loss.detach()


@pytest.mark.parametrize("habit", [usual, reads_first, never_reads, by_hand])
def test_a_budget_holds_for_every_step(habit, cpu):
    model, x, y = deep()
    held = []

    def program(model):
        optimizer, losses = optim.AdamW(model.parameters()), []
        with lazy.memory_budget(BUDGET):
            for _ in range(6):
                losses.append(habit(model, optimizer, x, y))
                held.append(Usage.live)
            return [float(each) for each in losses]

    assert_agree(program, model, tolerance=1e-4)
    assert held[-1] <= held[-3] + 1000


def test_a_refused_step_is_undone_and_the_error_names_the_module(cpu):
    model, x, y = deep()
    before = copy.deepcopy(model.state_dict())
    optimizer = optim.AdamW(to_lazy(model).parameters())
    with lazy.memory_budget("1.2MB"), pytest.raises(lazy.BudgetError) as refusal:
        train(model, optimizer, 1, x, y)
    assert "test_training.py" in str(refusal.value) and "Sequential" in str(refusal.value)
    assert_same(model.state_dict(), before, 0)
    assert not any(optimizer.state.values())


def test_a_step_is_one_plan_that_is_shown_in_the_users_terms(cpu):
    model = to_lazy(small())
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 2)
    loss = F.cross_entropy(model(X), Y)
    loss.backward()
    optimizer.step()
    text = str(lazy.explain(loss))
    for part in ("forward", "backward", "update", "Sequential.4", "F.cross_entropy(model(X), Y)"):
        assert part in text
    with lazy.profile() as profile:
        loss.item()
    assert {"Sequential.0", "Sequential.4", "update"} <= {row.label for row in profile.by_module()}
    assert "test_training.py" in profile.by_line()[0].label


def test_the_products_of_a_mixture_of_experts_are_tiled(cpu):
    def program(x, up, down):
        offsets = torch.tensor([1000, 1000, 2500, 4096], dtype=torch.int32)
        with lazy.memory_budget("2MB"):  # The hidden layer takes 4 MB.
            hidden = F.grouped_mm(x, up.mT, offs=offsets).tanh()
            loss = F.grouped_mm(hidden, down, offs=offsets).square().mean()
            del hidden
            loss.backward()
            return loss.item(), up.grad, down.grad

    up, down = ((random(4, 256, 8) / scale).requires_grad_() for scale in (4, 16))
    assert_agree(program, random(4096, 8), up, down)


def test_an_estimate_leaves_no_trace_and_its_least_budget_holds(cpu):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.randn(600, 16)
    plain = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Dropout(0.1), nn.Linear(64, 16))

    def step(model, optimizer):
        (loss := (model(x) - x).square().mean()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    model = lazy.torch.to_lazy(copy.deepcopy(plain))
    ours, theirs = ((each, torch.optim.AdamW(each.parameters())) for each in (model, plain))
    with torch.random.fork_rng(), lazy.memory_budget(lazy.estimate(step, *ours).least_budget):
        losses = [step(*ours).item() for _ in range(3)]
    assert losses == pytest.approx([step(*theirs).item() for _ in range(3)], rel=1e-4)
    assert_same(model[1].running_var, plain[1].running_var)
