#include "master/trace/profile.hpp"

#include <algorithm>
#include <iomanip>
#include <numeric>

#include "core/message.hpp"
#include "core/table.hpp"
#include "core/text.hpp"

namespace tutti::detail {
namespace {

constexpr auto waiting = static_cast<std::size_t>(TimeCategory::wait);

std::string percentage(std::int64_t part, std::int64_t whole) {
  return cat(std::fixed, std::setprecision(1), 100.0 * part / std::max<std::int64_t>(whole, 1),
             '%');
}

std::int64_t total_of(std::span<const std::int64_t> times) {
  return std::accumulate(times.begin(), times.end(), std::int64_t{0});
}

}  // namespace

std::string duration_text(double nanoseconds) {
  constexpr std::array units{"us", "ms", "s"};
  double time = nanoseconds / 1000;
  std::size_t unit = 0;
  for (; time >= 1000 && unit + 1 < units.size(); ++unit) time /= 1000;
  return cat(std::fixed,
             std::setprecision(time < 10    ? 2
                               : time < 100 ? 1
                                            : 0),
             time, ' ', units[unit]);
}

// A command in which a rank prepares its launches would say little about the later ones.
void Profile::add_balance(std::span<const Log> logs) {
  if (std::ranges::any_of(logs, &Log::prepared)) return;
  std::vector<std::int64_t> slowest;
  for (const Log& log : logs) {
    slowest.resize(std::max(slowest.size(), log.busy.size()));
    for (std::size_t i = 0; i < log.busy.size(); ++i)
      slowest[i] = std::max(slowest[i], log.busy[i]);
    busy_ += total_of(log.busy);
  }
  slowest_ += total_of(slowest);
}

void Profile::add(std::span<const Log> logs) {
  add_balance(logs);
  ranks_.resize(std::max(ranks_.size(), logs.size()));
  std::int64_t end = 0;
  for (const Log& log : logs) end = std::max(end, log.end);
  for (std::size_t rank = 0; rank < logs.size(); ++rank) {
    const Log& log = logs[rank];
    if (log.end == 0) continue;
    complete_ = complete_ && log.room_wanted == 0;
    ranks_[rank][waiting] += end - log.end;  // This rank was done, and waited for the others.
    for (const Log::Event& event : log.events) {
      const Log::Label& label = log.labels[event.label];
      const std::int64_t time = event.end - event.begin - event.waited;
      ranks_[rank][static_cast<std::size_t>(label.category)] += time;
      if (label.category == TimeCategory::wait) continue;
      Total& total = ops_[{label.name, label.source}];
      total.time += time;
      ++total.runs;
      for (std::size_t end = 0; end < label.branch.size();) {
        end = std::min(label.branch.find('.', end + 1), label.branch.size());
        branches_[label.branch.substr(0, end)] += time;
      }
    }
  }
}

std::string Profile::report(int calls) const {
  return report_ops(calls) + '\n' + report_branches(calls) + report_ranks(calls) +
         (memory_.total() == 0 ? "" : cat("memory: ", memory_.text(), '\n')) +
         (complete_ ? "" : "a call with too many steps to record is left out\n");
}

std::string Profile::report_ops(int calls) const {
  constexpr std::size_t most_shown = 15;
  std::multimap<std::int64_t, const decltype(ops_)::value_type*, std::greater<>> longest;
  std::int64_t all = 0;
  for (const auto& op : ops_) {
    longest.emplace(op.second.time, &op);
    all += op.second.time;
  }
  Table table("rrrll");
  table.add({"share", "time", "runs", "op", "built at"});
  const auto add_row = [&](const Total& total, const std::string& name, const std::string& source) {
    table.add({percentage(total.time, all), duration_text(1.0 * total.time / calls),
               cat(total.runs / calls), name, source});
  };
  Total rest;
  for (std::size_t shown = 0; const auto& [time, op] : longest) {
    if (shown++ < most_shown) {
      add_row(op->second, op->first.first, op->first.second);
    } else {
      rest = {rest.time + time, rest.runs + op->second.runs};
    }
  }
  if (rest.runs > 0) add_row(rest, counted(longest.size() - most_shown, "other"), "");
  return table.text();
}

std::string Profile::report_branches(int calls) const {
  constexpr std::size_t most_shown = 20;
  if (branches_.empty()) return "";
  std::vector<std::pair<std::string, std::int64_t>> longest(branches_.begin(), branches_.end());
  std::ranges::stable_sort(longest, std::greater(),
                           [](const auto& branch) { return branch.second; });
  longest.resize(std::min(longest.size(), most_shown));
  std::int64_t all = 0;
  for (const auto& [op, total] : ops_) all += total.time;
  Table table("rrl");
  table.add({"share", "time", "branch, with all below it"});
  for (const auto& [name, time] : longest)
    table.add({percentage(time, all), duration_text(1.0 * time / calls), printable(name)});
  return table.text() + '\n';
}

std::string Profile::report_ranks(int calls) const {
  Table table("rrrrrrr");
  table.add({"rank", "preparing", "ops", "copies", "collectives", "waiting", "of its time"});
  const auto work_of = [](const Times& times) { return total_of(times) - times[waiting]; };
  std::int64_t all_work = 0;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    std::vector cells{cat(rank)};
    for (const std::int64_t time : ranks_[rank]) cells.push_back(duration_text(1.0 * time / calls));
    cells.push_back(percentage(ranks_[rank][waiting], total_of(ranks_[rank])));
    table.add(std::move(cells));
    all_work += work_of(ranks_[rank]);
  }
  if (ranks_.size() == 1) return table.text();
  const auto slowest = std::ranges::max_element(ranks_, {}, work_of);
  return cat(table.text(), "the slowest is rank ", slowest - ranks_.begin(), ", which worked ",
             percentage(work_of(*slowest) * std::ssize(ranks_) - all_work, all_work),
             " longer than the mean\n",
             slowest_ == 0
                 ? ""
                 : cat("balance: ", percentage(busy_ / std::ssize(ranks_), slowest_),
                       ", the mean rank's CPU time over the slowest one's, between barriers\n"));
}

}  // namespace tutti::detail
