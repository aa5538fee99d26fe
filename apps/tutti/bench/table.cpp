#include "bench/table.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "text.hpp"

namespace tutti::app::bench {
namespace {

// A measured number gets three significant digits, or all of its whole ones.
std::string shown(const Cell& cell) {
  const auto* number = std::get_if<double>(&cell);
  if (number == nullptr) return std::visit([](const auto& value) { return text(value); }, cell);
  const double size = std::abs(*number);
  const int decimals = size >= 100 ? 0 : size >= 10 ? 1 : size >= 1 ? 2 : 3;
  return text(std::fixed, std::setprecision(decimals), *number);
}

std::string wrapped(const std::string& paragraph) {
  constexpr std::size_t width = 80;
  std::istringstream words(paragraph);
  std::string done, line;
  for (std::string word; words >> word; line += (line.empty() ? "" : " ") + word) {
    if (!line.empty() && line.size() + word.size() >= width) done += std::exchange(line, "") + '\n';
  }
  return done + line + '\n';
}

}  // namespace

std::string as_text(const Table& table) {
  std::vector<std::string> lines(table.rows.size() + 1);
  for (std::size_t column = 0; column < table.columns.size(); ++column) {
    std::vector<std::string> cells{table.columns[column].heading};
    bool words = false;
    for (const auto& row : table.rows) {
      cells.push_back(shown(row.at(column)));
      words = std::holds_alternative<std::string>(row[column]);
    }
    const auto width = static_cast<int>(std::ranges::max(cells, {}, &std::string::size).size());
    for (std::size_t i = 0; i < lines.size(); ++i)
      lines[i] += text("  ", words ? std::left : std::right, std::setw(width), cells[i]);
  }
  std::string all = wrapped(table.method);
  for (const std::string& line : lines) all += line + '\n';
  return all;
}

}  // namespace tutti::app::bench
