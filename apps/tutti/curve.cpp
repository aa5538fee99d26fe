#include "curve.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "text.hpp"

namespace tutti::app {

std::string loss_curve(std::vector<double> losses, int columns) {
  constexpr int height = 6;
  constexpr int label_width = 9;
  std::erase_if(losses, [](double loss) { return !std::isfinite(loss); });
  const std::int64_t steps = std::ssize(losses);
  const auto width = std::min<std::int64_t>({steps, 60, columns - label_width - 2});
  if (width < 8) return "";
  std::vector<double> points(width);
  for (std::int64_t i = 0; i < width; ++i) {
    const auto first = losses.begin() + i * steps / width;
    const auto last = losses.begin() + (i + 1) * steps / width;
    points[i] = std::accumulate(first, last, 0.0) / static_cast<double>(last - first);
  }
  const auto [low, high] = std::ranges::minmax(points);
  std::vector<std::string> lines(height, std::string(width, ' '));
  for (std::int64_t i = 0; i < width; ++i) {
    lines[high > low ? std::lround((high - points[i]) / (high - low) * (height - 1)) : 0][i] = '*';
  }
  std::string plot;
  for (int line = 0; line < height; ++line) {
    const std::string label =
        line % (height - 1) == 0 ? text(std::setprecision(3), line == 0 ? high : low) : "";
    plot += text(std::setw(label_width), label, " |", lines[line], '\n');
  }
  return plot;
}

}  // namespace tutti::app
