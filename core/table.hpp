// Formats rows of text in aligned columns, for listings and reports.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

class Table {
 public:
  // `sides` has one letter for each column: l to align it to the left, or r to the right.
  explicit Table(std::string_view sides) : sides_(sides) {}

  void add(std::vector<std::string> cells);  // Missing cells are empty.
  std::string text() const;                  // Each row ends with a newline.

 private:
  std::string sides_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tutti::detail
