#include "report.hpp"

#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "text.hpp"

namespace tutti::app {
namespace {

using Json = nlohmann::ordered_json;

Json fields_of(const Report& report) {
  Json fields{{"model", report.model},
              {"workers", report.workers},
              {"batch_size", report.batch_size},
              {"steps", report.losses.size()},
              {"losses", report.losses},
              {"samples_per_s", report.samples_per_s ? Json(*report.samples_per_s) : Json()},
              {"startup_s", report.startup_s},
              {"peak_pss_mb", report.peak_pss_mb}};
  if (report.hosts > 1) {
    fields["hosts"] = report.hosts;
    fields["host_bytes_per_step"] = std::llround(report.host_bytes_per_step);
  }
  if (report.accuracy) fields["accuracy"] = *report.accuracy;
  for (const auto& [k, accuracy] : report.accuracy_by_k) fields[cat("accuracy_top_", k)] = accuracy;
  if (!report.expert_load.empty()) fields["expert_load"] = report.expert_load;
  for (const auto& [part, seconds] : report.timing) fields[part + "_s"] = seconds;
  return fields;
}

std::string brief(const Json& value) {
  if (value.empty()) return "none";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_array() && !value.front().is_number_integer())
    return brief(value.front()) + " ... " + brief(value.back());
  if (!value.is_number_float()) return value.dump();
  const auto number = value.get<double>();
  return cat(std::fixed, std::setprecision(number < 10 ? 4 : 0), number);
}

}  // namespace

std::string as_json(const Report& report) { return fields_of(report).dump() + '\n'; }

std::string as_table(const Report& report) {
  const Json fields = fields_of(report);
  std::string table;
  for (const auto& [name, value] : fields.items()) table += cat(name, ": ", brief(value), '\n');
  return table;
}

}  // namespace tutti::app
