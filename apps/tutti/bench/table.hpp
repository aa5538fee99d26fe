// The results of one section of `tutti bench`, which are printed as text or as JSON.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace tutti::app::bench {

using Cell = std::variant<std::string, std::int64_t, double>;

struct Column {
  std::string key;  // The column's name in JSON.
  std::string heading;
};

struct Table {
  std::string method;  // How the figures were taken.
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows{};
};

// Returns the method as a paragraph, followed by the aligned rows.
std::string as_text(const Table& table);

}  // namespace tutti::app::bench
