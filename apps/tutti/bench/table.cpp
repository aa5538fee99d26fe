#include "bench/table.hpp"

#include <cmath>
#include <iomanip>

#include "core/table.hpp"
#include "text.hpp"

namespace tutti::app::bench {
namespace {

// A measured number gets three significant digits, or all of its whole ones.
std::string shown(const Cell& cell) {
  const auto* number = std::get_if<double>(&cell);
  if (number == nullptr) return std::visit([](const auto& value) { return cat(value); }, cell);
  const double size = std::abs(*number);
  const int decimals = size >= 100 ? 0 : size >= 10 ? 1 : size >= 1 ? 2 : 3;
  return cat(std::fixed, std::setprecision(decimals), *number);
}

}  // namespace

std::string as_text(const Table& table) {
  std::string sides = "l";  // An empty first column indents the rows.
  for (const Cell& cell : table.rows.at(0))
    sides += std::holds_alternative<std::string>(cell) ? 'l' : 'r';
  detail::Table aligned(sides);
  const auto add = [&](std::vector<std::string> cells) {
    cells.insert(cells.begin(), "");
    aligned.add(std::move(cells));
  };
  add(map_to_vector(table.columns, &Column::heading));
  for (const auto& row : table.rows) add(map_to_vector(row, shown));
  return detail::wrapped(table.method) + aligned.text();
}

}  // namespace tutti::app::bench
