// Text in aligned columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail {

class Table {
 public:
  // One letter for each column: l or r, for the side that it is aligned to.
  explicit Table(std::string_view sides) : sides_(sides) {}

  void add(std::vector<std::string> cells);  // Missing cells are empty.
  std::string text() const;                  // Each row ends with a newline.

 private:
  std::string sides_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace tutti::detail
