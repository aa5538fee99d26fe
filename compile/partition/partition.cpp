#include "compile/partition/partition.hpp"

#include <algorithm>
#include <cmath>

#include "compile/schedule/step_work.hpp"

namespace tutti::detail {
namespace {

using std::int64_t;
using Operand = LoopNest::Operand;

// In nanoseconds.
constexpr double launch_cost = 100;
constexpr double staged_byte_cost = 0.06;
constexpr double run_cost = 8;  // To start on each row of some columns: the prefetchers lose track.
constexpr double partial_byte_cost = 0.1;  // To read another core's partial result, and add it.

int64_t grains_in(const LoopNest::Loop& loop) {
  return std::max<int64_t>((loop.extent + loop.grain - 1) / loop.grain, 1);
}

Share range_of(const LoopNest::Loop& loop, int count, int index) {
  const Share grains = share_of(grains_in(loop), count, index);
  const int64_t first = grains.first * loop.grain;
  return {first, std::min(grains.count * loop.grain, loop.extent - first)};
}

bool follows(const Operand& operand, int loop) {
  return operand.rows.loop == loop || operand.columns.loop == loop;
}

// How many parts compute each element of the last buffer.
int partial_count(const LoopNest& nest, Grid grid) {
  int count = 1;
  for (int loop = 0; loop < most_loops; ++loop)
    count *= follows(nest.operands.back(), loop) ? 1 : grid[loop];
  return count;
}

// The numbers of ranges worth trying for a loop: each makes the longest range shorter than the
// last.
std::vector<int> useful_counts(const LoopNest::Loop& loop, int most) {
  const int64_t grains = grains_in(loop);
  std::vector<int> counts{1};
  for (int count = 2; count <= std::min<int64_t>(most, grains); ++count) {
    if ((grains - 1) / count < (grains - 1) / counts.back()) counts.push_back(count);
  }
  return counts;
}

}  // namespace

double barrier_cost(int ranks) { return ranks <= 1 ? 0 : 500 + 500 * std::log2(ranks); }

// The elements of an operand that a part touches.
struct Partition::Box {
  bool is_contiguous() const { return rows.count <= 1 || columns.count == row_length; }
  std::size_t bytes() const { return static_cast<std::size_t>(rows.count * columns.count) * size; }
  std::size_t whole_bytes() const { return static_cast<std::size_t>(all_rows * row_length) * size; }
  // An empty buffer's address may be null, which takes no offset.
  std::size_t offset() const {
    return bytes() == 0 ? 0 : (rows.first * row_length + columns.first) * size;
  }
  std::size_t span() const {
    return bytes() == 0 ? 0 : ((rows.count - 1) * row_length + columns.count) * size;
  }

  Share rows, columns;
  int64_t all_rows, row_length;
  std::size_t size;
};

Partition::Box Partition::box_of(const LoopNest& nest, const Operand& operand,
                                 const LoopRanges& ranges) {
  const auto part = [&](LoopNest::Side side) {
    const Share range = side.loop == LoopNest::none ? Share{0, 1} : ranges[side.loop];
    return Share{range.first * side.unit, range.count * side.unit};
  };
  const auto whole = [&](LoopNest::Side side) {
    return (side.loop == LoopNest::none ? 1 : nest.loops[side.loop].extent) * side.unit;
  };
  return {part(operand.rows), part(operand.columns), whole(operand.rows), whole(operand.columns),
          size_of(operand.dtype)};
}

// The time of the first part, which is the largest.
double Partition::cost_of(const LoopNest& nest, Grid grid) {
  LoopRanges ranges{};
  double arithmetic = nest.step_cost;
  for (int loop = 0; loop < most_loops; ++loop) {
    ranges[loop] = range_of(nest.loops[loop], grid[loop], 0);
    const auto count = static_cast<double>(ranges[loop].count);
    // A microkernel is four vectors wide, and loses some speed if it is given fewer.
    arithmetic *= loop == nest.vector_loop ? std::max(count, 0.75 * count + 16) : count;
  }
  double cost = launch_cost + arithmetic;
  for (const Operand& operand : nest.operands) {
    const Box box = box_of(nest, operand, ranges);
    cost += static_cast<double>(box.bytes()) * operand.byte_cost;
    if (box.is_contiguous()) continue;
    cost += static_cast<double>(box.rows.count) * run_cost +
            (nest.is_staged(operand) ? static_cast<double>(box.bytes()) * staged_byte_cost : 0);
  }
  return cost;
}

Partition::Partition(LoopNest nest, Grid grid)
    : nest_(std::move(nest)), grid_(grid), cost_(cost_of(nest_, grid)) {}

Partition Partition::best(const Work& work, int ranks, bool finest, bool may_be_partial) {
  LoopNest nest = loop_nest_of(work);
  Grid chosen{1, 1, 1};
  std::pair least(-1, cost_of(nest, chosen));
  if (!finest && least.second < 2 * barrier_cost(2)) return {std::move(nest), chosen};
  const auto result_bytes =
      static_cast<double>(box_of(nest, nest.operands.back(), {}).whole_bytes());
  const auto consider = [&](Grid grid) {
    const int parts = grid[0] * grid[1] * grid[2];
    const int copies = partial_count(nest, grid);
    // Partial results in half precision would each be rounded.
    if (copies > 1 && (!may_be_partial || is_half(nest.operands.back().dtype))) return;
    // To split is likely to cost a barrier, and partial results cost another.
    double cost = cost_of(nest, grid) + barrier_cost(parts);
    if (copies > 1) cost += barrier_cost(parts) + result_bytes * copies / parts * partial_byte_cost;
    const std::pair rating(finest ? -parts : -1, cost);
    if (rating < least) std::tie(least, chosen) = std::tie(rating, grid);
  };
  // Of equal grids the first is kept, which splits the outermost loop most.
  const std::vector<int> outer = useful_counts(nest.loops[0], ranks);
  for (auto first = outer.rbegin(); first != outer.rend(); ++first) {
    for (const int second : useful_counts(nest.loops[1], ranks / *first)) {
      const int most = useful_counts(nest.loops[2], ranks / *first / second).back();
      consider({*first, second, 1});
      if (most > 1) consider({*first, second, most});
    }
  }
  return {std::move(nest), chosen};
}

LoopRanges Partition::ranges_of(int part) const {
  LoopRanges ranges{};
  for (int loop = most_loops - 1; loop >= 0; part /= grid_[loop--])
    ranges[loop] = range_of(nest_.loops[loop], grid_[loop], part % grid_[loop]);
  return ranges;
}

// Where a part's box of a buffer begins. Partial results lie in whole copies of their buffer.
WorkList::Part Partition::place_of(int buffer, int part) const {
  const Operand& operand = nest_.operands[buffer];
  if (nest_.reads && !operand.is_output) return {buffer, 0};
  const Box box = box_of(nest_, operand, ranges_of(part));
  if (buffer < first_reduced() || partial_count(nest_, grid_) == 1) return {buffer, box.offset()};
  std::size_t copy = buffer - first_reduced();
  for (int loop = most_loops - 1; loop >= 0; part /= grid_[loop--]) {
    if (!follows(operand, loop)) copy = copy * grid_[loop] + part % grid_[loop];
  }
  return {partials, copy * box.whole_bytes() + box.offset()};
}

WorkList Partition::launches(int part) const {
  const LoopRanges ranges = ranges_of(part);
  WorkList list{{nest_.part(ranges)}, {}};
  WorkList::Call main{0, {}};
  std::vector<WorkList::Call> copies_out;
  std::size_t staged = 0;
  for (int buffer = 0; buffer < std::ssize(nest_.operands); ++buffer) {
    const Operand& operand = nest_.operands[buffer];
    const Box box = box_of(nest_, operand, ranges);
    const WorkList::Part place = place_of(buffer, part);
    if (box.is_contiguous() || !nest_.is_staged(operand)) {
      main.buffers.push_back(place);
      continue;
    }
    const WorkList::Part dense{staging,
                               std::exchange(staged, staged + round_up(box.bytes(), alignment))};
    main.buffers.push_back(dense);
    const auto index = static_cast<int>(list.works.size());
    const int64_t width = box.columns.count;
    list.works.emplace_back(
        operand.is_output
            ? work::Copy{operand.dtype, box.rows.count, width, width, box.row_length}
            : work::Copy{operand.dtype, box.rows.count, width, box.row_length, width});
    operand.is_output ? copies_out.push_back({index, {dense, place}})
                      : list.calls.push_back({index, {place, dense}});
  }
  list.calls.push_back(std::move(main));
  std::ranges::move(copies_out, std::back_inserter(list.calls));
  return list;
}

std::size_t Partition::staging_bytes() const {
  std::size_t bytes = 0;
  for (const Operand& operand : nest_.operands) {
    const Box box = box_of(nest_, operand, ranges_of(0));
    if (!box.is_contiguous() && nest_.is_staged(operand)) bytes += round_up(box.bytes(), alignment);
  }
  return bytes;
}

std::vector<Partition::Access> Partition::accesses() const {
  std::vector<Access> all;
  for (int buffer = 0; buffer < std::ssize(nest_.operands); ++buffer) {
    const Operand& operand = nest_.operands[buffer];
    Access& access = all.emplace_back(Access{place_of(buffer, 0).buffer, operand.is_output, {}});
    for (int part = 0; part < parts(); ++part) {
      const LoopRanges ranges = ranges_of(part);
      const std::size_t begin = place_of(buffer, part).offset;
      access.by_part.push_back(
          nest_.reads && !operand.is_output
              ? nest_.reads(buffer, ranges)
              : ByteRange{begin, begin + box_of(nest_, operand, ranges).span()});
    }
  }
  return all;
}

std::size_t Partition::partial_bytes() const {
  const int copies = partial_count(nest_, grid_);
  return copies == 1
             ? 0
             : nest_.reduced * copies * box_of(nest_, nest_.operands.back(), {}).whole_bytes();
}

// An elementwise program can be split again in place, but has room for only so many terms.
std::optional<Work> Partition::reduction() const {
  const int copies = partial_count(nest_, grid_);
  if (copies == 1) return std::nullopt;
  const DType dtype = nest_.operands.back().dtype;
  const auto count =
      static_cast<int64_t>(partial_bytes() / nest_.reduced / copies / size_of(dtype));
  if (copies > 32) return work::Reduction{dtype, nest_.reduce_op, {1, copies, count}};
  const auto fn =
      std::get<work::Elementwise::Apply>(reduce_work(dtype, 0, nest_.reduce_op).values[2].source)
          .fn;
  work::Elementwise program = copy_work(dtype, count);
  for (int copy = 1; copy < copies; ++copy) {
    const int total = std::exchange(program.outputs[0], 2 * copy);
    program.values.push_back({dtype, work::Elementwise::Load{0, copy * count, {1}}});
    program.values.push_back({dtype, work::Elementwise::Apply{fn, {total, total + 1, 0}}});
  }
  return program;
}

}  // namespace tutti::detail
