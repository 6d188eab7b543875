"""Lets a function bring its own gradient rule."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType, NoneType
from typing import Any

from lazy import trees
from lazy.graph import build, dtypes
from lazy.graph.node import Node
from lazy.graph.ops import Op
from lazy.graph.threads import ContextVar
from lazy.graph.traversal import topological
from lazy.modes import Rule, recording, running_rule
from lazy.scheduler.atomic import setting
from lazy.scheduler.autodiff import custom
from lazy.tensor import Tensor, as_gradient_for
from lazy.transforms.nesting import derivatives, transforming
from lazy.transforms.reverse import argument_positions
from lazy.transforms.stand_ins import ArgumentWrite, stand_in_for, write_back

_in_forward_rule: ContextVar[tuple[custom_vjp, ...]] = ContextVar("in_forward_rule", default=())


class custom_vjp:
    """A function whose derivatives, of every kind, come from the rules given to `defvjp`."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function)
        self._function, self._nondiff_argnums = function, nondiff_argnums
        self._name = getattr(function, "__name__", repr(function))
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives `(output, residuals)`, and `bwd(*nondiff_args, residuals, gradient)`
        a tuple with the gradient of each other argument, or None for zero.
        """
        self._rules = fwd, bwd

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._rules is None:
            raise TypeError(f"{self._name} has no rules yet; call its defvjp(fwd, bwd)")
        args = self._positional(args, kwargs)
        arguments = _nodes(args)
        if not recording.get() or not any(node.tracking for node in arguments):
            return self._function(*args)

        given = trees.leaves(args)
        firsts = {n: leaf._node for n, leaf in enumerate(given) if isinstance(leaf, Tensor)}
        marks = {n: build.mark(Op.IDENTITY, node) for n, node in firsts.items()}
        passed = [stand_in_for(x, marks[n]) if n in marks else x for n, x in enumerate(given)]
        # A forward rule may call its own function, whose residuals are then found only on demand.
        is_nested = self in _in_forward_rule.get()
        # A second derivative goes through the residuals, so those must keep their history.
        role = Rule.FORWARD if derivatives.get() < 2 else Rule.BACKWARD
        with setting(transforming, True), setting(running_rule, role):
            run = (lambda *args: (self._function(*args), None)) if is_nested else self._forward
            output, residuals = run(*trees.with_leaves(args, passed))
        written = (n for n in marks if passed[n]._node is not marks[n])
        write_back(ArgumentWrite(given[n], firsts[n], passed[n]._node) for n in written)
        values = _nodes(output)
        self._check_closure(values, set(marks.values()))
        forms = _form(args), _form(residuals), _form(output)

        def rule(saved: Sequence[Node], gradients: Sequence[Node]) -> dict[int, Node]:
            with (
                setting(recording, True),
                setting(transforming, True),
                setting(running_rule, Rule.BACKWARD),
            ):
                args, residuals, gradient = _with_nodes(forms, [*saved, *gradients])
                return self._backward(
                    args, self._forward(*args)[1] if is_nested else residuals, gradient
                )

        return _with_nodes(output, custom.with_rule(values, [*arguments, *_nodes(residuals)], rule))

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if kwargs.keys() & bound.kwargs.keys():
            raise TypeError(f"the rules of {self._name} take only arguments that can be positional")
        return bound.args

    def _forward(self, *args: Any) -> Sequence[Any]:
        assert self._rules
        with setting(_in_forward_rule, (*_in_forward_rule.get(), self)):
            result = self._rules[0](*args)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"the fwd rule of {self._name} must return a pair (output, residuals)")
        return result

    def _backward(self, args: Sequence[Any], residuals: Any, gradient: Any) -> dict[int, Node]:
        assert self._rules
        fixed = sorted(argument_positions(self._nondiff_argnums, len(args), "nondiff_argnums"))
        given = self._rules[1](*(args[n] for n in fixed), residuals, gradient)
        if not isinstance(given, tuple | list) or len(given) != len(args) - len(fixed):
            raise TypeError(
                f"the bwd rule of {self._name} must return a tuple of {len(args) - len(fixed)}: "
                "a gradient or None for each argument"
            )
        remaining = iter(given)
        for_each = [None if n in fixed else next(remaining) for n in range(len(args))]
        try:
            parts = trees.leaves_like(args, for_each, spread=(NoneType,))
            pairs = zip(trees.leaves(args), parts, strict=True)
            tensors = [(leaf, part) for leaf, part in pairs if isinstance(leaf, Tensor)]
            return {
                place: as_gradient_for(leaf._node, part)
                for place, (leaf, part) in enumerate(tensors)
                if part is not None and leaf.dtype in dtypes.INEXACT
            }
        except ValueError as error:
            raise ValueError(f"from the bwd rule of {self._name}: {error}") from None

    def _check_closure(self, values: Sequence[Node], arguments: set[Node]) -> None:
        """The rule gives gradients only to the arguments, so any other would silently get none."""

        def tracked_sources(node: Node) -> list[Node]:
            if node in arguments:
                return []
            found = [source for source in custom.sources(node) if source.tracking]
            if node.op is Op.VARIABLE or not found:
                raise TypeError(
                    f"{self._name} uses a tensor that needs a gradient but is not its argument; "
                    "pass it in, or detach() it"
                )
            return found

        topological((value for value in values if value.tracking), tracked_sources)


def _nodes(tree: Any) -> list[Node]:
    return [leaf._node for leaf in trees.leaves(tree) if isinstance(leaf, Tensor)]


def _form(tree: Any) -> Any:
    """The tree with the class in place of each tensor, so that it keeps none alive."""
    return trees.map_leaves(lambda leaf: Tensor if isinstance(leaf, Tensor) else leaf, tree)


def _with_nodes(tree: Any, nodes: Sequence[Node]) -> Any:
    """A tree, or its form, with other tensors."""
    remaining = map(Tensor._of, nodes)
    return trees.map_leaves(lambda leaf: next(remaining) if leaf is Tensor else leaf, _form(tree))
