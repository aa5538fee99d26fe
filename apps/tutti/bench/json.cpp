#include "bench/json.hpp"

#include <nlohmann/json.hpp>

namespace tutti::app::bench {
namespace {

using Json = nlohmann::ordered_json;

Json value_of(const Cell& cell) {
  return std::visit([](const auto& value) { return Json(value); }, cell);
}

}  // namespace

std::string as_json(const std::vector<std::pair<std::string, Cell>>& facts,
                    const std::vector<std::pair<std::string, Table>>& sections) {
  Json all;
  for (const auto& [key, cell] : facts) all[key] = value_of(cell);
  for (const auto& [name, table] : sections) {
    all[name]["method"] = table.method;
    for (const auto& row : table.rows) {
      Json fields;
      for (std::size_t i = 0; i < row.size(); ++i) fields[table.columns[i].key] = value_of(row[i]);
      all[name]["rows"].push_back(fields);
    }
  }
  return all.dump() + '\n';
}

Speed read_speed(const std::string& report) {
  const Json fields = Json::parse(report);
  const auto number = [&](const char* key) { return fields.at(key).get<double>(); };
  return {number("samples_per_s"), number("startup_s"), number("peak_pss_mb")};
}

}  // namespace tutti::app::bench
