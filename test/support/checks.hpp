// Checking arrays and errors through the public API.
#pragma once

#include <doctest/doctest.h>

#include <sstream>
#include <string>
#include <vector>

#include "tutti/array.hpp"

// The expression throws a tutti::Error whose message has these words.
#define CHECK_REFUSED(expression, words) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(words), tutti::Error)

namespace tutti::test {

inline std::vector<double> numbers_in(const Array& array) {
  const auto values = array.astype(DType::f64).values<double>();
  return {values.begin(), values.end()};
}

inline bool same(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && numbers_in(a) == numbers_in(b);
}

// The tolerance is relative to the size of a number, plus one.
inline void check_close(const std::vector<double>& got, const std::vector<double>& wanted,
                        double tolerance) {
  REQUIRE(got.size() == wanted.size());
  for (std::size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    CHECK(got[i] == doctest::Approx(wanted[i]).epsilon(tolerance));
  }
}

}  // namespace tutti::test
