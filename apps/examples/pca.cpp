// Principal components and least squares, each in one call. Every worker sums the products of its
// own rows, and then all of them factorise the same small matrix.
#include "check.hpp"

int main() {
  tt::Team team = tt::fork();
  auto x = tt::input<float>("x", {tt::rows, 4});
  auto y = tt::input<float>("y", {tt::rows});
  auto centred = x - mean(x, 0);
  auto scatter = matmul(transpose(centred), centred);

  // The eigenvalues ascend, so the last two vectors are the directions of most variance.
  auto [variances, directions] = eigh(scatter / extent(tt::rows, tt::DType::f32));
  auto components = slice(directions, 1, -2);
  auto scores = matmul(centred, components);
  auto lost = mean(sum(square(centred - matmul(scores, transpose(components))), 1));
  auto pca = team.function({.inputs = {x}, .outputs = {variances, components, scores, lost}});

  // The normal equations, for y = x w + b.
  auto w = solve(scatter, matmul(transpose(centred), y - mean(y)));
  auto b = mean(y - matmul(x, w));
  auto fit = team.function({.inputs = {x, y}, .outputs = {w, b}});
  team.distribute();

  // The points vary by 3, 2, 0.5 and 0.25 along these directions. Each takes its four signs from
  // the bits of its number, so that the variations are exactly uncorrelated.
  const float planted[4][4] = {
      {0.8F, 0.6F, 0, 0}, {0, 0, -0.6F, 0.8F}, {-0.6F, 0.8F, 0, 0}, {0, 0, 0.8F, 0.6F}};
  const float spread[4] = {3, 2, 0.5F, 0.25F};
  const std::vector<float> weights{1, -2, 3, 0.5F};
  constexpr int count = 160;
  std::vector<float> points, targets(count, 7);
  for (int row = 0; row < count; ++row) {
    for (int j = 0; j < 4; ++j) {
      float value = 1;
      for (int k = 0; k < 4; ++k)
        value += ((row >> k) % 2 == 0 ? spread[k] : -spread[k]) * planted[k][j];
      points.push_back(value);
      targets[row] += weights[j] * value;
    }
  }
  const tt::Array xs = team.data(tt::array<float>({count, 4}, points));

  const auto found = pca({xs});
  std::cout << "on " << team.size() << " workers, the variances are " << found[0] << '\n';
  check(nearly_equal(found[0], tt::array<float>({4}, {0.0625F, 0.25F, 4, 9})),
        "the variances are the planted ones");
  check(nearly_equal(found[1], tt::array<float>({4, 2}, {0, 0.8F, 0, 0.6F, -0.6F, 0, 0.8F, 0})),
        "so are the components, each with its largest element positive");
  check(nearly_equal(found[2], pca.solo({xs})[2]), "the scores are those of one device");
  check(nearly_equal(found[3], tt::scalar(0.3125F)), "they lose just the two smallest variances");

  const auto line = fit({xs, tt::array<float>({count}, targets)});
  check(nearly_equal(line[0], tt::array<float>({4}, weights), 1e-3F),
        "least squares finds the weights");
  check(nearly_equal(line[1], tt::scalar(7.0F), 1e-3F), "and the intercept");
}
