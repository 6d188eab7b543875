"""The tensor subclass. PyTorch keeps its sizes, strides and autograd, and the engine its values."""

from __future__ import annotations

import copy
import operator
import weakref
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray

from lazy.graph import build
from lazy.graph.node import Node
from lazy.graph.threads import ContextVar
from lazy.scheduler.requests.transactions import promised_nodes
from lazy.semantics.conversion import from_host, realized
from lazy.torch import host, layouts, overwrites, passes, steps
from lazy.torch.layouts import StridedLayout
from lazy.torch.sharing import PlainMemory
from lazy.torch.storage import Contents
from lazy.tracing import before_write

_Base = torch._C.TensorBase
_storage_of = _Base.untyped_storage


class OpContext(NamedTuple):
    """What the op that PyTorch has called is part of. The ops that it decomposes into share it."""

    is_recorded: bool = False  # By autograd, in a forward pass.
    is_backward: bool = False
    step: steps.OptimizerStep | None = None
    is_on_stand_ins: bool = False  # Whether it runs to make a recipe.


context: ContextVar[OpContext | None] = ContextVar("op_context", default=None)
# The lazy storage that shares each plain one, by the plain one's identity.
_sharers: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()


class LazyTensor(torch.Tensor):  # type: ignore[misc]
    """A CPU tensor whose storage has no memory. `lazy.torch.dispatch` gives it its ops.

    The methods here are those that would read the memory without dispatching.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __lazy_node__(self) -> Node:
        """What `lazy.realize` and `lazy.explain` take it for."""
        steps.running()
        return contents_of(self)._node

    @property
    def data(self) -> torch.Tensor:
        return _Base.data.__get__(self)

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        if type(value) is LazyTensor:
            _note_succession(contents_of(self), contents_of(value))
        elif isinstance(value, torch.Tensor):
            value = sharing(value)
        _Base.data.__set__(self, value)

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        array: NDArray[Any] = _plain_alias(self).numpy(force=force)
        return array

    def tolist(self) -> Any:
        return borrowed(self).tolist()

    # `torch.tensor` of a list of tensors calls these with dispatching turned off.
    def __float__(self) -> float:
        return float(borrowed(self))

    def __int__(self) -> int:
        return int(borrowed(self))

    def __index__(self) -> int:
        return operator.index(borrowed(self))

    def __complex__(self) -> complex:
        return complex(borrowed(self))

    def __bool__(self) -> bool:
        return bool(borrowed(self))

    def apply_(self, function: Any) -> torch.Tensor:
        return self.copy_(borrowed(self).clone().apply_(function))

    def map_(self, other: torch.Tensor, function: Any) -> torch.Tensor:
        return self.copy_(borrowed(self).clone().map_(other.new_tensor(other.tolist()), function))

    def untyped_storage(self) -> torch.UntypedStorage:
        steps.running()
        contents: Contents = _storage_of(self).contents
        if not (contents.plain and contents._is_exported):
            steps.finish_step_of(contents_of(self))
        memory = contents.exported()
        _sharers[memory._cdata] = _storage_of(self)
        return memory

    def data_ptr(self) -> int:
        return int(on_memory(self, self.untyped_storage()).data_ptr())

    const_data_ptr = data_ptr

    def __dlpack__(self, **options: Any) -> Any:
        return _plain_alias(self).__dlpack__(**options)

    def share_memory_(self) -> None:
        raise RuntimeError("a lazy tensor cannot be shared; share lazy.torch.to_torch(tensor)")

    def __repr__(self) -> str:
        return repr(borrowed(self).requires_grad_(self.requires_grad))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.dim() == 0 else object.__format__(self, spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a plain tensor, which loads without this package."""
        plain = on_memory(self, self.untyped_storage())
        return in_role_of(self, plain).__reduce_ex__(protocol)

    def __copy__(self) -> torch.Tensor:
        return in_role_of(self, self.data)

    def __deepcopy__(self, memo: dict[Any, Any]) -> torch.Tensor:
        """Copies share their elements until one is written, and views stay views."""
        if isinstance(self, torch.nn.Parameter):  # PyTorch copies its elements, and no gradient.
            return torch.nn.Parameter(self.data.clone(), self.requires_grad)
        if not self.is_leaf:
            raise RuntimeError("only tensors that are leaves of the graph support deepcopy")
        steps.running()
        steps.finish_step_of(contents := contents_of(self))
        if (key := ("storage", id(contents))) not in memo:
            memo[key] = wrapped(build.detach(contents._node), contents.layout), contents
        twin: Any = from_alias(on_memory(self, _storage_of(memo[key][0])))
        twin.requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin


def contents_of(tensor: LazyTensor) -> Contents:
    """It is kept on the storage, so whatever shares or swaps storages in PyTorch does so here."""
    contents: Contents = _storage_of(tensor).contents
    if contents.plain:
        contents.catch_up()
    return contents


def wrapped(value: Node, layout: StridedLayout) -> LazyTensor:
    """A tensor with a storage of its own."""
    dtype = host.TORCH_DTYPES[value.dtype]
    tensor: LazyTensor = torch.Tensor._make_wrapper_subclass(
        LazyTensor, *layout, dtype=dtype, device="cpu"
    )
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    _storage_of(tensor).contents = contents = Contents(value, layout)
    if now := context.get():
        if now.step:
            now.step.note(contents, None)
        elif now.is_backward:
            passes.note_gradient(contents, None)
    return tensor


def from_alias(alias: torch.Tensor) -> LazyTensor:
    """The lazy tensor for a plain one that PyTorch has made on a lazy tensor's storage."""
    tensor: LazyTensor = torch.Tensor._make_subclass(LazyTensor, alias)
    return tensor


def adopted(plain: torch.Tensor) -> LazyTensor:
    """A copy of a plain tensor, with its strides if they are dense."""
    layout = host.layout_of(plain)._replace(offset=0)
    if not layouts.is_dense(layout):
        layout = host.layout_of(torch.empty_like(plain, device="meta"))
    return wrapped(from_host(host.as_array(plain), copy=True), layout)


def sharing(plain: torch.Tensor) -> LazyTensor:
    """A lazy tensor that shares a plain one's elements, until nothing else has those."""
    if not host.can_hold(plain):
        raise RuntimeError(f"a lazy tensor cannot take the data of a {plain.type()}")
    memory, layout = _storage_of(plain), host.layout_of(plain)
    own = _sharers.get(memory._cdata)
    if not (own is not None and own.contents.plain and own.contents.plain.storage is memory):
        size = memory.nbytes() // plain.itemsize
        whole = layout if layouts.is_dense(layout) and layout.extent == size else layouts.flat(size)
        own = _storage_of(wrapped(build.number(0, whole.shape, host.DTYPES[plain.dtype]), whole))
        # PyTorch cannot resize memory that it has from elsewhere, or that NumPy has seen.
        own.contents.plain = PlainMemory(memory, is_foreign=not memory.resizable())
        _sharers[memory._cdata] = own
    return from_alias(on_memory(plain, own))


def _plain_alias(tensor: LazyTensor) -> torch.Tensor:
    steps.running()
    steps.finish_step_of(contents := contents_of(tensor))
    memory = contents.shared()
    _sharers[memory._cdata] = _storage_of(tensor)
    return on_memory(tensor, memory).requires_grad_(tensor.requires_grad)


def _note_succession(old: Contents, new: Contents) -> None:
    """`p.data = p.data - step` is undone like an update in place."""
    is_alike = old.layout == new.layout and old._node.dtype == new._node.dtype
    if is_alike and new is not old and new._node.buffer is None:
        if (step := steps.running()) is None:
            overwrites.note(new, old)
        elif new in step.touched:
            step.touched[new] = step.touched.get(old) or old._node


def can_read(tensor: torch.Tensor) -> bool:
    """Whether `read` has a node for it."""
    if type(tensor) is not LazyTensor:
        return host.can_hold(tensor)
    dtype = host.DTYPES.get(tensor.dtype)
    return dtype is not None and contents_of(tensor).can_view_as(dtype)


def read(tensor: torch.Tensor) -> Node:
    """The node for the present value of an op's argument."""
    if type(tensor) is not LazyTensor:
        return host.snapshot(tensor)
    now = context.get() or OpContext()
    node = ready_to_read(tensor, now).read(host.layout_of(tensor), host.DTYPES[tensor.dtype])
    return _signed(tensor, node if now.is_recorded else build.detach(node))


def ready_to_read(tensor: LazyTensor, now: OpContext) -> Contents:
    """Computes a step that has written it, and tells the scheduler of a parameter's use."""
    steps.finish_step_of(contents := contents_of(tensor))
    if now.is_recorded and tensor.requires_grad and _is_of_leaf(tensor):
        passes.use_parameter(contents)
    return contents


def write(tensor: LazyTensor, value: Node) -> None:
    """Gives a tensor, and so its base and all its views, a value of its own shape and dtype."""
    if value.size:
        steps.finish_step_of(contents := contents_of(tensor))
        node = contents.after_write(host.layout_of(tensor), _signed(tensor, value))
        now = context.get()
        replace(contents, node if now and now.is_recorded else build.detach(node))


def replace(contents: Contents, node: Node) -> None:
    old, now = contents._node, context.get() or OpContext()
    if notify := before_write.get():
        notify(contents)
    if now.step:
        now.step.note(contents, old)
    elif now.is_backward:
        passes.note_gradient(contents, old)
    elif not (node.tracking or contents.as_gradient):
        overwrites.note(contents, contents)
        if old.buffer or old in promised_nodes():
            passes.note_state(contents)
    contents.point_at(node)
    if not now.step:
        contents.publish()


def borrowed(tensor: LazyTensor) -> torch.Tensor:
    """Computes a tensor. The result may be on the engine's memory, and must not be written."""
    steps.running()
    contents = contents_of(tensor)
    if can_read(tensor) and not (tensor.is_conj() or tensor.is_neg()) and not contents._transaction:
        node = contents.read(host.layout_of(tensor), host.DTYPES[tensor.dtype])
        if node.size < contents._node.size:  # The last position's logits need no others.
            return host.as_plain(realized(node))
    return on_memory(tensor, host.as_plain(contents.elements()).untyped_storage())


def on_memory(tensor: torch.Tensor, memory: torch.UntypedStorage) -> torch.Tensor:
    """A plain tensor with the same dtype and layout, on another storage."""
    shape, strides, offset = host.layout_of(tensor)
    plain = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(memory, offset, shape, strides)
    torch._C._set_conj(plain, tensor.is_conj())
    torch._C._set_neg(plain, tensor.is_neg())
    return plain


def in_role_of(model: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as a leaf that is a parameter, and needs a gradient, if the model is and does."""
    if isinstance(model, torch.nn.Parameter):
        tensor = torch.nn.Parameter(tensor, model.requires_grad)
    vars(tensor).update({key: each for key, each in vars(model).items() if key != "_is_param"})
    return tensor.requires_grad_(model.requires_grad)


def _is_of_leaf(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_leaf or (tensor._base is not None and tensor._base.is_leaf))


def _signed(tensor: torch.Tensor, node: Node) -> Node:
    """A view may stand for the conjugate or the negative of what is stored."""
    node = build.conj(node) if tensor.is_conj() else node
    return -node if tensor.is_neg() else node
