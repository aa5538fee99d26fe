// The problem that the three training examples solve: does a point lie inside a circle?
#pragma once

#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "check.hpp"

struct Points {
  Points(tt::Team& team, std::int64_t count, std::uint64_t seed)
      : x(team.data(tt::nn::uniform_init(1)({count, 2}, seed))), y(team.data<int>({count})) {
    const auto xy = x.values<float>();
    for (std::int64_t i = 0; i < count; ++i) {
      y.values<int>()[i] = std::hypot(xy[2 * i], xy[2 * i + 1]) < 0.8F ? 1 : 0;
    }
  }

  tt::Array x;
  tt::Array y;
};

struct Classifier {
  tt::nn::Module net;
  tt::Expr x = tt::input<float>("x", {tt::rows, 2});
  tt::Expr y = tt::input<int>("y", {tt::rows});
  tt::Expr logits = linear(net["fc2"], relu(linear(net["fc1"], x, 32)), 2);
  tt::Expr loss = mean(cross_entropy(logits, y));
  tt::Expr accuracy = mean(cast(equal(cast(argmax(logits, 1), y.dtype()), y), tt::DType::f32));

  void validate(tt::Team& team, int slices = 1) const {
    const Points test(team, 1000, 2);
    auto measure = team.function({.inputs = {x, y}, .outputs = {accuracy}});
    const auto result = measure({test.x, test.y}, {.slices = slices})[0].item<float>();
    check(result > 0.95F, "the accuracy, " + std::to_string(result) + ", is above 0.95");
  }
};

// Returns `size` different rows out of `count`, in a new random order each time.
inline std::vector<std::int64_t> random_rows(std::int64_t count, std::int64_t size) {
  static std::mt19937 generator;
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, generator);
  order.resize(size);
  return order;
}
