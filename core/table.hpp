// Formats rows of text in aligned columns, for listings and reports. It is inline because the
// command uses it too, and that links only to the public API.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"

namespace tutti::detail {

class Table {
 public:
  // `sides` has one letter for each column: l to align it to the left, or r to the right.
  explicit Table(std::string_view sides) : sides_(sides) {}

  // Missing cells are empty.
  void add(std::vector<std::string> cells) {
    cells.resize(sides_.size());
    for (std::string& cell : cells) cell = printable(cell);  // A name may come from a file.
    rows_.push_back(std::move(cells));
  }

  // Each row ends with a newline.
  std::string text() const {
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

 private:
  std::string sides_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tutti::detail
