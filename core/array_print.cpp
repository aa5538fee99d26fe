// Printing arrays, much as NumPy does.
#include <iomanip>
#include <ostream>

#include "core/message.hpp"
#include "core/shape.hpp"
#include "core/storage.hpp"

namespace tutti {
namespace {

using namespace detail;

class Printer {
 public:
  Printer(const Array& array, std::streamsize precision)
      : array_(array), strides_(dense_strides(array.shape())), precision_(precision) {}

  void print(std::ostream& out) {
    std::ostringstream discarded;  // The first walk only finds the widest element.
    walk(discarded, 0, 0);
    walk(out, 0, 0);
  }

 private:
  static constexpr std::int64_t abridged_above = 1000;
  static constexpr std::int64_t edge = 3;

  std::string element(std::int64_t index) const {
    const Number value = load(array_.dtype(), data_of(array_), index);
    if (array_.dtype() == DType::boolean) return value.integer ? "true" : "false";
    return cat(std::setprecision(static_cast<int>(precision_)), value);
  }

  void walk(std::ostream& out, std::size_t axis, std::int64_t offset) {
    const Shape& shape = array_.shape();
    if (axis == shape.size()) {
      const std::string text = element(offset);
      width_ = std::max(width_, static_cast<int>(text.size()));
      out << std::setw(shape.size() > 1 ? width_ : 0) << text;
      return;
    }
    const std::size_t below = shape.size() - axis - 1;
    const std::string gap =
        below == 0 ? ", " : "," + std::string(below > 1 ? 2 : 1, '\n') + std::string(axis + 1, ' ');
    out << '[';
    for (std::int64_t i = 0; i < shape[axis]; ++i) {
      if (i > 0) out << gap;
      if (i == edge && array_.size() > abridged_above && shape[axis] > 2 * edge) {
        out << "..." << gap;
        i = shape[axis] - edge;
      }
      walk(out, axis + 1, offset + i * strides_[axis]);
    }
    out << ']';
  }

  const Array& array_;
  Shape strides_;
  std::streamsize precision_;
  int width_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& out, const Array& array) {
  out << array.dtype() << cat(array.shape());
  if (array.size() == 0) return out << " []";
  Printer(array, out.precision()).print(out << (array.shape().size() > 1 ? '\n' : ' '));
  return out;
}

}  // namespace tutti
