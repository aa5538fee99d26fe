#include "repl/commands/comparison.hpp"

#include <cmath>
#include <cstring>
#include <iomanip>

#include "core/message.hpp"
#include "core/storage.hpp"
#include "core/summary.hpp"

namespace tutti::detail::prompt {
namespace {

double gap_between(Number a, Number b) {
  if (a.is_integer) return a.integer == b.integer ? 0 : std::max(std::abs(a.real - b.real), 1.0);
  if (a.real == b.real || (std::isnan(a.real) && std::isnan(b.real))) return 0;
  return std::isnan(a.real - b.real) ? HUGE_VAL : std::abs(a.real - b.real);
}

// Prints both numbers, with as many digits as it takes to tell them apart.
std::string contrast(Number a, Number b) {
  int digits = 6;
  while (digits < 17 && cat(std::setprecision(digits), a) == cat(std::setprecision(digits), b))
    ++digits;
  return cat(std::setprecision(digits), a, " against ", b);
}

}  // namespace

std::optional<std::string> difference(const Array& a, const Array& b, double tolerance) {
  if (a.shape() != b.shape()) return cat("in shape: ", a.shape(), " against ", b.shape());
  if (a.size() == 0 || std::memcmp(data_of(a), data_of(b), bytes_of(a)) == 0) return std::nullopt;
  const Summary range = summarize(b);
  const double allowed =
      is_float(b.dtype()) ? tolerance * std::max({-range.lowest, range.highest, 0.01}) : 0;
  const auto at = [](const Array& array, std::int64_t i) {
    return load(array.dtype(), data_of(array), i);
  };
  std::int64_t count = 0;
  std::int64_t worst = 0;
  double widest = 0;
  for (std::int64_t i = 0; i < a.size(); ++i) {
    const double gap = gap_between(at(a, i), at(b, i));
    if (gap <= allowed) continue;
    ++count;
    if (gap > widest) worst = i;
    widest = std::max(widest, gap);
  }
  if (count == 0) return std::nullopt;
  const std::string values = contrast(at(a, worst), at(b, worst));
  if (a.shape().empty()) return "by " + cat(widest, ": ", values);
  return cat("in ", count, " of ", counted(a.size(), "element"), ", most at ",
             position_of(worst, a.shape()), ": ", values);
}

}  // namespace tutti::detail::prompt
