// Elementwise programs that draw random numbers, or that sum their columns beside their rows.
#include "test/support/work_programs.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;

// The values are small whole numbers, so every sum is exact in any order.
void add_column_sums(WorkTable& t, const Shape& shape, DType dtype) {
  const int64_t count = element_count(shape);
  Builder b(shape);
  const int x = b.cast(b.dense(t.integers(dtype, count, -3, 3)), DType::f32);
  const int kept = b.apply(Fn::less, b.constant(DType::f32, 0.25), b.draw(shape[1] * shape[2]));
  const int dropped = b.apply(Fn::where, kept, x, b.constant(DType::f32, 0));
  const int total = b.reduce(ReduceOp::sum, dropped);
  const int y = b.apply(
      Fn::sub,
      b.apply(Fn::mul, dropped, b.load(t.integers(DType::f32, shape[2], -2, 2), {0, 0, 1})), total);
  b.finish_with_rows(t, cat("column sums ", dtype), {y, kept, total, y, dropped}, 3);
  WorkCase& c = t.cases.back();
  std::get<work::Elementwise>(c.work).column_sums = 2;
  for (auto& output : std::span(c.outputs).last(2)) output.count = shape[2];
}

}  // namespace

std::vector<WorkCase> fused_cases_for_gpus() {
  WorkTable t;
  for (const Shape& shape : {Shape{0, 3, 40}, Shape{3, 7, 40}, Shape{1, 5, 768}, Shape{2, 1, 4096}})
    add_column_sums(t, shape, DType::bf16);
  for (const Shape& shape : {Shape{3, 7, 33}, Shape{5, 330, 132}})
    add_column_sums(t, shape, DType::f32);
  for (const Shape& shape : {Shape{3, 5}, Shape{4, 6}, Shape{300, 8}}) {
    Builder b(shape);
    const int number = b.draw(shape[1]);
    b.finish(t, "draws", {number});
    b.finish_with_sum(t, "draws",
                      {b.cast(b.apply(Fn::less, number, b.constant(DType::f32, 0.5)), DType::f32)},
                      1);
  }
  for (WorkCase& c : t.cases)
    c.micro_batch = {.random_key = 0xFEDCBA9876543210, .first_in_team = 3};
  return std::move(t.cases);
}

}  // namespace tutti::test
