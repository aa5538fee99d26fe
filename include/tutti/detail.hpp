// Declarations that the templates in the public headers need. Nothing in `detail` is public API.
#pragma once

#include <cstdint>
#include <type_traits>

namespace tutti::detail {

struct Access;
struct Node;

// A Number is any C++ number, held without loss until its dtype is known.
struct Number {
  Number() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  explicit Number(T value) : real(static_cast<double>(value)) {
    if constexpr (std::is_integral_v<T>) {
      integer = static_cast<std::int64_t>(value);
      is_integer = std::is_signed_v<T> || integer >= 0;
    }
  }

  double real = 0;
  std::int64_t integer = 0;  // Set only if is_integer.
  bool is_integer = false;
};

}  // namespace tutti::detail
