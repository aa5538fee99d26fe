"""What a function can see besides its arguments: modules, closures, globals, and their attributes.

A capture is valid only while all of that stays the same, but for the values in tensors. So each
call surveys it again. The survey also lists the tensors, in an order that a capture can refer to.
"""

import contextlib
import functools
import operator
import os
import random
import sys
import sysconfig
import types
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .._errors import Error
from . import _private

_ATOMS = frozenset(
    [bool, int, str, bytes, complex, type(None), torch.dtype, torch.device, torch.Size]
)
_OPAQUE = (
    "logging",
    "threading",
    "io",
    "_io",
    "torch",
    "tutti",
    "numpy",
    "weakref",
    "typing",
    "_abc",
)
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_LONGEST = (
    2000  # Of a longer container only the length counts, and of a large array so many elements.
)
_LARGE_BYTES = 1 << 20
_DEEPEST = 8  # So many objects that are no modules are followed, one inside the other.
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@functools.cache
def is_library(file: str) -> bool:
    return (
        file.startswith((sysconfig.get_path("stdlib"), _PACKAGE, "<frozen"))
        or "site-packages" in file
        or "dist-packages" in file
    )


@functools.lru_cache(1024)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [
        name
        for item in code.co_consts
        if isinstance(item, types.CodeType)
        for name in _names_in(item)
    ]
    return tuple(dict.fromkeys([*code.co_names, *inner]))


@functools.lru_cache(1024)
def _own_attributes(kind: type) -> tuple[tuple[type, str], ...]:
    """Lists what the user's own classes define."""

    def is_own(base: type) -> bool:
        return base.__module__ == "__main__" or _is_own_module(sys.modules.get(base.__module__))

    return tuple(
        (base, name)
        for base in kind.__mro__
        if is_own(base)
        for name in vars(base)
        if name in ("__call__", "__init__", "__getattr__", "__getitem__")
        or not name.startswith("__")
    )


def _is_own_module(module: Any) -> bool:
    return isinstance(module, types.ModuleType) and not is_library(
        vars(module).get("__file__") or "<frozen"
    )


def _items_of(container: Any) -> list[Any]:
    return (
        [each for pair in container.items() for each in pair]
        if isinstance(container, dict)
        else list(container)
    )


def _digest(array: np.ndarray[Any, Any]) -> Any:
    if array.nbytes <= _LARGE_BYTES:
        return array.shape, zlib.crc32(array.tobytes())
    return array.shape, id(array), array.flat[:: array.size // _LONGEST + 1].tobytes()


class Survey:
    """One look at everything that can be reached from some roots."""

    def __init__(self, roots: Iterable[Any], *, names: bool = False) -> None:
        self.facts: list[Any] = []  # Equal surroundings give equal facts.
        self.tensors: list[torch.Tensor] = []
        self.registered: set[int] = (
            set()
        )  # The positions of the parameters and buffers among those.
        self.modules: list[torch.nn.Module] = []
        self.has_fakes = False  # Whether a capture has left one of its tensors here.
        # With `names`: the path to each tensor and module by its id, and to each fact.
        self.names: dict[int, str] = {}
        self.paths: list[str] = []
        self._naming = names
        self._contents: list[tuple[Any, Any]] = []  # With `names`: each container, and a copy.
        self._words: set[str] = set()  # The names in the user's code so far.
        self._seen: dict[int, int] = {}
        self._places: dict[int, int] = {}
        with _private.without_subclasses():
            for root in roots:
                self._visit(root, "", 0)
        self.facts.append(tuple(map(id, _private.global_hooks())))
        self.paths.append("a global hook")

    def _note(self, fact: Any, path: str) -> None:
        self.facts.append(fact)
        if self._naming:
            self.paths.append(path)

    def _entries(self, entries: Iterable[tuple[Any, Any]], path: str, depth: int) -> None:
        if self._naming:
            for name, value in entries:
                inner = (
                    path if name in ("_parameters", "_buffers", "_modules") else f"{path}.{name}"
                )
                self._note(name, inner.lstrip("."))
                self._visit(value, inner.lstrip("."), depth)
            return
        facts = self.facts  # The same as above, but each call waits for this.
        for name, value in entries:
            facts.append(name)
            if type(value) in _ATOMS:
                facts.append(value)
            else:
                self._visit(value, "", depth)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if type(value) in _ATOMS:
            self._note(value, path)
        elif isinstance(value, (float, np.generic)):
            self._note(repr(value), path)  # NaN is not equal to itself.
        elif isinstance(value, torch.Tensor):
            self._tensor(value, path)
        elif isinstance(value, _CONTAINERS):
            self._note(len(value), path)
            self._remember(value)
            if 0 < len(value) <= _LONGEST and (
                isinstance(value, tuple) or self._is_new(value, path)
            ):
                self._entries(
                    value.items() if isinstance(value, dict) else enumerate(value), path, depth
                )
        elif self._is_new(value, path):
            self._object(value, path, depth)

    def _remember(self, container: Any) -> None:
        if self._naming and not isinstance(container, (tuple, frozenset)):
            self._contents.append((container, _items_of(container)))

    def restore(self) -> None:
        """Undoes what a capture has done to containers and attributes. It needs `names`."""
        for container, before in self._contents:
            now = _items_of(container)
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                continue
            container.clear()
            if isinstance(container, dict):
                container.update(zip(before[::2], before[1::2]))
            else:
                (container.update if isinstance(container, set) else container.extend)(before)

    def _is_new(self, value: Any, path: str) -> bool:
        if id(value) in self._seen:
            self._note(self._seen[id(value)], path)
            return False
        self._seen[id(value)] = len(self._seen)
        return True

    def _tensor(self, tensor: torch.Tensor, path: str) -> None:
        if _private.is_fake(tensor):
            self.has_fakes = True
            return self._note("fake", path)
        if torch.nn.parameter.is_lazy(tensor):
            raise Error("the model has a lazy layer without weights; call the model once first")
        place = self._places.setdefault(id(tensor), len(self.tensors))
        if place == len(self.tensors):
            self.tensors.append(tensor)
            if isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and tensor.is_leaf):
                self.registered.add(place)
            if self._naming:
                self.names[id(tensor)] = path
        self._note(
            (
                place,
                tensor.shape,
                tensor.dtype,
                tensor.requires_grad,
                _private.has_backward_hooks(tensor),
            ),
            path,
        )

    def _object(self, value: Any, path: str, depth: int) -> None:
        kind: type = type(value)
        if isinstance(value, torch.nn.Module):
            self._note(id(value), path)
            self._remember(vars(value))
            self.modules.append(value)
            if self._naming:
                self.names[id(value)] = path
            self._class(kind, path, 0)
            skipped = _private.BOOKKEEPING
            self._entries([item for item in vars(value).items() if item[0] not in skipped], path, 0)
            self.registered.update(
                self._places[id(buffer)]
                for buffer in _private.tables_of(value)[1].values()
                if id(buffer) in self._places
            )
        elif isinstance(value, types.FunctionType):
            self._function(value, path, depth)
        elif isinstance(value, types.MethodType):
            self._entries([("self", value.__self__), ("method", value.__func__)], path, depth)
        elif isinstance(value, (staticmethod, classmethod, property)):
            self._visit(value.fget if isinstance(value, property) else value.__func__, path, depth)
        elif isinstance(value, type):
            self._note(value, path)
            self._class(value, path, depth)
        elif isinstance(value, (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)):
            # These change at each step, so only what the code names counts, as `_last_lr` for
            # get_last_lr.
            self._entries(
                [
                    (name, each)
                    for name, each in vars(value).items()
                    if name in self._words or "get" + name in self._words
                ],
                path,
                depth + 1,
            )
        elif isinstance(value, functools.partial):
            self._entries(
                [("func", value.func), ("args", value.args), *value.keywords.items()], path, depth
            )
        elif isinstance(value, np.ndarray):
            self._note(_digest(value), path)
        elif isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
            self._note(hash(str(value.__reduce__()[2] or value.bit_generator.state)), path)  # type: ignore[union-attr]
        elif (
            depth >= _DEEPEST
            or isinstance(value, types.ModuleType)
            or (
                kind.__module__.partition(".")[0] in _OPAQUE
                and "distributions" not in kind.__module__
            )
        ):
            self._note(id(value), path)
        else:
            attributes = getattr(value, "__dict__", {})
            slots = [
                (name, getattr(value, name, None))
                for base, name in _own_attributes(kind)
                if isinstance(vars(base).get(name), types.MemberDescriptorType)
            ]
            self._note(kind if attributes or slots else id(value), path)
            self._remember(attributes)
            self._class(kind, path, depth + 1)
            self._entries([*attributes.items(), *slots], path, depth + 1)

    def _class(self, kind: type, path: str, depth: int) -> None:
        # The user's methods are followed for the globals that they read.
        if (own := _own_attributes(kind)) and self._is_new(own, path):
            self._entries(
                [(name, vars(base).get(name)) for base, name in own], kind.__name__, depth
            )

    def _function(self, function: types.FunctionType, path: str, depth: int) -> None:
        code = function.__code__
        self._note(id(code), path)
        seen = [("defaults", function.__defaults__), ("defaults", function.__kwdefaults__)]
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with contextlib.suppress(ValueError):  # The cell is empty.
                seen.append((name, cell.cell_contents))
        if not is_library(code.co_filename):
            names, scope = _names_in(code), function.__globals__
            self._words.update(names)
            for name in filter(scope.__contains__, names):
                seen.append((name, value := scope[name]))
                # As in `config.RATE`, where config is one of the user's own modules.
                if _is_own_module(value):
                    seen += [
                        (f"{name}.{each}", vars(value)[each])
                        for each in names
                        if each in vars(value)
                    ]
        self._entries(seen, "", depth + is_library(code.co_filename))

    def equals(self, other: "Survey") -> bool:
        """Whether the two have found the same facts, and the very same tensors."""
        return self.facts == other.facts and all(map(operator.is_, self.tensors, other.tensors))

    def first_difference(self, other: "Survey") -> str | None:
        """Returns the path to the first fact that differs. This survey must have names."""
        for path, ours, theirs in zip(self.paths, self.facts, other.facts):
            if ours != theirs:
                return path
        return None if len(self.facts) == len(other.facts) else "an attribute"
