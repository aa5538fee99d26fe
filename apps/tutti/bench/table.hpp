// The results of one section.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace tutti::app::bench {

using Cell = std::variant<std::string, std::int64_t, double>;

struct Column {
  std::string key;  // in JSON
  std::string heading;
};

struct Table {
  std::string method;  // How the figures were taken.
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows{};
};

// The method as a paragraph, then the rows, aligned.
std::string as_text(const Table& table);

}  // namespace tutti::app::bench
