"""Modules, which own parameters, buffers and other modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from lazy.functions.creation import asarray
from lazy.graph import dtypes
from lazy.handle import assign_together
from lazy.modes import no_grad
from lazy.nn import assignments, gradients, loading
from lazy.nn.hooks import ModuleHook
from lazy.nn.scopes import forward_in_scope
from lazy.tensor import Tensor, TensorLike

T = TypeVar("T")


class Parameter(Tensor):
    """A tensor that `Module.parameters` finds."""

    def __init__(self, data: TensorLike, requires_grad: bool = True) -> None:
        super().__init__(_in_model_dtype(data), requires_grad=requires_grad)


def _in_model_dtype(data: TensorLike) -> Tensor:
    tensor = asarray(data).detach()
    return tensor.astype(dtypes.of_model(tensor.dtype))


class Module:
    """Owns the parameters and modules that are its attributes. Subclasses define `forward`."""

    # These are replaced and never changed in place, so a subclass need not call `__init__`.
    _training = True
    _buffers: Mapping[str, bool] = {}  # Whether each belongs in `state_dict`.
    _hooks: tuple[ModuleHook, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._hooks or self._buffers):
            return forward_in_scope(self, args, kwargs)
        for hook in self._hooks:
            args = hook.before(self, args)
        before = [(name, buffer, buffer._node) for name, buffer in self._own_buffers()]
        output = forward_in_scope(self, args, kwargs)
        for name, buffer, node in before:
            now = getattr(self, name, None)
            if now is not buffer:
                assignments.refuse_replacement(self, name, buffer)
            if isinstance(now, Tensor) and assignments.can_join_step(now, node):
                if now is buffer and buffer._view:
                    continue  # What was written is its base.
                # A tensor that has replaced the buffer may have other uses, which must not change.
                setattr(self, name, buffer := buffer if now is buffer else now.copy()._as_array())
                assignments.adopt_in_forward(buffer, node)
        for hook in self._hooks:
            output = hook.after(self, args, output)
        return output

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def register_buffer(self, name: str, tensor: TensorLike, persistent: bool = True) -> None:
        """Adds state that is saved with the parameters, if `persistent`, but is not trained."""
        self._add(name, None if tensor is None else _in_model_dtype(tensor))
        self._buffers = {**self._buffers, name: persistent}

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        if not isinstance(param, Parameter | None):
            raise TypeError(f"{name!r} must be a Parameter or None, not {type(param).__name__}")
        self._add(name, param)

    def add_module(self, name: str, module: Module | None) -> None:
        if not isinstance(module, Module | None):
            raise TypeError(f"{name!r} must be a Module or None, not {type(module).__name__}")
        self._add(name, module)

    def _add(self, name: str, member: object) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise ValueError(f"{name!r} cannot name a member of {type(self).__name__}")
        setattr(self, name, member)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> ModuleHook:
        """Calls `hook(module, args)` before `forward`. It may return other arguments."""
        return ModuleHook(self, before=hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> ModuleHook:
        """Calls `hook(module, args, output)` after `forward`. It may return another output."""
        return ModuleHook(self, after=hook)

    def _own(self, kind: type[T]) -> list[tuple[str, T]]:
        return [(name, each) for name, each in vars(self).items() if isinstance(each, kind)]

    def _submodules(self) -> list[tuple[str, Module]]:
        return self._own(Module)

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        members = ((name, getattr(self, name, None)) for name in self._buffers)
        return [(name, each._as_array()) for name, each in members if isinstance(each, Tensor)]

    def _member_names(self) -> list[str]:
        """The attributes that are read without being named in code, which `jit` must watch."""
        return [*dict(self._own(Module)), *dict(self._own(Parameter)), *self._buffers]

    def _walk(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Module]]:
        """Every path to a module, so a shared one comes more than once."""
        waiting: list[tuple[str, Module, tuple[Module, ...]]] = [(prefix, self, ())]
        while waiting:
            path, module, above = waiting.pop()
            if not any(module is each for each in above):
                yield path, module
                for name, child in reversed(module._own(Module)) if recurse else ():
                    waiting.append((_joined(path, name), child, (*above, module)))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _once(self._own(Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once, with dotted names."""
        return _once(self._walk(prefix))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        module: Module = self
        for name in target.split(".") if target else ():
            if not isinstance(child := vars(module).get(name), Module):
                raise AttributeError(f"{type(self).__name__} has no module {target!r}")
            module = child
        return module

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, even if it is shared."""
        return _once(
            (_joined(path, name), parameter)
            for path, module in self._walk(prefix, recurse)
            for name, parameter in module._own(Parameter)
        )

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _once(
            (_joined(path, name), buffer)
            for path, module in self._walk(prefix, recurse)
            for name, buffer in module._own_buffers()
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for path, module in self._walk():
            saved = [(name, each) for name, each in module._own_buffers() if module._buffers[name]]
            state |= {_joined(path, n): each for n, each in [*module._own(Parameter), *saved]}
        return state

    def state_dict(self) -> dict[str, Tensor]:
        """Read-only copies of the parameters and buffers. A shared one has each of its names."""
        return {key: snapshot_of(tensor) for key, tensor in self._state().items()}

    def load_state_dict(
        self, state_dict: Mapping[str, TensorLike], strict: bool = True
    ) -> loading.IncompatibleKeys:
        """Takes all of the values, in this module's dtypes, or raises and takes none.

        A shared tensor needs only one of its names, which is how safetensors files keep it.
        """
        owner, state = type(self).__name__, self._state()
        loading.compare_keys(owner, state_dict, state, strict=False)
        given = {tensor for key, tensor in state.items() if key in state_dict}
        needed = {key: None for key in state if key in state_dict or state[key] not in given}
        keys = loading.compare_keys(owner, state_dict, needed, strict=strict)
        values = {
            tensor: loading.fitted(key, state_dict[key], tensor.shape, tensor.dtype)
            for key, tensor in state.items()
            if key in state_dict
        }
        loading.overwrite(values)
        return keys

    @property
    def training(self) -> bool:
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """With False, freezes the parameters: no gradient or update is planned for them."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        gradients.clear_gradients(self.parameters(), set_to_none)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _running_means(self) -> Iterable[Tensor | None]:
        """The tensors that `to` keeps in float32 at least, or small changes would round away."""
        return ()

    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Pins the parameters and buffers to a device, or casts the float ones, in place."""
        if not isinstance(device, str | None):
            device, dtype = None, device
        if dtype is not None and dtypes.as_dtype(dtype) not in dtypes.FLOATS:
            raise TypeError(f"a module can be cast only to a float dtype, not {dtype}")
        values = []
        means = {id(each) for module in self.modules() for each in module._running_means()}
        with no_grad():
            for tensor in (*self.parameters(), *self.buffers()):
                casts = dtype is not None and tensor.dtype in dtypes.FLOATS
                kind = dtypes.of_model(dtypes.as_dtype(dtype)) if casts else tensor.dtype
                value = tensor.astype(dtypes.accumulator(kind) if id(tensor) in means else kind)
                values.append((tensor, (value if device is None else value.to(device))._node))
        assign_together(values)
        return self

    def __repr__(self) -> str:
        own = [f"{name}={each.dtype}{list(each.shape)}" for name, each in self._own(Parameter)]
        children = [f"\n({name}): {child!r}" for name, child in self._own(Module)]
        below = "".join(children).replace("\n", "\n  ") + "\n" * bool(children)
        return f"{type(self).__name__}({', '.join(own)}{below})"

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)


def snapshot_of(tensor: Tensor) -> Tensor:
    """An entry of a `state_dict`."""
    return tensor.detach()._frozen(
        "an entry of a state_dict() is a snapshot, so a write would not reach its owner; "
        "replace the entry and call load_state_dict(), or write to the parameter's .data"
    )


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _once(members: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Each member under the first of its names."""
    first: dict[int, tuple[str, T]] = {}
    for name, member in members:
        first.setdefault(id(member), (name, member))
    return iter(first.values())
