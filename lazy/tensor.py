"""`Tensor`: the operators and methods of a deferred array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self, TypeAlias

from lazy.devices.registry import memory_of
from lazy.graph import build, dtypes
from lazy.graph.node import Node, literal
from lazy.graph.ops import Op
from lazy.graph.traversal import stamp
from lazy.interop import Readable
from lazy.interop.operands import (
    TensorLike,
    as_gradient_for,
    holds_tensor,
    is_array_like,
    key_of,
    node_of,
    nodes_of,
    operands_of,
    stored_as,
)
from lazy.modes import no_grad, setting
from lazy.scheduler import backward
from lazy.scheduler.hooks import Hooks, RemovableHandle
from lazy.scheduler.placement.pins import as_pin
from lazy.scheduler.realize import building_together, realize_if_overgrown
from lazy.scheduler.updates import BackwardPass, Update
from lazy.semantics import arithmetic, indexing, reductions, shapes
from lazy.semantics.arithmetic import Operand, elementwise
from lazy.semantics.conversion import from_host
from lazy.semantics.shapes import Axes
from lazy.source import user_line

__all__ = [
    "Tensor",
    "TensorLike",
    "as_gradient_for",
    "holds_tensor",
    "key_of",
    "node_of",
    "nodes_of",
    "operands_of",
    "stored_as",
]

_Binary: TypeAlias = Callable[[Any, Any], Node]
_Operator: TypeAlias = Callable[["Tensor", TensorLike], "Tensor"]

# A loop that never clears its gradients must not keep every loss's graph alive.
_MOST_REMEMBERED_LOSSES = 64


def _operator(function: _Binary | Op, *, reflected: bool = False) -> _Operator:
    compute = partial(elementwise, function) if isinstance(function, Op) else function

    def method(self: Tensor, other: TensorLike) -> Tensor:
        left = self._node
        if isinstance(other, Tensor):
            right: Operand = other._node
        elif type(other) in (float, int):
            right = other
        elif is_array_like(other):
            right = operands_of(self, other)[1]
        else:
            return NotImplemented  # type: ignore[no-any-return]
        return Tensor._of(compute(right, left) if reflected else compute(left, right))

    return method


def _operators(function: _Binary | Op) -> tuple[_Operator, _Operator, _Operator]:
    """An operator's plain, reflected and in-place methods."""
    plain = _operator(function)

    def in_place(self: Tensor, other: TensorLike) -> Tensor:
        result = plain(self, other)
        if not isinstance(result, Tensor):
            return result
        if result.shape != self.shape:
            raise ValueError(f"a result of shape {result.shape} does not fit in {self.shape}")
        if any(result.dtype not in kind and self.dtype in kind for kind in _NARROW_KINDS):
            raise TypeError(f"a result of dtype {result.dtype} does not fit in {self.dtype}")
        self._assign(arithmetic.converted(result._node, self.dtype))
        return self

    return plain, _operator(function, reflected=True), in_place


_NARROW_KINDS = (dtypes.INTEGERS, {dtypes.bool_})


def _matmul(left: Operand, right: Operand) -> Node:
    return arithmetic.matmul(*(x if isinstance(x, Node) else from_host(x) for x in (left, right)))


def _method(name: str) -> Callable[..., Any]:
    """The method that calls a function of the namespace, which is built on this module."""

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.__array_namespace__(), name)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"`lazy.{name}` of this tensor."
    return method


class Tensor(Readable):
    """An array whose value is fixed when it is built, and computed when it is asked for."""

    _hooks: Hooks | None = None
    _grad: Tensor | None = None
    # What `grad` is the gradient of. An optimizer computes these along with its step.
    _losses: tuple[Node, ...] = ()
    _update: Update | None = None  # Kept here too, so that it can be undone without its optimizer.

    def __init__(self, obj: TensorLike, *, requires_grad: bool = False) -> None:
        """A new leaf with the object's value. `asarray` is the usual way to make a tensor."""
        self._point_at(build.detach(node_of(obj)))
        self.requires_grad = requires_grad

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has left here."""
        return self._grad

    @grad.setter
    def grad(self, gradient: TensorLike) -> None:
        if gradient is None:
            self._grad, self._losses = None, ()
        else:
            self._grad = Tensor._of(build.detach(as_gradient_for(self._node, gradient)))

    def backward(self, grad: TensorLike = None, retain_graph: bool = False) -> None:
        """Adds this tensor's gradient to the `.grad` of every leaf behind it. Nothing runs."""
        output = self._node
        if not self.requires_grad:
            raise RuntimeError("this tensor depends on none that has requires_grad=True")
        if grad is None and self.size != 1:
            raise ValueError(f"backward() of a tensor of shape {self.shape} needs its gradient")
        seed = literal(1, self.shape, self.dtype) if grad is None else as_gradient_for(output, grad)
        tape = backward.trace_to_leaves(output, release=not retain_graph)
        owners = [variable.params for variable in tape.variables]

        def drop() -> None:
            for owner in owners:
                if (leaf := owner()) is not None:
                    leaf.grad = None

        together, sums = BackwardPass(drop), []
        with setting(building_together, True):
            for owner, part in zip(owners, tape.pull_back([(output, seed)]), strict=True):
                if (leaf := owner()) is None:
                    continue
                earlier = leaf._grad
                total = part if earlier is None else earlier._node + build.detach(part)
                leaf._grad = Tensor._of(build.mark(Op.DETACH, total, together))
                pending = [loss for loss in leaf._losses if loss.buffer is None]
                leaf._losses = (*pending[-_MOST_REMEMBERED_LOSSES:], output)
                sums += [] if earlier is None else [leaf._grad._node]
        realize_if_overgrown(*sums)  # Only sums grow from one call to the next.

    def register_hook(self, hook: Callable[[Tensor], TensorLike]) -> RemovableHandle:
        """Calls the hook with the gradient of this tensor, which any result but None replaces."""
        if not self.requires_grad:
            raise RuntimeError("a tensor that needs no gradient cannot have a gradient hook")

        def on_node(gradient: Node) -> Node:
            replacement = hook(Tensor._of(gradient))
            return gradient if replacement is None else as_gradient_for(gradient, replacement)

        if self._is_variable:
            hooks = self._hooks = self._hooks or Hooks()
        else:
            known = self._node.hooks
            hooks = self._node.hooks = known if isinstance(known, Hooks) else Hooks()
        return hooks.add(on_node)

    @property
    def data(self) -> Tensor:
        """As in PyTorch: the value, outside the reach of gradients."""
        return self.detach()

    @data.setter
    def data(self, value: TensorLike) -> None:
        with no_grad():
            self[...] = value

    def detach(self) -> Tensor:
        """The same value, through which no gradient flows."""
        return Tensor._of(build.detach(self._node))

    def to(self, device: str) -> Tensor:
        """The same value pinned to a device, where what is built from it will run."""
        source, pin = self._node, as_pin(device)
        is_there = pin is None or (self.location and memory_of(self.location) == memory_of(pin))
        node = build.mark(Op.IDENTITY, source) if is_there else build.copy(source)
        stamp(node, user_line(), None).device = pin
        node.shed_history()
        return Tensor._of(node)

    def to_device(self, device: str, /, *, stream: None = None) -> Tensor:
        """The Array API's name for `to`."""
        if stream is not None:
            raise ValueError("each device has one stream, so none can be chosen")
        return self.to(device)

    def astype(self, dtype: Any, *, copy: bool = True) -> Tensor:
        """The values in another dtype. With `copy=False`, this very tensor if it has that dtype."""
        node = arithmetic.converted(self._node, dtypes.as_dtype(dtype))
        return self if node is self._node and not copy else Tensor._of(node)

    def copy(self) -> Tensor:
        """A tensor that later assignments to this one do not reach. No data moves."""
        return Tensor._of(self._node)

    def __copy__(self) -> Self:
        """A leaf's copy is a new leaf, with a gradient of its own."""
        twin = type(self)._of(self._node)
        if self._is_variable:
            twin._become_variable(self._node)
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), requires_grad=self._is_variable), (self.numpy(),)

    __add__, __radd__, __iadd__ = _operators(Op.ADD)
    __sub__, __rsub__, __isub__ = _operators(Op.SUBTRACT)
    __mul__, __rmul__, __imul__ = _operators(Op.MULTIPLY)
    __truediv__, __rtruediv__, __itruediv__ = _operators(Op.DIVIDE)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(Op.REMAINDER)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(_matmul)
    __and__, __rand__, __iand__ = _operators(Op.AND)
    __or__, __ror__, __ior__ = _operators(Op.OR)
    __xor__, __rxor__, __ixor__ = _operators(Op.XOR)
    __lshift__, __rlshift__, __ilshift__ = _operators(Op.LEFT_SHIFT)
    __rshift__, __rrshift__, __irshift__ = _operators(Op.RIGHT_SHIFT)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.LESS, reflected=True)
    __le__, __ge__ = _operator(Op.LESS_EQUAL), _operator(Op.LESS_EQUAL, reflected=True)
    __eq__ = _operator(Op.EQUAL)  # type: ignore[assignment]
    __ne__ = _operator(lambda a, b: ~elementwise(Op.EQUAL, a, b))  # type: ignore[assignment]
    __hash__ = Readable.__hash__

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __neg__(self) -> Tensor:
        return Tensor._of(elementwise(Op.NEGATIVE, self._node))

    def __pos__(self) -> Tensor:
        return self.copy()

    def __abs__(self) -> Tensor:
        return Tensor._of(elementwise(Op.ABS, self._node))

    def __invert__(self) -> Tensor:
        return Tensor._of(elementwise(Op.INVERT, self._node))

    def __getitem__(self, key: Any) -> Tensor:
        return Tensor._of(indexing.get(self._node, key_of(key)))

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        self._assign(indexing.put(self._node, key_of(key), stored_as(self.dtype, value)))

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        return bool((self == value).any())

    def fill(self, value: TensorLike) -> None:
        """Assigns one value to every element."""
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        """Sorts this tensor in place, as NumPy's method does."""
        self[...] = self.__array_namespace__().sort(self, axis)

    @property
    def real(self) -> Tensor:
        """The real part."""
        return Tensor._of(build.real(self._node))

    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
        return Tensor._of(build.imag(self._node))

    def conj(self) -> Tensor:
        """The complex conjugate."""
        return Tensor._of(build.conj(self._node))

    conjugate = conj

    def reshape(self, *shape: Any) -> Tensor:
        return Tensor._of(shapes.reshape(self._node, shape[0] if len(shape) == 1 else shape))

    def flatten(self) -> Tensor:
        """The elements along one axis, in C order."""
        return self.reshape(self.size)

    ravel = flatten

    def squeeze(self, axis: Axes = None) -> Tensor:
        return Tensor._of(shapes.squeeze(self._node, axis))

    def transpose(self, *axes: Any) -> Tensor:
        """Orders the axes as given, or reverses them."""
        return Tensor._of(shapes.transpose(self._node, axes[0] if len(axes) == 1 else axes or None))

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        return Tensor._of(shapes.swap_axes(self._node, axis1, axis2))

    @property
    def T(self) -> Tensor:
        """With the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two axes swapped."""
        return self.swapaxes(-1, -2)

    def clip(self, min: TensorLike = None, max: TensorLike = None) -> Tensor:
        low, high = (None if each is None else operands_of(self, each)[1] for each in (min, max))
        return Tensor._of(arithmetic.clip(self._node, low, high))

    def sum(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.total(Op.ADD, self._node, axis, dtype, keepdims))

    def prod(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.total(Op.MULTIPLY, self._node, axis, dtype, keepdims))

    def mean(self, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.mean(self._node, axis, dtype, keepdims))

    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.spread(self._node, axis, ddof, keepdims, root=False))

    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.spread(self._node, axis, ddof, keepdims, root=True))

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.reduce(Op.MAXIMUM, self._node, axis, keepdims))

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.reduce(Op.MINIMUM, self._node, axis, keepdims))

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.position_of(Op.MAXIMUM, self._node, axis, keepdims))

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.position_of(Op.MINIMUM, self._node, axis, keepdims))

    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.truth(Op.MAXIMUM, self._node, axis, keepdims))

    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return Tensor._of(reductions.truth(Op.MINIMUM, self._node, axis, keepdims))

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Tensor:
        return Tensor._of(reductions.cumulative(Op.ADD, self._node, axis, dtype))

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Tensor:
        return Tensor._of(reductions.cumulative(Op.MULTIPLY, self._node, axis, dtype))

    argsort, diagonal, dot, nonzero = map(_method, ["argsort", "diagonal", "dot", "nonzero"])
    repeat, round, searchsorted = map(_method, ["repeat", "round", "searchsorted"])
    take, topk, trace = map(_method, ["take", "topk", "trace"])
