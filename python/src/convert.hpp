// Converts values between Python and tutti's C++ types. Convert<T> has, for one type:
//   in, out     how signatures and stubs name it as a parameter and as a result
//   from(h)     the C++ value, or else a tutti::Error that says what was expected
//   to(value)   the Python object
// nanobind's own casters may not throw, so they could only say "incompatible arguments". bind.hpp
// applies these to the parameters and results of functions. The GIL must be held throughout.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <sstream>
#include <vector>

#include "tutti/tutti.hpp"

namespace tutti::python {

namespace nb = nanobind;
using nb::detail::const_name;

template <class... Parts>
std::string text_of(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}
[[noreturn]] void refuse(nb::handle given, std::string_view expected);

// Returns something that the package defines in Python, such as "_arrays", "dense".
nb::object from_package(const char* module, const char* name);

// Keeps an object alive from C++ that may drop it on any thread, with or without the GIL.
std::shared_ptr<PyObject> hold(nb::handle object);

// Returns the items of a list or any other iterable. What is none, such as a number, counts as a
// list of one, and so do a string and an Expr.
std::vector<nb::object> items_of(nb::handle given);

// Numbers, strings and the bound classes are left to nanobind.
template <class T>
struct ByNanobind {
  static constexpr auto in = nb::detail::make_caster<T>::Name;
  static constexpr auto out = in;
  // Whether a function can take the object itself, by reference.
  static constexpr bool is_passed_on =
      nb::detail::is_base_caster_v<nb::detail::make_caster<T>> || std::is_base_of_v<nb::handle, T>;

  static T from(nb::handle given) {
    if constexpr (nb::detail::is_base_caster_v<nb::detail::make_caster<T>>) {
      if (!nb::isinstance<T>(given)) refuse(given, nb::type_name(nb::type<T>()).c_str());
      return nb::cast<const T&>(given);
    } else {
      T value{};
      if (nb::try_cast(given, value)) return value;
      refuse(given, std::is_same_v<T, bool>                    ? "True or False"
                    : std::is_unsigned_v<T>                    ? "an integer from 0 to 2**64 - 1"
                    : std::is_integral_v<T>                    ? "an integer of a usual size"
                    : std::is_floating_point_v<T>              ? "a number"
                    : std::is_same_v<T, std::filesystem::path> ? "a path"
                                                               : "a string");
    }
  }
  static nb::object to(T value) { return nb::cast(std::move(value)); }
};
template <class T>
struct Convert : ByNanobind<T> {};

template <>
struct Convert<std::filesystem::path> : ByNanobind<std::filesystem::path> {
  static constexpr auto in = const_name("str | os.PathLike[str]");
};

template <class T>
auto from_python(nb::handle given) {
  return Convert<T>::from(given);
}
template <class T>
nb::object to_python(const T& value) {
  return Convert<T>::to(value);
}

// Declares a conversion that some .cpp file defines. A type needs only the directions that it uses.
#define TUTTI_CONVERT(T, parameter, result)           \
  template <>                                         \
  struct Convert<T> {                                 \
    using Type = T;                                   \
    static constexpr auto in = const_name(parameter); \
    static constexpr auto out = const_name(result);   \
    static Type from(nb::handle given);               \
    static nb::object to(const Type& value);          \
  }

TUTTI_CONVERT(Array, "tutti.typing.ArrayLike", "tutti.typing.Array");
TUTTI_CONVERT(DType, "numpy.typing.DTypeLike", "numpy.dtype[typing.Any]");
TUTTI_CONVERT(Dim, "tutti.typing.DimLike", "tutti.typing.Extent");
TUTTI_CONVERT(Expr, "tutti.typing.ExprLike", "tutti._core.Expr");
TUTTI_CONVERT(Arg, "tutti.typing.ExprLike", "");
TUTTI_CONVERT(Operand, "tutti.typing.ExprLike", "");
TUTTI_CONVERT(Axis, "int", "");
TUTTI_CONVERT(Axes, "tutti.typing.Axes", "");
TUTTI_CONVERT(Size2, "int | tuple[int, int]", "");
TUTTI_CONVERT(Size3, "int | tuple[int, int, int]", "");
TUTTI_CONVERT(Update, "tutti.typing.UpdateLike", "tutti.Update");
TUTTI_CONVERT(std::vector<Update>, "tutti.typing.Updates", "list[tutti.Update]");
TUTTI_CONVERT(Recurrent, "", "tutti.Recurrent");

// A variable is always the same Python object, so that it can be a dict's key.
template <>
struct Convert<Shared> : ByNanobind<Shared> {
  static nb::object to(const Shared& variable);
};

// Calls `use` with the C++ number for a Python or NumPy scalar. Anything else gives nothing.
bool is_numpy_scalar(nb::handle given);
template <class Use>
auto with_number(nb::handle given, const Use& use) -> std::optional<decltype(use(0.0))> {
  if (PyBool_Check(given.ptr())) return use(given.is(Py_True));
  if (PyFloat_Check(given.ptr())) return use(PyFloat_AsDouble(given.ptr()));
  if (PyLong_Check(given.ptr())) {
    std::int64_t integer = 0;
    return nb::try_cast(given, integer) ? use(integer) : use(from_python<double>(given));
  }
  if (!is_numpy_scalar(given)) return std::nullopt;
  const nb::object plain = given.attr("item")();
  return is_numpy_scalar(plain) ? std::nullopt : with_number(plain, use);
}

// An enumeration is a string in Python: one of the names, which are given in C++'s order.
std::size_t position_among(nb::handle given, const std::vector<const char*>& names);
#define TUTTI_ENUMERATION(T, alias, ...)                                                         \
  template <>                                                                                    \
  struct Convert<T> {                                                                            \
    using Type = T;                                                                              \
    static constexpr auto in = const_name("tutti.typing." alias);                                \
    static constexpr auto out = in;                                                              \
    static Type from(nb::handle given) { return Type(position_among(given, {__VA_ARGS__})); }    \
    static nb::object to(Type value) { return nb::str(std::array{__VA_ARGS__}.at(int(value))); } \
  }

TUTTI_ENUMERATION(Reduce, "Reduce", "avg", "sum", "prod", "max", "min", "gather", "none");
TUTTI_ENUMERATION(Scope, "Scope", "team", "worker");
TUTTI_ENUMERATION(Precision, "Precision", "f32", "bf16");
TUTTI_ENUMERATION(Halves, "Halves", "widen", "keep");
TUTTI_ENUMERATION(Join, "Join", "stack", "concat");
TUTTI_ENUMERATION(DeviceKind, "Device", "automatic", "cpu", "cuda", "reference");
TUTTI_ENUMERATION(Cell, "Cell", "tanh", "relu", "lstm", "gru");
TUTTI_ENUMERATION(Interpolation, "Interpolation", "nearest", "linear");
TUTTI_ENUMERATION(nn::Sync, "Sync", "global", "average", "local");
TUTTI_ENUMERATION(nn::WeightLayout, "WeightLayout", "by_shapes", "lasagne", "pytorch");

template <class T>
struct Convert<std::optional<T>> {
  static constexpr auto in = Convert<T>::in + const_name(" | None");
  static constexpr auto out = Convert<T>::out + const_name(" | None");
  static std::optional<T> from(nb::handle given) {
    return given.is_none() ? std::nullopt : std::optional<T>(from_python<T>(given));
  }
  static nb::object to(const std::optional<T>& value) {
    return value ? to_python(*value) : nb::none();
  }
};

template <class T>
struct Convert<std::vector<T>> {
  static constexpr auto in =
      const_name("collections.abc.Iterable[") + Convert<T>::in + const_name("]");
  static constexpr auto out = const_name("list[") + Convert<T>::out + const_name("]");
  static std::vector<T> from(nb::handle given) {
    std::vector<T> values;
    for (const nb::object& item : items_of(given)) values.push_back(from_python<T>(item));
    return values;
  }
  static nb::object to(const std::vector<T>& values) {
    nb::list list;
    for (const T& value : values) list.append(to_python(value));
    return list;
  }
};

// A shape, which is a tuple as in NumPy.
template <class T>
struct Tuple {
  std::vector<T> items;
};
template <class T>
struct Convert<Tuple<T>> {
  static constexpr auto in = Convert<T>::in + const_name(" | ") + Convert<std::vector<T>>::in;
  static constexpr auto out = const_name("tuple[") + Convert<T>::out + const_name(", ...]");
  static Tuple<T> from(nb::handle given) { return {from_python<std::vector<T>>(given)}; }
  static nb::object to(const Tuple<T>& tuple) { return nb::tuple(to_python(tuple.items)); }
};

template <class A, class B>
struct Convert<std::pair<A, B>> {
  static constexpr auto in =
      const_name("tuple[") + Convert<A>::in + const_name(", ") + Convert<B>::in + const_name("]");
  static constexpr auto out =
      const_name("tuple[") + Convert<A>::out + const_name(", ") + Convert<B>::out + const_name("]");
  static std::pair<A, B> from(nb::handle given) {
    const std::vector<nb::object> items = items_of(given);
    if (items.size() != 2) refuse(given, "a pair");
    return {from_python<A>(items[0]), from_python<B>(items[1])};
  }
  static nb::object to(const std::pair<A, B>& pair) {
    return nb::make_tuple(to_python(pair.first), to_python(pair.second));
  }
};

// Returns the pairs of a dict, in its order.
template <class Key, class Value>
std::vector<std::pair<Key, Value>> entries_of(nb::handle given) {
  if (!nb::hasattr(given, "items")) refuse(given, "a dict");
  return from_python<std::vector<std::pair<Key, Value>>>(given.attr("items")());
}

template <class T>
struct Convert<std::map<std::string, T>> {
  static constexpr auto in =
      const_name("collections.abc.Mapping[str, ") + Convert<T>::in + const_name("]");
  static constexpr auto out = const_name("dict[str, ") + Convert<T>::out + const_name("]");
  static std::map<std::string, T> from(nb::handle given) {
    const auto entries = entries_of<std::string, T>(given);
    return {entries.begin(), entries.end()};
  }
  static nb::object to(const std::map<std::string, T>& entries) {
    nb::dict dict;
    for (const auto& [name, value] : entries) dict[to_python(name)] = to_python(value);
    return dict;
  }
};

// A Python callable. What it raises passes through tutti's C++, and reaches Python again unchanged.
template <class R, class... A>
struct Convert<std::function<R(A...)>> {
  static constexpr auto in = const_name("collections.abc.Callable[[") +
                             nb::detail::concat(Convert<std::decay_t<A>>::out...) +
                             const_name("], ") + Convert<R>::in + const_name("]");
  static constexpr auto out = in;
  static std::function<R(A...)> from(nb::handle given) {
    if (PyCallable_Check(given.ptr()) == 0) refuse(given, "a function");
    return [callable = hold(given)](A... arguments) -> R {
      const nb::gil_scoped_acquire gil;
      return from_python<R>(nb::handle(callable.get())(to_python(arguments)...));
    };
  }
};

// A value that the function converts itself, or has converted, under a name of its own for stubs.
template <std::size_t size>
struct TypeName {
  constexpr TypeName(const char (&name)[size]) { std::copy_n(name, size, text); }
  char text[size]{};
};
template <TypeName name>
struct Typed {
  nb::object object;
};
template <TypeName name>
struct Convert<Typed<name>> {
  static constexpr auto in = const_name(name.text);
  static constexpr auto out = in;
  static Typed<name> from(nb::handle given) { return {nb::borrow(given)}; }
  static nb::object to(const Typed<name>& value) { return value.object; }
};
using Any = Typed<"typing.Any">;

// Returns one of the named tuples of _records.py.
template <class... Fields>
nb::object record(const char* name, const Fields&... fields) {
  return from_package("_records", name)(to_python(fields)...);
}

}  // namespace tutti::python
