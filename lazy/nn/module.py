"""Modules, which own parameters, and the containers that hold modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from lazy.tensor import Tensor, TensorLike


class Parameter(Tensor):
    """A tensor that `Module.parameters` finds."""

    def __init__(self, data: TensorLike, requires_grad: bool = True) -> None:
        super().__init__(data, requires_grad=requires_grad)


class Module:
    """Owns the parameters and modules that are its attributes. Subclasses define `forward`."""

    training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, member) for name, member in self._members() if isinstance(member, Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once, with dotted names."""
        seen: set[int] = set()
        waiting: list[tuple[str, Module]] = [("", self)]
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                below = [(_joined(path, name), child) for name, child in module.named_children()]
                waiting += reversed(below)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Each parameter once, even if it is shared."""
        seen: set[int] = set()
        for path, module in self.named_modules():
            for name, member in module._members():
                if isinstance(member, Parameter) and id(member) not in seen:
                    seen.add(id(member))
                    yield _joined(path, name), member

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


class ModuleList(Module):
    """A list whose modules are owned, which those in a plain list are not."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self._modules: list[Module] = []
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        if not isinstance(module, Module):
            raise TypeError(f"{type(self).__name__} holds modules, not {type(module).__name__}")
        self._modules.append(module)
        return self

    def _members(self) -> Iterable[tuple[str, Any]]:
        return [*((str(n), module) for n, module in enumerate(self._modules)), *super()._members()]

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules)

    def __getitem__(self, position: int) -> Module:
        return self._modules[position]


class Sequential(ModuleList):
    def __init__(self, *modules: Module) -> None:
        super().__init__(modules)

    def __getitem__(self, position: int | slice) -> Module:
        chosen = self._modules[position]
        return Sequential(*chosen) if isinstance(chosen, list) else chosen

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
