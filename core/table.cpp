#include "core/table.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace tutti::detail {

void Table::add(std::vector<std::string> cells) {
  cells.resize(sides_.size());
  for (std::string& cell : cells) cell = printable(cell);  // A name may come from a file.
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(sides_.size());
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      line += (sides_[i] == 'r' ? gap + row[i] : row[i] + gap) + "  ";
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace tutti::detail
