// The thunks for the ragged all-to-all of a mixture of experts. They send each row of a micro-batch
// to the ranks that own its experts, and bring the results back. How many rows go where depends on
// the data, so the CPU works that out during the call. All the ranks of a stage take part.
//
// An "entry" is one destination of one row. Take two replicas and three experts, of which replica 0
// owns experts 0 and 1. Replica 0 has the rows a b c d, with the destinations [2, 0, -1, 0], where
// -1 means nowhere. Replica 1 has the rows e f, with the destinations [0, 2].
//
//   route     Each replica sorts its entries by expert, stably. Replica 0 gets the order
//             [1, 3, 0, 2] and its inverse [2, 0, 3, 1]. The replicas all-gather their counts,
//             which are [2, 0, 1] and [1, 0, 1]. Ordinary steps then take the rows in that order:
//             b d a c, and e f.
//   dispatch  Each expert's run of sorted rows goes to its owner, which joins the runs by replica.
//             Expert 0 gets b d e and expert 2 gets a f, which is their order in the whole batch.
//   retrieve  The same runs travel back. Replica 0 gets b' d' a' and zeros, and an ordinary step
//             applies the inverse order: a' b' 0 d'.
#include <algorithm>
#include <numeric>

#include "core/message.hpp"
#include "worker/run/call_frame.hpp"

namespace tutti::detail {
namespace {

// Counts the entries for each expert, and finds their order and its inverse with a counting sort.
// Each row has `top_k` consecutive entries.
void sort_entries(CallFrame::Routing& routing, std::span<std::int64_t> counts, std::int64_t top_k) {
  auto& [destinations, order, inverse, next, mask] = routing;
  const auto experts = std::ssize(counts);
  const auto entries = std::ssize(destinations);
  next.assign(experts, -1);  // In this loop it holds the last row that went to each expert.
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    const std::int64_t expert = destinations[entry];
    if (expert < -1 || expert >= experts)
      fail("the destination ", expert, " is outside [0, ", experts, "), and is not -1 for nowhere");
    if (expert == -1) continue;
    if (std::exchange(next[expert], entry / top_k) == entry / top_k)
      fail("a row is sent to place ", expert, " twice; its destinations must differ");
    ++counts[expert];
  }
  // From here on it holds the position of the next entry for each expert, and then for nowhere.
  next.assign(experts + 1, 0);
  std::partial_sum(counts.begin(), counts.end(), next.begin() + 1);
  order.resize(entries);
  inverse.resize(entries);
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    inverse[entry] = next[destinations[entry] < 0 ? experts : destinations[entry]]++;
    order[inverse[entry]] = entry;
  }
}

// Fills in the other replicas' counts. Collectives work on device memory, so they go by `buffer`.
void all_gather_counts(CallFrame& frame, ExpertCounts& counts, void* buffer) {
  Device& device = frame.backend.device;
  const std::size_t bytes = counts.experts * sizeof(std::int64_t);
  std::byte* own = static_cast<std::byte*>(buffer) + frame.replica * bytes;
  device.copy(own, &counts.sent[frame.replica * counts.experts], bytes, Direction::to_device,
              Stream::compute);
  frame.collectives.gathered_bytes.assign(frame.mesh.replicas, bytes);
  const GatherItem item{own, buffer, frame.collectives.gathered_bytes};
  device.order(Stream::collective, Stream::compute);
  frame.backend.communicator().gather({&item, 1}, frame.stage_group());
  device.order(Stream::compute, Stream::collective);
  device.copy(counts.sent.data(), buffer, frame.mesh.replicas * bytes, Direction::to_cpu,
              Stream::compute);
  frame.backend.synchronize();
}

// The input is the destinations, i64[n, top_k]. The outputs are listed in op::Route::Result.
Thunk make_route_thunk(const step::AllToAll& kind, const StepShapes& shapes) {
  const int view = shapes.step.inputs[0];
  return [&kind, row_bytes = shapes.bytes_per_row(view), top_k = shapes.shape(view)[1],
          capacity = shapes.extents[kind.route]](const Step& step, CallFrame& frame) {
    const auto upload = [&](std::size_t output, const void* data, std::size_t bytes) {
      frame.backend.device.copy(frame.address(step.outputs[output]), data, bytes,
                                Direction::to_device, Stream::compute);
    };
    CallFrame::Routing& routing = frame.routing;
    const std::size_t bytes = frame.micro_batch.rows.count * row_bytes;
    frame.backend.synchronize();  // The device may still be reading the previous route's vectors.
    routing.destinations.resize(bytes / sizeof(std::int64_t));
    frame.backend.device.copy(routing.destinations.data(), frame.address(step.inputs[0]), bytes,
                              Direction::to_cpu, Stream::compute);
    frame.backend.synchronize();

    ExpertCounts& counts = frame.counts_for(kind.route);
    counts.experts = kind.experts;
    counts.capacity = capacity;
    counts.drops_rows = std::ranges::count(routing.destinations, -1) > 0;
    counts.sent.assign(frame.mesh.replicas * counts.experts, 0);
    sort_entries(routing,
                 std::span(counts.sent).subspan(frame.replica * counts.experts, kind.experts),
                 top_k);
    upload(op::Route::order, routing.order.data(), bytes);
    upload(op::Route::back, routing.inverse.data(), bytes);
    if (frame.mesh.replicas > 1)
      all_gather_counts(frame, counts, frame.address(step.outputs[op::Route::counts]));

    // `mask` holds ones and then as many zeros. An expert's mask is the window into it that starts
    // with a one for each real row.
    if (std::ssize(routing.mask) < 2 * capacity) {
      routing.mask.assign(capacity, 1);
      routing.mask.resize(2 * capacity, 0);
    }
    const std::uint8_t* zeros = routing.mask.data() + routing.mask.size() / 2;
    const Share own = frame.mesh.experts_of(frame.replica, kind.experts);
    for (std::int64_t i = 0; i < own.count; ++i) {
      upload(op::Route::first_mask + i, zeros - counts.rows_at(own.first + i),
             counts.padded_rows_at(own.first + i));
    }
  };
}

// Moves rows between this rank's sorted rows and the experts' buffers on all ranks, in the
// direction that `kind.phase` gives. `experts` has a view for each expert that this rank owns.
void exchange_rows(const step::AllToAll& kind, CallFrame& frame, int sorted,
                   std::span<const int> experts, std::size_t row_bytes) {
  const ExpertCounts& counts = frame.counts_for(kind.route);
  const Mesh mesh = frame.mesh;
  std::byte* next = frame.address(sorted);
  const auto add_run = [&](bool is_send, int peer, std::int64_t rows) {
    const int rank = mesh.rank_at(frame.stage, peer);
    is_send ? frame.sends.push_back({rank, next, rows * row_bytes})
            : frame.receives.push_back({rank, next, rows * row_bytes});
    next += rows * row_bytes;
  };
  // The frame's lists start empty, since a pipeline's own transfers have other ticks. Both ends
  // list the runs between two ranks in the order of the experts, so the messages match.
  const bool dispatches = kind.phase == step::AllToAll::Phase::dispatch;
  for (int expert = 0; expert < kind.experts; ++expert) {
    add_run(dispatches, mesh.owner_of_expert(expert, kind.experts),
            counts.sent[frame.replica * counts.experts + expert]);
  }
  for (std::int64_t expert = mesh.experts_of(frame.replica, kind.experts).first;
       const int view : experts) {
    next = frame.address(view);
    for (int replica = 0; replica < mesh.replicas; ++replica)
      add_run(!dispatches, replica, counts.sent[replica * counts.experts + expert]);
    ++expert;
  }
  // With one replica all the runs are local, and a solo call must not use the communicator.
  if (mesh.replicas == 1) {
    for (std::size_t i = 0; const SendItem& send : frame.sends)
      frame.backend.device.copy(frame.receives[i++].data, send.data, send.bytes,
                                Direction::on_device, Stream::compute);
    frame.sends.clear();
    frame.receives.clear();
  }
  frame.issue_transfers();
}

// The inputs are the counts and the sorted rows, and the outputs are this rank's experts' rows.
Thunk make_dispatch_thunk(const step::AllToAll& kind, std::size_t row_bytes) {
  return [&kind, row_bytes](const Step& step, CallFrame& frame) {
    exchange_rows(kind, frame, step.inputs[1], step.outputs, row_bytes);
    // The padding is copies of real rows, since those hold no bad index and make no new NaN.
    const ExpertCounts& counts = frame.counts_for(kind.route);
    std::int64_t expert = frame.mesh.experts_of(frame.replica, kind.experts).first;
    for (const int view : step.outputs) {
      const std::int64_t rows = counts.rows_at(expert);
      frame.backend.device.copy(frame.address(view) + rows * row_bytes, frame.address(view),
                                (counts.padded_rows_at(expert++) - rows) * row_bytes,
                                Direction::on_device, Stream::compute);
    }
  };
}

}  // namespace

Thunk make_thunk(const step::AllToAll& kind, const StepShapes& shapes) {
  if (kind.phase == step::AllToAll::Phase::route) return make_route_thunk(kind, shapes);
  const bool dispatches = kind.phase == step::AllToAll::Phase::dispatch;
  const int sorted = dispatches ? shapes.step.inputs[1] : shapes.step.outputs[0];
  const std::size_t bytes = row_bytes(shapes.dtype(sorted), shapes.shape(sorted));
  if (dispatches) return make_dispatch_thunk(kind, bytes);
  // A retrieve's inputs are the counts, and then this rank's experts' rows.
  const auto fill_with_zeros = shapes.prepare_identity(sorted, ReduceOp::sum);
  return [=, &kind](const Step& step, CallFrame& frame) {
    void* output = frame.address(sorted);
    if (frame.counts_for(kind.route).drops_rows) fill_with_zeros->run({&output, 1});
    exchange_rows(kind, frame, sorted, std::span(step.inputs).subspan(1), bytes);
  };
}

}  // namespace tutti::detail
