"""Keeps PyTorch's parameters, buffers and optimizer state in a team's variables.

Each tensor has a Slot, which all functions of the team share. On the CPU the tensor is moved onto
the variable's own memory, so there is one copy and nothing to synchronise. A GPU's memory cannot be
viewed, so there the tensor is a mirror, which is refreshed when anything touches it.
"""

import functools
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _core as tt
from .._errors import Error
from . import _private
from ._tensors import as_array, as_tensor, stored_dtype_of


class Slot:
    """A variable, and the tensor that stands for it."""

    def __init__(self, team: tt.Team, name: str, tensor: Tensor) -> None:
        self._team = weakref.proxy(team)
        self.variable = tt.shared(name, np.zeros(tensor.shape, stored_dtype_of(tensor.dtype)))
        self.address = 0  # Of the tensor's elements.

    def take(self, tensor: Tensor) -> bool:
        """Makes the variable hold this tensor's value, unless it still serves another tensor."""
        raise NotImplementedError

    def changed(self) -> None:
        """A call is about to update the variable."""

    def mirrors(self, tensor: Tensor) -> bool:
        """Whether the variable is on a GPU, and `take` would have nothing to do."""
        return _mirrors.get(id(tensor)) is self and tensor.data_ptr() == self.address


class _View(Slot):
    def __init__(self, team: tt.Team, name: str, tensor: Tensor) -> None:
        super().__init__(team, name, tensor)
        self._memory = team.view(self.variable)
        self._lease: Any = lambda: None  # It lives while any tensor lies on the memory.

    def take(self, tensor: Tensor) -> bool:
        if tensor.data_ptr() == self.address and tensor.is_contiguous():
            return True
        # The program has assigned to `.data`, or replaced the tensor. If it has kept the old one,
        # as it does to swap an average in and out, that must keep its value.
        if self._lease() is not None:
            return False
        lease = self._memory.view()
        self._lease = weakref.ref(lease)
        with torch.inference_mode(False):
            tensor.data = as_tensor(lease).copy_(tensor.detach())
        self.address = tensor.data_ptr()
        if self._team.hosts > 1:  # As under DDP, all hosts start from the first one's weights.
            self._team.broadcast(self.variable)
        return True


@functools.cache
def _watched(kind: type) -> type:
    """Returns a subclass for a tensor that no one has touched since its variable got its value."""

    def on_touch(_: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        pending = [args, list((kwargs or {}).values())]
        while pending:
            if isinstance(item := pending.pop(), (list, tuple)):
                pending += item
            elif id(item) in _mirrors:
                _mirrors[id(item)].release()
        return function(*args, **(kwargs or {}))

    def copy(tensor: Tensor, memo: Any) -> Any:
        _mirrors[id(tensor)].release()
        return tensor.__deepcopy__(memo)

    def reduce(tensor: Tensor, protocol: int) -> Any:
        _mirrors[id(tensor)].release()
        return tensor.__reduce_ex__(protocol)

    return type(
        kind.__name__,
        (kind,),
        {
            "__torch_function__": classmethod(on_touch),
            "__slots__": (),
            "__deepcopy__": copy,
            "__reduce_ex__": reduce,
        },
    )


_mirrors: dict[int, "_Mirror"] = {}  # Those whose tensors are being watched, by the tensor's id.


def releases() -> int:
    """How often a program has touched a tensor whose variable is on a GPU."""
    return _Mirror.releases


class _Mirror(Slot):
    releases = 0

    def __init__(self, team: tt.Team, name: str, tensor: Tensor) -> None:
        super().__init__(team, name, tensor)
        self._team = team
        self._tensor: Any = lambda: None
        self._is_stale = False

    def take(self, tensor: Tensor) -> bool:
        if _mirrors.get(key := id(tensor)) is self:
            return True
        if self._tensor() is not None and self._tensor() is not tensor:
            return False
        if key in _mirrors:  # Another team has it.
            _mirrors[key].release()
        self._team.broadcast(self.variable, as_array(tensor))
        self._tensor, self._is_stale = weakref.ref(tensor, lambda _: _mirrors.pop(key, None)), False
        self.address = tensor.data_ptr()
        _mirrors[key], tensor.__class__ = self, _watched(tensor.__class__)
        return True

    def changed(self) -> None:
        self.take(self._tensor())  # Something may have touched it since the call was prepared.
        self._is_stale = True

    def release(self) -> None:
        """Gives the tensor its class and the variable's value. The next call reads it again."""
        if (tensor := self._tensor()) is None or _mirrors.get(id(tensor)) is not self:
            return
        value = self._team.get(self.variable) if self._is_stale else None
        del _mirrors[id(tensor)]
        _Mirror.releases += 1
        tensor.__class__ = type(tensor).__base__
        if value is not None:
            as_array(tensor)[...] = value


def _release_all(slots: "weakref.WeakValueDictionary[Any, Slot]") -> None:
    for slot in list(slots.values()):
        if isinstance(slot, _Mirror):
            slot.release()


def check_apart(tensors: dict[str, Tensor], moved: Collection[str]) -> None:
    """Two tensors that share memory would stop doing so once one of them has a variable."""
    spans = []
    with _private.without_subclasses():
        for name, tensor in tensors.items():
            if tensor.layout == torch.strided and tensor.numel() > 0:
                last = sum(
                    (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride())
                )
                spans.append(
                    (tensor.data_ptr(), tensor.data_ptr() + last * tensor.element_size(), name)
                )
    spans.sort()
    for (_, end, first), (begin, _, second) in zip(spans, spans[1:]):
        if begin <= end and (first in moved or second in moved):
            raise Error(
                f"{first} and {second} are two tensors on one memory; to tie weights, assign the "
                "same Parameter to both, and otherwise clone one"
            )


def slot_for(team: tt.Team, name: str, tensor: Tensor) -> Slot:
    """Returns the tensor's slot, which then holds its value. It makes one if need be."""
    if "slots" not in team._memory:
        team._memory["slots"] = weakref.WeakValueDictionary()
        team._memory.setdefault("closing", []).append(
            functools.partial(_release_all, team._memory["slots"])
        )
    slots = team._memory["slots"]
    if team.device != "cuda" and id(tensor) in _mirrors:
        _mirrors[id(tensor)].release()
    with _private.without_subclasses():
        if not tensor.is_cpu or tensor.layout != torch.strided:
            raise Error(
                f"{name} is a {tensor.layout} tensor on {tensor.device}; leave the model dense and "
                "on the CPU, and tutti puts it on the team's devices"
            )
        slot: Slot | None = slots.get((tensor.data_ptr(), tensor.shape, tensor.dtype))
        if slot is None or not take(team, slot, tensor):
            slot = (_Mirror if team.device == "cuda" else _View)(team, name, tensor)
            take(team, slot, tensor)
    return slot


def take(team: tt.Team, slot: Slot, tensor: Tensor) -> bool:
    """Slot.take, after which `slot_for` finds the slot. Subclasses must be turned off."""
    before = slot.address
    if not slot.take(tensor):
        return False
    if slot.address != before:
        team._memory["slots"].pop((before, tensor.shape, tensor.dtype), None)
        team._memory["slots"][slot.address, tensor.shape, tensor.dtype] = slot
    return True
