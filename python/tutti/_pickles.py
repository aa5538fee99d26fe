"""Pickles calls for the ranks, and their results for the master, so that all ranks act alike.

Plain cloudpickle would not do, because rank 0 shares its process with the user's program:
- It pickles what is in a module by name. Rank 0 would see the module as the program has changed it,
  and the workers as it is on disk. So the program's own modules go by value, as __main__ does.
- It knows a class that comes back to the process which sent it, and overwrites the original. So the
  ranks make their copies under other ids, and results map those back.
"""

import functools
import io
import marshal
import os
import pickle
import sys
import sysconfig
import threading
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ._errors import Error

_COPY = "copy of "
_registering = threading.RLock()  # cloudpickle has one list of by-value modules for all threads.


@functools.cache
def _is_own(file: str, folders: tuple[str, ...]) -> bool:
    """Whether a module is source beside the script or in the working folder, and not installed."""
    libraries = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(__file__) + os.sep)
    return (
        file.endswith(".py")
        and file.startswith(folders)
        and not file.startswith(libraries)
        and not {"site-packages", "dist-packages"} & set(file.split(os.sep))
    )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, copies_modules: bool) -> None:
        super().__init__(file)
        folders = {os.getcwd(), os.path.abspath(sys.path[0])} if copies_modules else set()
        self._folders = tuple(os.path.join(folder, "") for folder in folders)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name.
            return marshal.loads, (marshal.dumps(value),)
        is_module = isinstance(value, ModuleType)
        if not is_module and not isinstance(value, (type, FunctionType)):
            return NotImplemented
        module = value if is_module else sys.modules.get(value.__module__)
        if module is None or not _is_own(vars(module).get("__file__") or "", self._folders):
            return super().reducer_override(value)
        with _registering:
            was_listed = module.__name__ in cloudpickle.list_registry_pickle_by_value()
            cloudpickle.register_pickle_by_value(module)
            try:
                if is_module:
                    return self.dispatch_table[ModuleType](value)
                return super().reducer_override(value)
            finally:
                if not was_listed:
                    cloudpickle.unregister_pickle_by_value(module)


class _Unpickler(pickle.Unpickler):
    """Steps in at the two functions by which a pickle makes a class and then fills it."""

    def __init__(self, data: bytes, makes_copies: bool) -> None:
        super().__init__(io.BytesIO(data))
        self._makes_copies = makes_copies
        self._originals: list[type] = []

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name in (
            "_make_skeleton_class",
            "_make_skeleton_enum",
        ):
            return functools.partial(self._make, found)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if kind in self._originals else found(kind, state)
        return found

    def _make(self, make: Any, *arguments: Any) -> Any:
        *first, key, last = arguments
        key = _COPY + key if self._makes_copies else key.removeprefix(_COPY)
        known = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(key)
        if known is not None and not self._makes_copies:
            self._originals.append(known)
        return make(*first, key, last)


def _dump(value: Any, what: str, copies_modules: bool) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file, copies_modules).dump(value)
    except Exception as error:
        raise Error(
            f"cannot pickle {what}: {error}. Make such an object on the worker and keep it "
            "in worker.state, and refer to a variable by its name"
        ) from error
    return file.getvalue()


def dump_call(function: Any, *more: Any) -> bytes:
    """Pickles a call, with where this process finds its modules and files."""
    if not callable(function):
        raise Error(f"expected a function, not {function!r}")
    call = _dump((function, *more), "the function or its arguments for the workers", True)
    return pickle.dumps((sys.path, os.getcwd(), call))


def load_call(data: bytes, on_worker: bool) -> Any:
    path, folder, call = pickle.loads(data)
    if on_worker:
        sys.path[:] = path
        os.chdir(folder)
    return _Unpickler(call, makes_copies=True).load()


def dump_result(value: Any) -> bytes:
    return _dump(value, "the task's result", False)


def load_result(data: bytes) -> Any:
    return _Unpickler(data, makes_copies=False).load()
