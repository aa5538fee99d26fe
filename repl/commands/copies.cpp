// The commands `stats` and `diff`, which show the ranks' values of a variable side by side.
#include <cmath>
#include <iomanip>

#include "core/interruption.hpp"
#include "core/summary.hpp"
#include "core/table.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/comparison.hpp"
#include "repl/commands/placement.hpp"

namespace tutti::detail::prompt {
namespace {

constexpr int histogram_bins = 16;

std::string brief(double number) { return cat(std::setprecision(4), number); }

// Draws a histogram. Heights are rounded up, so a bin that is not empty always shows.
std::string bars(const std::array<std::int64_t, histogram_bins>& counts) {
  constexpr std::array heights{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const std::int64_t most = std::max<std::int64_t>(std::ranges::max(counts), 1);
  std::string text;
  for (const std::int64_t count : counts) text += heights[(8 * count + most - 1) / most];
  return '|' + text + '|';
}

// Returns one row of `stats`. Its figures leave out NaNs and infinities, and its histogram spans
// `range`. The mean and the sum of squared deviations are updated by Welford's method.
std::vector<std::string> figures_of(const std::string& label, const Array& value,
                                    const Summary& range) {
  const Summary own = summarize(value);
  std::vector cells{label, cat(value.shape()), cat(own.nans), cat(own.infinities)};
  if (own.lowest > own.highest) return cells;
  std::array<std::int64_t, histogram_bins> counts{};
  const double width = range.highest / 2 - range.lowest / 2;  // Halved, so as not to overflow.
  long double count = 0;
  long double mean = 0;
  long double squares = 0;
  for (std::int64_t seen = 0; const double x : value.astype(DType::f64).values<double>()) {
    if (++seen % (1 << 20) == 0) interruption_point();
    if (!std::isfinite(x)) continue;
    const long double step = x - mean;
    mean += step / ++count;
    squares += step * (x - mean);
    const double fraction = width > 0 ? (x / 2 - range.lowest / 2) / width : 0;
    ++counts[std::min(static_cast<int>(fraction * histogram_bins), histogram_bins - 1)];
  }
  cells.insert(cells.end(), {brief(own.lowest), brief(own.highest), brief(mean),
                             brief(std::sqrt(squares / count)), bars(counts)});
  return cells;
}

void print_statistics(const std::vector<Named<Array>>& values) {
  Summary range;
  for (const auto& [label, value] : values) {
    const Summary own = summarize(value);
    range.lowest = std::min(range.lowest, own.lowest);
    range.highest = std::max(range.highest, own.highest);
  }
  Table table("llrrrrrrl");
  table.add(
      {"", "shape", "NaN", "inf", "min", "max", "mean", "std",
       range.lowest > range.highest ? "" : cat(brief(range.lowest), " to ", brief(range.highest))});
  for (const auto& [label, value] : values) table.add(figures_of(label, value, range));
  std::cout << table.text();
}

std::string sameness_of(Session& session, const Shared& variable) {
  if (is_sliced(variable)) return "each rank has rows of its own, so there is nothing to compare";
  const std::vector<int> owners = owners_of(session, variable);
  if (owners.size() == 1) return cat("only rank ", owners[0], " holds it");
  return cat("the copies on ", ranks_text(owners), " are identical");
}

}  // namespace

void show_statistics(Session& session, const Line& line) {
  for (const Term& item : line.items) {
    const Value value = Evaluator(session).value(item);
    const auto* expr = value.as<Expr>();
    std::vector<Named<Array>> values;
    if (expr != nullptr && node_of(*expr).as<op::Variable>() != nullptr) {
      const Shared variable{*expr};
      for (const int rank : owners_of(session, variable))
        values.push_back({cat(variable.name(), '@', rank), session.team.get(variable, rank)});
    } else {
      blame(item.span, [&] { values.push_back({"", Evaluator(session).array(value)}); });
    }
    print_statistics(values);
  }
}

void compare_copies(Session& session, const Line& line) {
  const auto variables = map_to_vector(line.items, [&](const Term& item) {
    return Named<Shared>{name_in(item), session.variable(item)};
  });
  const bool all = variables.empty();
  int differing = 0;
  for (const auto& [name, variable] : all ? session.variables() : variables) {
    const std::vector<std::string> differences = differences_between_copies(session, variable);
    for (const std::string& text : differences)
      std::cout << printable(name) << ": " << text << '\n';
    differing += !differences.empty();
    if (all || !differences.empty()) continue;
    std::cout << printable(name) << ": " << sameness_of(session, variable) << '\n';
  }
  if (all && differing == 0) std::cout << "the copies of every variable are identical\n";
}

}  // namespace tutti::detail::prompt
