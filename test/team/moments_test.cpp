// A variance over the rows, whose mean and squares the workers may exchange at once.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

TEST_CASE("channels that are constant, or nearly so, keep their variance under a large mean") {
  constexpr std::int64_t count = 3001;
  Team team = team_of(3);
  for (const DType dtype : {DType::bf16, DType::f32}) {
    Array xs = zeros<float>({count, 4});
    const std::array usual{101.0F, 101.0F, dtype == DType::f32 ? 0.7F : 0.75F, -3072.0F};
    for (std::int64_t i = 0; i < xs.size(); ++i) xs.values<float>()[i] = usual.at(i % 4);
    xs.values<float>()[0] = 101.5F;
    const Expr x = input("x", {dtype, {rows, 4}});
    const Expr wide = cast(x, DType::f32);
    const Expr centred = wide - mean(wide, 0);
    const Function f =
        team.function({.inputs = {x}, .outputs = {sqrt(mean(centred * centred, 0))}});
    for (const int slices : {1, 2})
      check_near(f({xs.astype(dtype)}, {.slices = slices})[0],
                 {0.5 * std::sqrt(count - 1) / count, 0, 0, 0}, 1e-4);
  }
}

}  // namespace
}  // namespace tutti::test
