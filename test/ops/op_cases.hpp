// The table of ops. Each row is checked on every device, in every dtype that it lists, with fixed
// extents and with `rows`, and its first and second derivatives too.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "test/ops/tensor.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {

using DTypes = std::vector<DType>;
inline const DTypes floats{DType::f32, DType::f64};
inline const DTypes integers{DType::u8, DType::i32, DType::i64};
inline const DTypes numbers{DType::u8, DType::i32, DType::i64, DType::f32, DType::f64};
inline const DTypes booleans{DType::boolean};
inline const DTypes any_dtype{DType::boolean, DType::u8,  DType::i32,
                              DType::i64,     DType::f32, DType::f64};

// As the first extent of an input: five rows, which may be split over the workers.
inline constexpr std::int64_t batch = -1;
inline constexpr std::int64_t batch_size = 5;

struct OpInput {
  Shape shape;
  double low = -3, high = 3;
  std::optional<DType> dtype{};     // By default, the one under test.
  std::optional<int> named_axis{};  // Its extent is a name whenever `batch` is `rows`.
};

using Exprs = const std::vector<Expr>&;
using Tensors = const std::vector<Tensor>&;

struct OpCase {
  std::string name;  // The function as ops.hpp declares it, then perhaps a comma and a note.
  DTypes dtypes;
  std::vector<OpInput> inputs;
  std::function<Expr(Exprs)> build;
  std::function<Tensor(Tensors)> expect;
  DType (*result)(DType) = [](DType dtype) { return dtype; };
  bool differentiable = true;  // If so, and if it takes and gives f64, its gradients are checked.
  bool needs_rows = false;     // If so, `batch` is never a fixed extent.
};
using OpCases = std::vector<OpCase>;

template <DType result>
DType always(DType /*dtype*/) {
  return result;
}

void add_elementwise_cases(OpCases& table);
void add_axis_cases(OpCases& table);
void add_layer_cases(OpCases& table);
void add_linear_algebra_cases(OpCases& table);
void add_movement_cases(OpCases& table);
void add_math_cases(OpCases& table);
void add_ordering_cases(OpCases& table);
void add_sequence_cases(OpCases& table);
void add_subscript_cases(OpCases& table);
void add_transformer_cases(OpCases& table);
void add_window_cases(OpCases& table);

}  // namespace tutti::test
