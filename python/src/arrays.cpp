#include "python/src/arrays.hpp"

#include <nanobind/ndarray.h>

namespace tutti::python {
namespace {

struct Element {
  DType dtype;
  const char* numpy_name;
  nb::dlpack::dtype dlpack;
  const void* (*data_of)(const Array&);

  std::size_t bytes() const { return dlpack.bits / 8; }
};

template <class T>
constexpr Element element(const char* numpy_name, nb::dlpack::dtype dlpack = nb::dtype<T>()) {
  return {dtype_of<T>(), numpy_name, dlpack,
          [](const Array& array) -> const void* { return array.values<T>().data(); }};
}

constexpr nb::dlpack::dtype half_of(nb::dlpack::dtype_code code) {
  return {static_cast<std::uint8_t>(code), 16, 1};
}

// In the order of DType. NumPy gets its bfloat16 from ml_dtypes.
constexpr std::array elements{
    element<bool>("bool"),
    element<std::uint8_t>("uint8"),
    element<std::int32_t>("int32"),
    element<std::int64_t>("int64"),
    element<float>("float32"),
    element<double>("float64"),
    element<BFloat16>("bfloat16", half_of(nb::dlpack::dtype_code::Bfloat)),
    element<Float16>("float16", half_of(nb::dlpack::dtype_code::Float))};

const Element& element_of(DType dtype) { return elements.at(static_cast<std::size_t>(dtype)); }

// The arrays in shared memory and in mapped files that Python holds, by address. The GIL guards it.
// Such an array may come back as any view, even as a PyTorch tensor, and must then be known again:
// workers read it in place, and a file that has shrunk is refused.
using Exports = std::multimap<std::uintptr_t, Array>;
Exports& exports() {
  static auto* const all = new Exports;
  return *all;
}

std::optional<Array> part_of_export(std::uintptr_t address, DType dtype, const Shape& shape,
                                    std::int64_t size) {
  const auto after = exports().upper_bound(address);
  if (after == exports().begin()) return std::nullopt;
  const auto& [begin, whole] = *std::prev(after);
  const auto first = static_cast<std::int64_t>((address - begin) / element_of(dtype).bytes());
  if (whole.dtype() != dtype || size == 0 || first + size > whole.size()) return std::nullopt;
  return whole.reshape({-1}).slice(first, first + size).reshape(shape);
}

nb::capsule owner_of(const Array& array, const void* data) {
  if (array.size() == 0 || !(array.is_shared() || array.is_mapped()))
    return {new Array(array), [](void* held) noexcept { delete static_cast<Array*>(held); }};
  return {new Exports::iterator(exports().emplace(reinterpret_cast<std::uintptr_t>(data), array)),
          [](void* held) noexcept {
            const std::unique_ptr<Exports::iterator> entry(static_cast<Exports::iterator*>(held));
            exports().erase(*entry);
          }};
}

}  // namespace

std::optional<Array> array_in_place(nb::handle given) {
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu> foreign;
  if (given.is_none()) return std::nullopt;
  const auto* found = &element_of(DType::bf16);
  if (nb::try_cast(given, foreign, /*convert=*/false)) {
    found = std::ranges::find(elements, foreign.dtype(), &Element::dlpack);
  } else if (!nb::try_cast(from_package("_arrays", "bits_of_bfloat16")(given), foreign, false)) {
    return std::nullopt;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(foreign.data());
  if (found == elements.end() || address % found->bytes() != 0) return std::nullopt;
  Shape shape(foreign.shape_ptr(), foreign.shape_ptr() + foreign.ndim());
  const auto size = static_cast<std::int64_t>(foreign.size());
  if (size == 0) return zeros(found->dtype, std::move(shape));
  if (auto part = part_of_export(address, found->dtype, shape, size)) return part;
  // tutti never writes to an array that it is given.
  void* const data = const_cast<void*>(foreign.data());
  return from_memory(found->dtype, std::move(shape), {data, [foreign](void* /*data*/) {}});
}

Array array_of(nb::handle given, std::optional<DType> dtype, nb::handle batch) {
  static const nb::handle plain = nb::getattr(nb::module_::import_("numpy"), "ndarray").release();
  // A scalar is only a number, and a masked array's buffer would lose the mask.
  if (given.type().is(plain) || !(is_numpy_scalar(given) || nb::hasattr(given, "fill_value"))) {
    if (std::optional<Array> array = array_in_place(given)) return *array;
  }
  static const nb::handle dense = from_package("_arrays", "dense").release();
  return array_in_place(dense(given, to_python(dtype), batch)).value();
}

Selection selection_of(nb::handle given, std::optional<std::int64_t> length) {
  if (given.is_none()) return {};
  if (!PySlice_Check(given.ptr())) {
    const std::optional<Array> indices = array_in_place(given);
    if (indices && indices->dtype() != DType::boolean) return *indices;
  }
  static const nb::handle rows_of = from_package("_arrays", "rows_of").release();
  const nb::object rows = rows_of(given, to_python(length));
  if (!PySlice_Check(rows.ptr())) return from_python<Array>(rows);
  return Range{from_python<std::int64_t>(rows.attr("start")),
               from_python<std::int64_t>(rows.attr("stop"))};
}

Array Convert<Array>::from(nb::handle given) { return array_of(given, std::nullopt); }

nb::object Convert<Array>::to(const Array& value) {
  const Element& element = element_of(value.dtype());
  alignas(8) static constexpr std::byte nothing{};  // NumPy wants an address even for no elements.
  const void* data = value.size() == 0 ? &nothing : element.data_of(value);
  const std::vector<std::size_t> shape(value.shape().begin(), value.shape().end());
  // NumPy takes no bfloat16 through DLPack, so that goes as its bits.
  const bool as_bits = value.dtype() == DType::bf16;
  const nb::object array =
      nb::ndarray<nb::numpy>(
          const_cast<void*>(data), shape.size(), shape.data(), owner_of(value, data), nullptr,
          as_bits ? nb::dtype<std::uint16_t>() : element.dlpack, nb::device::cpu::value)
          .cast(nb::rv_policy::reference);
  return as_bits ? array.attr("view")(element.numpy_name) : array;
}

DType Convert<DType>::from(nb::handle given) {
  const auto name = from_python<std::string>(from_package("_arrays", "dtype_name")(given));
  return std::ranges::find(elements, name, &Element::numpy_name)->dtype;
}

nb::object Convert<DType>::to(const DType& value) {
  static const nb::handle dtype = nb::getattr(nb::module_::import_("numpy"), "dtype").release();
  return dtype(element_of(value).numpy_name);
}

}  // namespace tutti::python
