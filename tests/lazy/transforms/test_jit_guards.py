"""A jitted function is traced again when something that it reads changes, and only then."""

import contextvars
import dataclasses
import enum
import functools
import logging
import math
import operator
import os
import threading
import weakref
from collections import OrderedDict, UserDict, deque
from types import MappingProxyType, ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import lazy
from lazy import nn, optim
from tests.stories import assert_same_story, story_list

STORIES, story = story_list()
RATE = 1.0
config = ModuleType("config")


def thrice(f, *args):
    return [f(lazy.asarray([-1.0, n]), *args) for n in range(3)]


def across(f, changes, *args):
    """Three calls at first, and three more after each change."""
    yield thrice(f, *args)
    for change in changes:
        change()
        yield thrice(f, *args)


def setter(owner, name, value):
    return lambda: setattr(owner, name, value)


class Plain:
    value = 1.0


class Slotted:
    __slots__ = ("value",)


class Computed:
    value = property(lambda self: self._value * 2, lambda self, new: setattr(self, "_value", new))


class Forwarding:
    def __init__(self):
        vars(self)["inner"] = Plain()

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __setattr__(self, name, value):
        setattr(self.inner, name, value)


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__


def matched(holder):
    match holder:
        case object(value=value):
            return value


HOLDERS = [Plain, Slotted, Computed, Forwarding, AttributeDict, SimpleNamespace, threading.local]
READS = {
    "dot": lambda holder: holder.value,
    "in a list": lambda holder: next(each.value for each in [holder]),
    "either": lambda holder: (None if holder is None else holder).value,
    "getattr": lambda holder: getattr(holder, "value", None),
    "computed name": lambda holder: getattr(holder, "".join(["val", "ue"])),
    "attrgetter": operator.attrgetter("value"),
    "match": matched,
    "format": lambda holder: float("{0.value}".format(holder)),  # noqa: UP030, UP032
}


@pytest.mark.parametrize("read", READS.values(), ids=READS)
@pytest.mark.parametrize("kind", [*HOLDERS, functools.partial(ModuleType, "settings")])
def test_an_attribute_is_followed_however_it_is_kept_and_read(kind, read):
    def tell(jit):
        (holder := kind()).value = 2.0
        yield from across(jit(lambda x: x * read(holder)), [setter(holder, "value", 3.0)])

    assert_same_story(tell, 2)


USUAL = SimpleNamespace(value=2.0)
READS_IN_C = {
    "equal": lambda holder: holder == USUAL,
    "in": lambda holder: holder in [USUAL],
    "nested": lambda holder: [holder] != [USUAL],
    "repr": lambda holder: len(repr(holder)),
    "f-string": lambda holder: len(f"{holder}"),
    "percent": lambda holder: len("%s" % holder),  # noqa: UP031
}


@pytest.mark.parametrize("read", READS_IN_C.values(), ids=READS_IN_C)
def test_a_namespace_is_followed_when_it_is_compared_or_printed(read):
    def tell(jit):
        holder = SimpleNamespace(value=2.0)
        yield from across(jit(lambda x: x * read(holder)), [setter(holder, "value", 30.0)])

    assert_same_story(tell, 2)


CONTAINERS = {
    "list": ([1.0, 2.0], sum, lambda c: c.append(3.0)),
    "long list": ([1.0] * 20_000, lambda c: c[-9], lambda c: c.__setitem__(-9, 2.0)),
    "nested": (([{"a": 1.0}],), lambda c: c[0][0]["a"], lambda c: c[0][0].update(a=2.0)),
    "missing key": ({}, lambda c: c.get("a", 1.0), lambda c: c.update(a=2.0)),
    "set": ({1, 2}, lambda c: 3 in c, lambda c: c.add(3)),
    "deque": (deque([1.0, 2.0]), lambda c: c[0], deque.rotate),
    "order": (
        OrderedDict(a=1, b=2),
        lambda c: next(iter(c.values())),
        lambda c: c.move_to_end("a"),
    ),
    "UserDict": (UserDict(a=1), lambda c: c["a"], lambda c: c.update(a=2)),
    "array": (np.ones(2), lambda c: c, lambda c: c.fill(2)),
    "view": (np.ones((2, 2)).T[0], lambda c: float(c.sum()), lambda c: c.base.fill(2)),
    "bytearray": (bytearray(b"a"), lambda c: c[0], lambda c: c.__setitem__(0, 5)),
    "zero": ([0.0], lambda c: math.copysign(1, c[0]), lambda c: c.__setitem__(0, -0.0)),
    "flag": ([1], lambda c: c[0] is True, lambda c: c.__setitem__(0, True)),
    "None": ([None], lambda c: c[0] or 2.0, lambda c: c.__setitem__(0, 3.0)),
    "string": (["a"], lambda c: len(c[0]), lambda c: c.__setitem__(0, "bc")),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_contents_of_a_container_are_followed(name):
    container, read, change = CONTAINERS[name]
    f, x = lazy.jit(lambda x: x * read(container)), lazy.ones(2)
    before = [f(x).tolist() for _ in range(2)]
    change(container)
    assert [f(x).tolist() for _ in range(2)] == [(x * read(container)).tolist()] * 2 != before
    assert (f.traces, f.replays) == (2, 2)


@story(most_calls=2)
def a_float_attribute_shadows_that_of_the_class(jit):
    class Scaled(nn.Module):
        temperature = 1.0

        def forward(self, x):
            return x / self.temperature

    yield from across(jit(model := Scaled()), [setter(model, "temperature", 4.0)])


@story(most_calls=2)
def the_strength_of_an_adapter_changes(jit):
    layer = nn.LoRALinear(nn.Linear(2, 2))
    nn.init.ones_(layer.lora_B)
    with lazy.no_grad():
        yield from across(jit(layer), [setter(layer, "scaling", 0.0)])


@story(most_calls=2)
def a_field_of_an_argument_changes(jit):
    settings = Plain()
    yield from across(jit(lambda x, c: x * c.value), [setter(settings, "value", 3.0)], settings)


@story(most_calls=5)
def layers_are_replaced_added_and_set(jit):
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    changes = [
        lambda: model.__setitem__(1, nn.Identity()),
        lambda: model.__setitem__(1, nn.Linear(2, 5)),
        lambda: model.append(nn.LeakyReLU(0.1)),
        lambda: setattr(model[2], "negative_slope", 0.7),
    ]
    with lazy.no_grad():
        yield from across(jit(model), changes)


@story(most_calls=2)
def a_member_that_was_none_becomes_a_layer(jit):
    model = nn.Linear(2, 2)
    model.extra = None
    f = jit(lambda x: x * len(list(model.parameters())))
    yield from across(f, [setter(model, "extra", nn.Linear(1, 1))])


@story(most_calls=6)
def classes_and_methods_change(jit):
    class Base:
        scale = 1.0

        def __call__(self, x):
            return self.apply(x)

        def apply(self, x):
            return x * self.scale

    class Derived(Base):
        pass

    changes = [
        setter(Base, "scale", 2.0),
        setter(Derived, "scale", 3.0),
        setter(Base, "apply", lambda self, x: x + self.scale),
        setter(Base, "__call__", lambda self, x: -self.apply(x)),
        setter(Derived, "__call__", lambda self, x: x),
    ]
    yield from across(jit(lambda x: Derived()(x)), changes)


@story(most_calls=7)
def variables_defaults_and_functions_change(jit):
    global RATE
    RATE, config.LR, offset = 1.0, 1.0, 0.0

    def helper(x, a=1.0, *, b=1.0):
        return x * a + b

    f = jit(lambda x: helper(x) * RATE * config.LR + offset)
    changes = [
        lambda: globals().update(RATE=2.0),
        setter(config, "LR", 3.0),
        setter(helper, "__defaults__", (4.0,)),
        lambda: helper.__kwdefaults__.update(b=5.0),
    ]
    yield from across(f, changes)
    offset = 6.0
    yield thrice(f)
    helper = lazy.tanh
    yield thrice(f)


@story(most_calls=2)
def a_module_is_imported_inside(jit):
    def f(x):
        from a_settings_module import LR

        return x * LR

    config.LR = 1.0
    with mock.patch.dict("sys.modules", a_settings_module=config):
        yield from across(jit(f), [setter(config, "LR", 2.0)])


@story(most_calls=5)
def state_is_kept_behind_wrappers(jit):
    variable, table, target = contextvars.ContextVar("scale", default=1.0), {"a": 1.0}, Plain()
    proxy, weak, bound = MappingProxyType(table), weakref.ref(target), functools.partial(max, 0.0)
    bound.keywords["key"] = abs
    f = jit(lambda x: x * variable.get() * proxy["a"] * weak().value * bound(-2.0))
    changes = [
        lambda: variable.set(2.0),
        lambda: table.update(a=3.0),
        setter(target, "value", 5.0),
        bound.keywords.clear,
    ]
    yield from across(f, changes)


@story(most_calls=2)
def the_environment_changes(jit):
    f = jit(lambda x: x * float(os.environ.get("A_SCALE", "1")) + float(os.getenv("A_SCALE", "0")))
    with mock.patch.dict(os.environ):
        yield from across(f, [lambda: os.environ.update(A_SCALE="2")])


@story(most_calls=3)
def forward_hooks_come_and_go(jit):
    model, handles = nn.Sequential(nn.Tanh()), []
    add = functools.partial(model[0].register_forward_hook, lambda _, args, output: output * 2)
    yield from across(jit(model), [lambda: handles.append(add()), lambda: handles[0].remove()])


@story(most_calls=4)
def gradient_hooks_come_and_go(jit):
    weight, settings, handles = nn.Parameter([1.0, 2.0]), Plain(), []

    @jit
    def gradient(x):
        (weight * x).sum().backward()
        found, weight.grad = weight.grad, None
        return found

    changes = [
        lambda: handles.append(weight.register_hook(lambda g: g * 2 * settings.value)),
        setter(settings, "value", 5.0),
        lambda: handles[0].remove(),
    ]
    yield from across(gradient, changes)


@dataclasses.dataclass
class Options:
    scale: float
    tags: set


@story(most_calls=3)
def an_unhashable_argument_changes(jit):
    options = Options(1.0, set())
    f = jit(lambda x, options: x * options.scale + len(options.tags))
    yield from across(f, [setter(options, "scale", 2.0), lambda: options.tags.add(1)], options)


@story(most_calls=6)
def arguments_are_equal_but_not_alike(jit):
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        value: float

    f = jit(lambda x, c: x * math.copysign(2, c.value) + (c.value is True))
    g = jit(lambda x, keys: x + (next(iter(keys)) is True))
    for _ in range(2):
        yield [thrice(f, Frozen(value)) for value in (0.0, -0.0, 1, True)]
        yield thrice(g, {1}), thrice(g, {True})


@story(most_calls=2)
def an_enum_chooses_a_branch(jit):
    Mode = enum.Enum("Mode", "ON OFF")
    f = jit(lambda x, mode: x * mode.value if mode is Mode.OFF else -x)
    yield [thrice(f, mode) for mode in (*Mode, *Mode)]


@story(most_calls=2)
def only_the_shape_of_a_tensor_is_read(jit):
    weight = nn.Parameter([1.0])
    f = jit(lambda x: x * weight.requires_grad * len(weight))
    yield from across(f, [setter(weight, "requires_grad", False)])


@story(most_calls=2)
def an_object_is_swapped_in_for_the_call(jit):
    state = SimpleNamespace(current=Plain(), other=Plain())

    @jit
    def f(x):
        state.current, state.other = state.other, state.current
        y = x * state.current.value
        state.current, state.other = state.other, state.current
        return y

    yield from across(f, [setter(state.other, "value", 2.0)])


@story(most_calls=1)
def a_number_is_replaced_by_an_equal_one(jit):
    settings = SimpleNamespace(scale=1.5)
    f = jit(lambda x: x * settings.scale)
    yield from across(f, [setter(settings, "scale", float("1.5"))])


@story(most_calls=2)
def what_the_step_does_not_read_changes_all_the_time(jit):
    class Trainer:
        def __init__(self):
            self.model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.5))
            self.optimizer = optim.Adam(self.model.parameters(), 0.1)
            self.history, self.step, self.state, self.model.epoch = [], 0, "new", 0
            self.generator, self.verbose = np.random.default_rng(0), False

        def train(self, x):
            noise = lazy.random.normal(2, dtype=np.float32)
            (loss := self.model(x + noise).sum()).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            if self.verbose:
                print(loss)
            return loss.detach()

    trainer = Trainer()
    train = jit(trainer.train)
    for _ in range(8):
        trainer.history.append(train(trainer.generator.normal(size=2).astype(np.float32)).item())
        trainer.step = trainer.state = trainer.model.epoch = trainer.step + 1
        trainer.optimizer.param_groups[0]["lr"] *= 0.5
    yield trainer.history


@story()
def a_rate_is_read_after_its_schedule_steps(jit):
    optimizer = optim.SGD(nn.Linear(1, 1).parameters(), 1.0)
    schedule = optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    f = jit(lambda x: schedule.step() or x * optimizer.param_groups[0]["lr"])
    yield [thrice(f) for _ in range(4)]


@story(most_calls=4)
def caches_are_filled_by_the_first_call(jit):
    class Lazy:
        table = None

        @functools.cached_property
        def scale(self):
            return lazy.full((), 3.0)

        def __call__(self, x):
            if self.table is None:
                self.table = lazy.arange(2)
            return x * self.table * self.scale + offsets(2)

    offsets = functools.lru_cache(8)(lambda n: lazy.ones(n))
    yield from across(jit(Lazy()), [lambda: offsets(2).fill(5), offsets.cache_clear])


@story(most_calls=2)
def a_message_is_below_the_level_of_its_logger(jit):
    logger = logging.Logger("quiet", logging.ERROR)
    logger.manager = logging.Manager(logger)
    yield thrice(f := jit(lambda x: logger.info("called") or x + 1)), thrice(f)


@story(most_calls=2)
def jitted_functions_and_transforms_are_nested(jit):
    settings = Plain()
    inner = lazy.jit(lazy.no_grad()(lambda x: x * settings.value))
    f = jit(lazy.vmap(lazy.grad(lambda x: inner(x) * x)))
    yield from across(f, [lambda: inner(lazy.ones(2)), setter(settings, "value", 2.0)])


@pytest.mark.parametrize(("tell", "most_calls"), STORIES)
def test_a_story_goes_the_same_way(tell, most_calls):
    assert_same_story(tell, most_calls)
