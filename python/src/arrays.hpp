// Arrays pass between tutti and Python without a copy where their layout allows it. They come in by
// DLPack or the buffer protocol, and go out as NumPy arrays. _arrays.py handles all other layouts.
#pragma once

#include "python/src/convert.hpp"

namespace tutti::python {

// Returns an array over the object's own memory, if that is dense, row-major and of a known dtype.
std::optional<Array> array_in_place(nb::handle given);

// The same, or else a copy. Lists and numbers take `dtype`. If `batch` is given, only the rows that
// it picks are copied, and the others read as zeros.
Array array_of(nb::handle given, std::optional<DType> dtype, nb::handle batch = nb::none());

// Converts a slice, or a list or array of indices. As in NumPy, a slice is cut to the `length`, if
// that is known.
Selection selection_of(nb::handle given, std::optional<std::int64_t> length);
using Batch = Typed<"tutti.typing.Selection">;

}  // namespace tutti::python
