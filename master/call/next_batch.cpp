#include "master/call/next_batch.hpp"

#include <algorithm>

#include "core/fast_paths.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

void NextBatch::use_copies(const CallBuilder& call, std::uint64_t turn) {
  const Mesh mesh = call.binding.mesh;
  if (copies_.empty()) buffers_.clear();
  for (const Copy& copy : std::exchange(copies_, {})) {
    if (turn != served_turn_ || copy.rank >= mesh.size()) continue;
    const Array& array = call.binding.inputs[copy.input];
    command::Source& source = call.call_of(copy.rank).sources[copy.input];
    const auto rows = static_cast<std::size_t>(call.binding.batch.rows[copy.rank]);
    const std::size_t each = row_bytes(array.dtype(), array.shape());
    if (source.handle.bytes.data == data_of(copy.array) && source.offset == copy.offset &&
        each == row_bytes(copy.array.dtype(), copy.array.shape()) && rows * each == copy.bytes &&
        std::ranges::equal(std::span(source.indices, source.indices != nullptr ? rows : 0),
                           copy.indices))
      source = {.handle = copy.buffer, .moves = true};
  }
}

void NextBatch::request_copies(const CallBuilder& call, const CallOptions& options) {
  const Mesh mesh = call.binding.mesh;
  const Topology topology = call.runtime.cluster().topology();
  for (int rank = 0; rank < mesh.size(); ++rank) call.call_of(rank).prefetches.clear();
  if (!options.next || !call.runtime.memory().traits.asynchronous || mesh.stages > 1 ||
      mesh.size() != topology.team_size() || !is_enabled(FastPath::next_batch))
    return;
  side_ = !side_;
  const auto& [batch, given] = *options.next;
  const std::span<const Array> arrays = given.empty() ? call.binding.inputs : given;
  const int first = topology.starts[topology.host];
  const int here = topology.ranks_on(topology.host);
  for (std::size_t i = 0; i < std::min(arrays.size(), call.binding.inputs.size()); ++i) {
    const Expr& input = call.function.inputs()[i];
    const Array& array = arrays[i];
    if (!is_sliced(input) || !in_arena(array) || array.shape().empty()) continue;
    const RowSelection rows =
        call.function.is_minibatch(input)
            ? RowSelection{0, array.shape()[0]}
            : pick(batch, array.shape()[0], [&] { return cat("of ", cite(input), " in `next`"); });
    for (int rank = first; rank < first + here; ++rank) {
      const Share share = options.own_rows ? share_of(rows.count, here, rank - first)
                                           : share_of(rows.count, mesh.size(), rank);
      request(call, i, array, rank, rows.part(share),
              rows.indices == nullptr && rows.count == array.shape()[0]);
    }
  }
}

void NextBatch::request(const CallBuilder& call, std::size_t input, const Array& array, int rank,
                        RowSelection rows, bool whole_array) {
  constexpr std::size_t least_bytes = 32 << 10;  // Fewer take no longer than the second copy would.
  DeviceMemory& memory = call.runtime.memory();
  const std::size_t each = row_bytes(array.dtype(), array.shape());
  const std::size_t bytes =
      byte_count(DType::u8, std::array{rows.count, static_cast<std::int64_t>(each)});
  if (bytes < least_bytes) return;
  DeviceBuffer& buffer = buffers_[{side_, input, rank}];
  if (buffer.size() < bytes) buffer = memory.allocate(rank, std::max(bytes, 2 * buffer.size()));

  command::Source source{.handle = {0, {data_of(array), 0}},
                         .offset = static_cast<std::size_t>(rows.first) * each,
                         .indices = stage_indices(memory, rows)};
  memory.prepare_rows(source, array, rank, bytes, whole_array);
  call.call_of(rank).prefetches.push_back({source, rows.count, each, buffer.handle});
  copies_.push_back({input,
                     rank,
                     array,
                     source.offset,
                     bytes,
                     {rows.indices, rows.indices + (rows.indices != nullptr ? rows.count : 0)},
                     buffer.handle});
}

}  // namespace tutti::detail
