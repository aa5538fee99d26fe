// A Schedule is the compiler's output: the steps that one rank runs for one function, and the
// buffers that they use. It is plain data, which the master serialises and sends to the rank.
// Extents are still symbolic here. The rank binds them at a call, and the result is a Plan.
#pragma once

#include <cstddef>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

#include "compile/graph/op.hpp"

namespace tutti::detail {

// Where a buffer's memory comes from. A function's "sources" are its inputs, then its variables.
enum class BufferKind : int {
  workspace,  // It is an intermediate value in the rank's workspace.
  loaded,     // It is source `index`, read in place if possible and else copied to the workspace.
  variable,   // It is source `index`, a variable that is not sliced, and is always read in place.
  constant,   // It is `Schedule::constants[index]`.
  update,     // It receives update `index`, and is the variable, or becomes it at the commit.
  result,     // It receives result `index`, in CPU memory.
};

// The memory of one value, and the steps during which that memory is in use.
struct Buffer {
  BufferKind kind = BufferKind::workspace;
  int index = 0;  // See BufferKind.
  int view = 0;   // The view that gives the buffer its size.
  int first_step = 0;
  int last_step = 0;
  int overwrites = -1;  // A buffer that dies at `first_step`, whose memory this one may take over.
  int copies = 1;       // There is one copy for each micro-batch that is in flight at once.
  bool is_gradient = false;  // It is a gradient without rows, as a variable's is.
  static auto fields(auto& s) {
    return std::tie(s.kind, s.index, s.view, s.first_step, s.last_step, s.overwrites, s.copies,
                    s.is_gradient);
  }
};

// A buffer with a dtype and a shape, as a step sees it. A reshape is a second view of one buffer.
struct BufferView {
  DType dtype{};
  Dims dims;
  int buffer = 0;
  bool sharded = false;    // It is flat, and has only this rank's shard of the elements.
  std::int64_t block = 0;  // If not zero, its first axis is at most so long.
  static auto fields(auto& s) { return std::tie(s.dtype, s.dims, s.buffer, s.sharded, s.block); }
};

struct Schedule;

// The kinds of step.
namespace step {

// Makes a source, or the current micro-batch's rows of it, readable as the output.
struct Load {};

// Runs an op on the device.
struct Compute {
  Op op;
  static auto fields(auto& s) { return std::tie(s.op); }
};

// Runs an op::Scan. In its body's schedule the sources are the scan's operands, and the updates its
// results. The step's outputs are those results, a spare buffer for each carry, and then one for
// each of the body's workspace buffers.
struct Scan {
  std::vector<Schedule> body;  // Just one.
  int carries = 0, sequences = 0, results = 0;
  Dim length = 0;
  bool reverse = false;
  static auto fields(auto& s) {
    return std::tie(s.body, s.carries, s.sequences, s.results, s.length, s.reverse);
  }
};

// Runs the user's C++ on the CPU.
struct UserKernel {
  int body = 0;  // See KernelInfo::body_id.
  std::string name{}, payload{};
  // A kernel may keep state, so it runs only once even if several micro-batch loops need it. All
  // its steps then hold the index of the first, and the later ones reuse that step's outputs.
  int first_run = -1;
  static auto fields(auto& s) { return std::tie(s.body, s.name, s.payload, s.first_run); }
};

// Reduces the input, which is one micro-batch's term, into the output, which is the rank's total.
struct Accumulate {
  op::Collective collective;
  static auto fields(auto& s) { return std::tie(s.collective); }
};

// Copies the input, which is one micro-batch's value, to its position in the gathered output.
struct Gather {
  op::Collective collective;
  static auto fields(auto& s) { return std::tie(s.collective); }
};

// Starts an all-reduce or an all-gather on each output, in place.
struct StartCollectives {
  struct Item {
    op::Collective collective;
    bool compressible = false;  // It is a gradient, and not a tiny one.
    static auto fields(auto& s) { return std::tie(s.collective, s.compressible); }
  };
  std::vector<Item> items;  // By output.
  // It is a bucket of sums that no work on rows needs, such as gradients. Other collectives do not
  // queue behind it.
  bool in_background = false;
  static auto fields(auto& s) { return std::tie(s.items, s.in_background); }
};

// Waits for the collectives that have been started. Its outputs are theirs, to keep them alive.
struct WaitCollectives {
  bool for_background = false;  // Whether those count too.
  static auto fields(auto& s) { return std::tie(s.for_background); }
};

// Sends each input to a rank, and receives each output from one.
struct SendRecv {
  std::vector<int> send_to;       // By input.
  std::vector<int> receive_from;  // By output.
  static auto fields(auto& s) { return std::tie(s.send_to, s.receive_from); }
};

// Runs op::Route, op::Dispatch or op::Retrieve. Where the op has an operand or a result for every
// expert, the step has them only for the experts that this rank owns.
struct AllToAll {
  enum class Phase : std::uint8_t { route, dispatch, retrieve };
  Phase phase{};
  Symbol route{};
  int experts = 1;
  static auto fields(auto& s) { return std::tie(s.phase, s.route, s.experts); }
};

// Copies the input into an update or, on the master only, into a result.
struct Store {};

}  // namespace step

struct Step {
  using Kind = std::variant<step::Load, step::Compute, step::Scan, step::UserKernel,
                            step::Accumulate, step::Gather, step::StartCollectives,
                            step::WaitCollectives, step::SendRecv, step::AllToAll, step::Store>;
  // The ticks between one micro-batch of a loop and the next.
  static constexpr int period = 4;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&kind);
  }
  template <class... Ts>
  bool is() const {
    return (std::holds_alternative<Ts>(kind) || ...);
  }
  // The op, if this step computes one of type T.
  template <class T>
  const T* computes() const {
    return is<step::Compute>() ? std::get_if<T>(&as<step::Compute>()->op) : nullptr;
  }

  // One of its inputs and then its outputs, by their common count.
  int view(int index) const {
    return index < std::ssize(inputs) ? inputs[index] : outputs[index - inputs.size()];
  }

  Kind kind;
  std::vector<int> inputs{}, outputs{};  // Indices into `Schedule::views`.
  std::string label{};                   // It names the op, and the line that built it.
  std::string branch{};                  // See Origin.
  // In a micro-batch loop, the step runs for micro-batch i at the tick `time + i * period`. All the
  // sends and receives of one tick are issued together.
  int time = 0;
  bool per_micro_batch = false;  // It works on a micro-batch, and is skipped if that has no rows.
  Expert expert{};               // If set, it works on the rows at this expert instead.
  // It shares a launch with the step before. Both are plain op::Fused, and neither needs the other.
  bool joins = false;
  static auto fields(auto& s) {
    return std::tie(s.kind, s.inputs, s.outputs, s.label, s.branch, s.time, s.per_micro_batch,
                    s.expert, s.joins);
  }
};

// The steps in [begin, end). They run once, or else they are the body of a micro-batch loop, in
// which case they are sorted by time.
struct Section {
  int begin = 0;
  int end = 0;
  bool is_loop = false;
  bool prefetches = false;  // The loop loads the next micro-batch while it computes on this one.
  // Its steps overwrite variables. It is the last section, and a command of its own runs it, once
  // the others have succeeded on all ranks. See worker/run/commit.hpp.
  bool commits = false;
  static auto fields(auto& s) {
    return std::tie(s.begin, s.end, s.is_loop, s.prefetches, s.commits);
  }
};

struct Schedule {
  const Buffer& buffer_of(int view) const { return buffers[views[view].buffer]; }
  // The first step of the section that commits or, without one, the number of steps.
  int commit_begin() const {
    return !sections.empty() && sections.back().commits ? sections.back().begin
                                                        : static_cast<int>(steps.size());
  }
  // The steps that share a launch with this one, which is the first of them.
  std::span<const Step> joined_steps(int first) const {
    std::size_t count = 1;
    while (first + count < steps.size() && steps[first + count].joins) ++count;
    return std::span(steps).subspan(first, count);
  }
  // The shape that a view has on this rank. For the rows at an expert, the value of the route's
  // symbol in `extents` is their number.
  Shape shape_of(int view, const Extents& extents) const;
  // The bytes from the start of a view's buffer to the view. That is zero unless the view is a
  // shard of a buffer that holds the whole value.
  std::size_t offset_of(int view, const Extents& extents) const;

  std::vector<BufferView> views;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Section> sections;   // They cover the steps, in order.
  std::vector<Array> constants;    // They are not serialised, since functions share them.
  bool runs_without_rows = false;  // Reduce::none needs a value even from an empty micro-batch.
  bool shards_updates = false;     // See ScheduleOptions.
  static auto fields(auto& s) {
    return std::tie(s.views, s.buffers, s.steps, s.sections, s.runs_without_rows, s.shards_updates);
  }
};

// Where the buffers lie in one rank's workspace.
struct WorkspaceLayout {
  std::vector<std::size_t> offsets;  // By buffer: the offset of its first copy.
  std::vector<std::size_t> sizes;    // By buffer: the aligned size of one copy, or zero for none.
  std::size_t bytes = 0;
  std::size_t gradient_bytes = 0;         // What gradients hold of that when it is fullest.
  std::size_t most_activation_bytes = 0;  // The most that all else holds at any step.
};

// `extents` must be those of the largest micro-batch. `copied[i]` says that source i cannot be read
// in place, and so needs room in the workspace.
WorkspaceLayout lay_out(const Schedule& schedule, const Extents& extents,
                        const std::vector<bool>& copied);

}  // namespace tutti::detail
