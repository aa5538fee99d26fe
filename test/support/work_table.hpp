// Builds the table of work_cases.hpp: seeded random arrays, and the functions that add the cases.
#pragma once

#include <array>
#include <random>

#include "test/support/work_cases.hpp"

namespace tutti::test {

// Those that every op takes. The 16-bit floats have cases of their own.
inline constexpr std::array all_dtypes{DType::boolean, DType::u8,  DType::i32,
                                       DType::i64,     DType::f32, DType::f64};

struct WorkTable {
  std::int64_t pick(std::int64_t low, std::int64_t high);  // Both ends included.
  Array integers(DType dtype, std::int64_t count, std::int64_t low, std::int64_t high);
  Array reals(DType dtype, std::int64_t count, double low, double high);
  // Floats in [-1, 1], and integers large enough to wrap.
  Array ordinary(DType dtype, std::int64_t count);

  std::vector<WorkCase> cases;
  std::mt19937_64 random{1};
};

void add_elementwise_cases(WorkTable& table);
void add_image_cases(WorkTable& table);
void add_line_cases(WorkTable& table);
void add_product_cases(WorkTable& table);
void add_linear_algebra_cases(WorkTable& table);

}  // namespace tutti::test
