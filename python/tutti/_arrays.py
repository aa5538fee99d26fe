"""Converts what the extension cannot read in place: other strides, lists, numbers and slices."""

import mmap
import reprlib
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ._errors import Error

_DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64", "bfloat16", "float16")
_SHORT_NAMES = dict(zip(("bool", "u8", "i32", "i64", "f32", "f64", "bf16", "f16"), _DTYPES))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_ADVICE = {"f": "float32", "i": "int64", "u": "int64"}


def dtype_name(given: Any) -> str:
    """Takes what numpy.dtype does. The names in messages, such as "u8", mean what they do there."""
    try:
        dtype = np.dtype(_SHORT_NAMES.get(given, given) if isinstance(given, str) else given)
    except (TypeError, ValueError):
        raise Error(f"{given!r} is no dtype; use one of NumPy's {', '.join(_DTYPES)}") from None
    if dtype.name not in _DTYPES:
        raise Error(f"tutti has no {dtype}; use one of {', '.join(_DTYPES)}")
    return dtype.name


def bits_of_bfloat16(given: Any) -> npt.NDArray[np.uint16] | None:
    """NumPy shares no bfloat16 through DLPack or as a buffer, so the extension reads its bits."""
    is_plain = isinstance(given, np.ndarray) and not np.ma.is_masked(given)
    return given.view(np.uint16) if is_plain and given.dtype == BFLOAT16 else None


def _as_numpy(value: Any) -> npt.NDArray[Any]:
    try:
        if isinstance(value, (np.ndarray, type)) or not hasattr(value, "__dlpack__"):
            return np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(
            f"cannot read this {type(value).__name__} as an array in CPU memory, of one of "
            f"{', '.join(_DTYPES)}; convert it first ({error})"
        ) from None


def _from_numbers(
    value: Any, array: npt.NDArray[Any], dtype: np.dtype[Any] | None
) -> npt.NDArray[Any]:
    """Python's numbers have no dtype of their own, so they take the one that is wanted."""
    if dtype is None:
        return array.astype(np.float32) if array.dtype.kind == "f" else array
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(converted, array):
        raise Error(f"{array[converted != array].flat[0]} does not fit in {dtype}")
    # Beside a float, a large integer was rounded on its way into `array`.
    return np.array(value, dtype) if array.dtype.kind == "f" else converted


def rows_of(batch: Any, length: int | None) -> slice | npt.NDArray[Any]:
    """Returns a slice with two bounds and no step, or else indices."""
    if isinstance(batch, slice):
        try:
            if length is None and (batch.stop is None or min(batch.start or 0, batch.stop) < 0):
                raise Error(
                    f"{batch} needs a stop and no negative bound, since no argument tells "
                    "how many rows there are"
                )
            batch = range(*batch.indices(batch.stop if length is None else length))
        except (TypeError, ValueError) as error:
            raise Error(f"the batch {batch} is not valid: {error}") from None
    if isinstance(batch, range) and batch.step == 1:
        return slice(batch.start, max(batch.start, batch.stop))
    indices = _as_numpy(batch)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise Error(
            "a batch is a slice, or a list or array of indices with one axis, not "
            f"{indices.dtype}{list(indices.shape)}"
        )
    if indices.dtype != bool:
        return np.ascontiguousarray(indices, np.int64)
    if length not in (None, len(indices)):
        raise Error(f"the batch is a mask of {len(indices)} rows, but there are {length}")
    return np.flatnonzero(indices)


def dense(value: Any, dtype: np.dtype[Any] | None, batch: Any) -> npt.NDArray[Any]:
    """Returns a row-major copy. With a batch, the rows outside it are neither read nor stored."""
    if np.ma.is_masked(value):
        raise Error(
            "tutti would ignore this array's mask; replace what is masked by .filled(value)"
        )
    array = _as_numpy(value)
    if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
        raise Error(
            f"expected an array or a number, not the {type(value).__name__} {reprlib.repr(value)}"
        )
    is_weak = isinstance(value, np.generic) and dtype is not None
    if is_weak or type(value) in (bool, int, float, list, tuple, range):
        array = _from_numbers(value, array, dtype)
    if array.dtype.name not in _DTYPES:
        wanted = _ADVICE[array.dtype.kind] if dtype is None else dtype
        raise Error(f"tutti has no {array.dtype}; convert the array by .astype(np.{wanted})")
    native = np.dtype(array.dtype.name)
    if batch is None or array.ndim == 0 or array.size == 0:
        return np.array(array, native, order="C")
    rows = rows_of(batch, len(array))
    if not isinstance(rows, slice):
        rows = rows[(rows >= 0) & (rows < len(array))]  # The call refuses the others.
    copy = _untouched(array.shape, array.nbytes, native)
    copy[rows] = array[rows]
    return copy


def _untouched(shape: tuple[int, ...], size: int, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Returns zeros that take memory only where they are written, however many they are."""
    no_reserve = 0x4000  # Linux's MAP_NORESERVE, which Python has only from 3.13 on.
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | no_reserve)
    pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype).reshape(shape)
