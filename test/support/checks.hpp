// Checks on arrays and errors, and seeded data.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <random>
#include <sstream>
#include <string>
#include <tutti/tutti.hpp>

// The expression throws a tutti::Error whose message has these words.
#define CHECK_REFUSED(expression, words) \
  CHECK_THROWS_WITH_AS(expression, doctest::Contains(words), tutti::Error)

namespace tutti::test {

using Doubles = std::vector<double>;

inline Doubles doubles(const Array& array) {
  const auto values = array.astype(DType::f64).values<double>();
  return {values.begin(), values.end()};
}

// Relative to 1 + |want|. NaN matches NaN, and an infinity itself.
inline bool near(const Doubles& got, const Doubles& want, double tolerance = 1e-5) {
  return std::ranges::equal(got, want, [&](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b)) ||
           (std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b)));
  });
}

inline void check_near(const Array& got, const Doubles& want, double tolerance = 1e-5,
                       std::source_location where = std::source_location::current()) {
  INFO("line ", where.line(), ": got ", got, ", want ", array<double>({-1}, want));
  CHECK(near(doubles(got), want, tolerance));
}

// The message of the Error that `body` throws; empty if it throws none.
std::string error_of(auto body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

void check_error(auto body, std::initializer_list<std::string> words,
                 std::source_location where = std::source_location::current()) {
  const std::string message = error_of(body);
  for (const std::string& word : words) {
    INFO("line ", where.line(), ": '", word, "' in '", message, "'");
    CHECK(message.find(word) != std::string::npos);
  }
}

// "file.cpp:12", as an error cites the line on which this is called.
inline std::string here(std::source_location where = std::source_location::current()) {
  const std::string path = where.file_name();
  return path.substr(path.rfind('/') + 1) + ':' + std::to_string(where.line());
}

inline Array random_array(Shape shape, std::uint64_t seed, DType dtype = DType::f64) {
  Array array = zeros<double>(std::move(shape));
  std::mt19937_64 engine(seed);
  for (double& value : array.values<double>())
    value = std::uniform_real_distribution(-1.0, 1.0)(engine);
  return array.astype(dtype);
}

inline bool same(const Array& a, const Array& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && doubles(a) == doubles(b);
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
