"""Stands between the user's Python and PyTorch while that is exported.

Every call of a PyTorch function passes through Watch, which
- puts the graph's input in place of each real tensor, so that the model itself is never touched;
- notes the user's line and module, and whether autograd follows the result, which export forgets;
- refuses what a graph would lose without a word.
"""

import os
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch
import torch.fx.traceback
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._errors import Error
from .._lines import Line, line_of, users_line
from . import _custom_ops, _private

_HIDDEN = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(os.__file__) + os.sep + "contextlib",
)
_IN_PLACE = frozenset(
    [
        "__setitem__",
        *(f"__i{name}__" for name in "add sub mul truediv floordiv mod pow and or xor".split()),
    ]
)
_METADATA = frozenset(["__get__", "__set__", "requires_grad_", "size", "dim"])
_TRANSPOSES = (Tensor.T, Tensor.mT, Tensor.H, Tensor.mH)
_BACKWARD_HOOKS = (Tensor.register_hook, Tensor.register_post_accumulate_grad_hook)


@dataclass
class Origin:
    """One call of a PyTorch function. Its nodes hold its position as their `stack_trace`."""

    line: Line
    has_gradient: bool = True
    autocasts: bool = False


def is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_HIDDEN)


def _random_states() -> Any:
    _, key, *rest = np.random.get_state()
    return random.getstate(), bytes(key), rest  # type: ignore[arg-type]


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def _map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(change, item) for item in value)
    if type(value) is dict:
        return {key: _map_tensors(change, item) for key, item in value.items()}
    return change(value) if isinstance(value, Tensor) else value


def _guard_slices(x: Tensor, key: Any) -> None:
    """Asks of each bound where it lies. Export answers by the example, and then assumes that."""
    items = [item for item in (key if isinstance(key, tuple) else (key,)) if item is not None]
    cut = next((at for at, item in enumerate(items) if item is Ellipsis), len(items))
    for item, length in [*zip(items[:cut], x.shape), *zip(items[:cut:-1], reversed(x.shape))]:
        for bound in (item.start, item.stop) if isinstance(item, slice) else ():
            if isinstance(bound, (int, torch.SymInt)):
                bool(-bound <= length if bound < 0 else bound <= length)


class Watch(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, stand_ins: dict[int, Tensor], names: dict[int, str]) -> None:
        """Both dicts go by id: the inputs for real tensors, and the names of modules."""
        super().__init__()
        self._stand_ins, self._names = stand_ins, names
        self._trained = {id(each) for each in stand_ins.values() if each.requires_grad}
        self._outside = sys._getframe(1)  # From this frame on, the stack is export's own.
        self.origins: list[Origin] = []
        self.autocasts = [False]  # For each open `with torch.autocast`, whether it is on.
        self.strangers: dict[int, Any] = {}  # The tensors and modules that neither dict has.
        # The globals of code that has fixed a size by len().
        self.scopes_of_len: dict[int, dict[str, Any]] = {}
        self._random = _random_states()
        self._draws: list[Tensor] = []  # What torch.rand has returned.
        self._detached: list[Tensor] = []  # These share memory with values that have gradients.

    def stand_in(self, value: Any) -> Any:
        return _map_tensors(self._stand_in, value)

    def _stand_in(self, tensor: Tensor) -> Tensor:
        if not _private.is_fake(tensor) and id(tensor) not in self._stand_ins:
            self.strangers[id(tensor)] = tensor
        return self._stand_ins.get(id(tensor), tensor)

    def _line(self) -> Line:
        """Returns the innermost line outside PyTorch, with the innermost module."""
        frame: FrameType | None = sys._getframe()
        users, module = None, None
        while (
            frame is not None and frame is not self._outside and (users is None or module is None)
        ):
            code = frame.f_code
            if users is None and is_users(frame):
                users = frame
            if module is None and code.co_name == "forward" and code.co_argcount > 0:
                module = frame.f_locals.get(code.co_varnames[0])
                module = module if isinstance(module, torch.nn.Module) else None
            frame = frame.f_back
        if module is not None and id(module) not in self._names:
            self.strangers[id(module)] = module
        return line_of(users, self._names.get(id(module), "")) if users else users_line()

    def check_randomness(self, line: Line) -> None:
        if _random_states() != self._random:
            raise Error(
                f"{line}: a random number came from NumPy or Python just before this, and every "
                "call would reuse it; draw it by torch.rand, or pass it in the batch"
            )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Export would move a block under no_grad into a graph of its own, where its nodes lose
        # their origins.
        if _private.switches_gradients(function):
            return _private.call_untraced(function, *args)
        args, kwargs = self.stand_in((tuple(args), dict(kwargs or {})))
        name = getattr(function, "__name__", "")
        if name == "__get__" and function.__self__ is Tensor.data:
            function, name = Tensor.detach, "detach"  # Export loses sight of `.data`.
        origin = Origin(line := self._line(), autocasts=self.autocasts[-1])
        changed = self._check_effects(function, name, args, kwargs, line)
        if name in _METADATA and getattr(function, "__self__", None) not in _TRANSPOSES:
            return self._call(function, args, kwargs, origin, changed)
        self.check_randomness(line)
        if self._is_impossible_draw(name, args):
            return False
        self._note_sizes(name, args)

        args, kwargs = _map_tensors(lambda each: self._if_frozen(each, line), (args, kwargs))
        replacement = (
            _private.assert_all
            if _private.validates(function)
            else _custom_ops.REPLACEMENTS.get(function, function)
        )
        try:
            result = self._call(replacement, args, kwargs, origin, changed)
        except Error as error:
            raise Error(f"{line}: {error}") from None
        if function is torch.rand:
            self._draws.append(result)
        if name == "detach" and args[0].requires_grad:
            self._detached.append(result)
        return result if torch.is_grad_enabled() else self._without_views(result, args, line)

    def _note_sizes(self, name: str, args: Any) -> None:
        if name == "__len__" and args[0].dim() and isinstance(args[0].shape[0], torch.SymInt):
            caller = sys._getframe(1)
            while not is_users(caller) and caller.f_back:
                caller = caller.f_back
            self.scopes_of_len[id(caller.f_globals)] = caller.f_globals
        if name in ("__getitem__", "__setitem__") and _private.SLICES_NEED_GUARDS:
            _guard_slices(*args[:2])

    def _without_views(self, result: Any, args: Any, line: Line) -> Any:
        """A view that is taken under no_grad claims to require a gradient, and passes none on."""
        given = set(map(id, _tensors_in(args)))

        def cut(each: Tensor) -> Tensor:
            is_view = each.requires_grad and id(each) not in given
            return self._detach(each, line) if is_view else each

        return _map_tensors(cut, result)

    def _call(
        self, function: Any, args: Any, kwargs: Any, origin: Origin, changed: list[Tensor]
    ) -> Any:
        torch.fx.traceback.set_stack_trace([str(len(self.origins))])
        self.origins.append(origin)
        result = function(*args, **kwargs)
        origin.has_gradient = any(tensor.requires_grad for tensor in _tensors_in([result, changed]))
        return result

    def _detach(self, tensor: Tensor, line: Line) -> Tensor:
        self._detached.append(self._call(Tensor.detach, [tensor], {}, Origin(line), []))
        return self._detached[-1]

    def _if_frozen(self, tensor: Tensor, line: Line) -> Tensor:
        """A weight may be frozen for part of the loss, as a GAN's discriminator is."""
        return (
            self._detach(tensor, line)
            if id(tensor) in self._trained and not tensor.requires_grad
            else tensor
        )

    def check_flags(self, line: Line) -> None:
        if any(
            each.requires_grad != (id(each) in self._trained) for each in self._stand_ins.values()
        ):
            raise Error(
                f"{line}: the function leaves `requires_grad` of a weight changed; do that between "
                "calls"
            )

    def _check_effects(
        self, function: Any, name: str, args: Any, kwargs: Any, line: Line
    ) -> list[Tensor]:
        """Returns the tensors that the call changes in place."""
        if function in _BACKWARD_HOOKS and args[0].requires_grad:
            raise Error(
                f"{line}: tutti computes the gradients itself, and cannot call a hook on one"
            )
        if function in (torch.autograd.grad, torch.autograd.backward, Tensor.backward):
            raise Error(
                f"{line}: tutti cannot take a gradient inside a captured function; return the loss"
            )
        if name == "__set__" and function.__self__ is Tensor.data:
            raise Error(
                f"{line}: a graph cannot assign to `.data`; use `.copy_` under torch.no_grad()"
            )
        if kwargs.get("generator") is not None:
            raise Error(f"{line}: tutti draws from the team's seed, so leave out `generator`")
        is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
        changed = _tensors_in(args[0] if is_in_place and args else kwargs.get("out"))
        if name == "detach_" and args[0].requires_grad:
            raise Error(f"{line}: a graph loses detach_(); write x = x.detach()")
        if name == "requires_grad_":
            return changed
        for tensor in changed:
            if tensor.requires_grad and torch.is_grad_enabled():
                continue
            if tensor.requires_grad or _private.storage_id(tensor) in map(
                _private.storage_id, self._detached
            ):
                raise Error(
                    f"{line}: {name} changes a value that has a gradient, where autograd does "
                    "not see it; compute a new value, or change a parameter between steps"
                )
        return changed

    def _is_impossible_draw(self, name: str, args: Any) -> bool:
        """LayerDrop branches on `torch.rand([]) < rate`, which is known if the rate is zero."""
        return (
            name in ("lt", "__lt__")
            and any(args[0] is draw for draw in self._draws)
            and args[0].dim() == 0
            and isinstance(args[1], (int, float))
            and args[1] <= 0
        )
