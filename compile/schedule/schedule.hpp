// What a rank does for one function, as plain data. Extents stay symbolic: a worker binds a
// schedule to concrete ones as a Plan.
#pragma once

#include <cstddef>
#include <string>
#include <tuple>
#include <vector>

#include "compile/graph/op.hpp"

namespace tutti::detail {

// A value as one step sees it. A reshape is a second slot on the same buffer.
struct Slot {
  DType dtype{};
  Dims dims;
  int buffer = 0;
  static auto fields(auto& s) { return std::tie(s.dtype, s.dims, s.buffer); }
};

// A function's sources are its inputs, then its variables.
enum class Home : int {
  workspace,
  loaded,    // From source `index`: read where it lies if it can be, else copied to the workspace.
  variable,  // Source `index`, a variable that is not sliced.
  constant,
  update,  // Where update `index` goes. It becomes the variable only when the call has succeeded.
  result,  // In host memory.
};

struct Buffer {
  Home home = Home::workspace;
  int index = 0;
  int slot = 0;  // Gives its size.
  int first_step = 0;
  int last_step = 0;
  int overwrites = -1;  // A buffer that ends at `first_step`, whose memory it may take.
  int copies = 1;       // One for each micro-batch that is under way at once.
};

struct Step {
  enum class Kind : std::uint8_t {
    load,       // A source, or this micro-batch's rows of it.
    compute,    // `op`, on the device.
    kernel,     // The user's C++, on the host.
    reduce_op,  // This micro-batch's value into the worker's total.
    place,      // This micro-batch's value into its part of a gathered one.
    exchange,   // Starts the collective `collects[i]` on each output, in place.
    join,       // Waits for all exchanges.
    transfer,   // Sends each input, and receives each output.
    route,      // An op of the all-to-all. It has slots only for the places that this rank owns.
    store,      // A copy into an update or, on the master, a result.
  };

  Kind kind{};
  bool per_micro_batch = false;  // Skipped where there are no rows.
  Op op{};
  std::vector<int> inputs{}, outputs{};  // Slots.
  std::vector<op::Collective> collects{};
  std::string label{};       // The op, and the line that built it.
  std::vector<int> peers{};  // Of a transfer: a rank for each input, then for each output.
  // In a pass, it runs for micro-batch i at `time + i * period`. All transfers of one time go
  // together.
  static constexpr int period = 4;
  int time = 0;
  Symbol place{};  // If set, it works on the rows at this place, however many they are.
  std::vector<char> gradients{};  // Of an exchange: whether each output is one, and not tiny.
  // Of a kernel that several passes need: the step that runs it, whose outputs the others get.
  int first_run = -1;
  static auto fields(auto& s) {
    return std::tie(s.kind, s.per_micro_batch, s.op, s.inputs, s.outputs, s.collects, s.label,
                    s.peers, s.time, s.place, s.gradients, s.first_run);
  }
};

// Consecutive steps. A pass runs for each micro-batch, and its steps are in the order of their
// times.
struct Section {
  int begin = 0;
  int end = 0;
  bool is_pass = false;
  bool loads_ahead = false;  // The next micro-batch is loaded while this one is used.
  static auto fields(auto& s) { return std::tie(s.begin, s.end, s.is_pass, s.loads_ahead); }
};

struct Schedule {
  std::vector<Slot> slots;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Section> sections;
  std::vector<Array> constants;
  bool runs_without_rows = false;  // Reduce::none needs a value even from an empty micro-batch.
  static auto fields(auto& s) {
    return std::tie(s.slots, s.buffers, s.steps, s.sections, s.constants, s.runs_without_rows);
  }
};

// Where the buffers lie in one rank's workspace.
struct Layout {
  std::vector<std::size_t> offsets;  // By buffer; of the first of its copies.
  std::vector<std::size_t> sizes;    // Of one copy, aligned. Zero if it needs no workspace.
  std::size_t bytes = 0;
};

// `extents` must be those of the largest micro-batch. `copied[i]` says that source i needs room.
Layout lay_out(const Schedule& schedule, const Extents& extents, const std::vector<bool>& copied);

}  // namespace tutti::detail
