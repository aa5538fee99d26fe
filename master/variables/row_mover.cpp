#include "master/variables/row_mover.hpp"

#include <algorithm>
#include <map>

namespace tutti::detail {
namespace {

void append_row_run(std::vector<RowRun>& runs, RowRun next) {
  if (runs.empty() || runs.back().from + runs.back().count != next.from ||
      runs.back().to + runs.back().count != next.to)
    return runs.push_back(next);
  runs.back().count += next.count;
}

// Pairs up the rows of two lists, and groups them by the ranks that they come from and go to.
std::map<std::pair<int, int>, std::vector<RowRun>> match_rows(const RowList& from,
                                                              const RowList& to) {
  std::map<std::pair<int, int>, std::vector<RowRun>> by_ranks;
  std::size_t next = 0;
  RowList::Run target{};
  for (RowList::Run source : from.runs) {
    while (source.count > 0) {
      if (target.count == 0) target = to.runs.at(next++);
      const std::int64_t count = std::min(source.count, target.count);
      append_row_run(by_ranks[{source.rank, target.rank}], {source.first, target.first, count});
      for (RowList::Run* run : {&source, &target}) {
        run->first += count;
        run->count -= count;
      }
    }
  }
  ensure(target.count == 0 && next == to.runs.size());
  return by_ranks;
}

}  // namespace

void RowList::append(int rank, std::int64_t first, std::int64_t count) {
  if (count == 0) return;
  if (runs.empty() || runs.back().rank != rank || runs.back().first + runs.back().count != first)
    return runs.push_back({rank, first, count});
  runs.back().count += count;
}

RowMover::RowMover(Runtime& runtime, std::vector<DeviceBuffer>& scratch)
    : runtime_(runtime),
      scratch_(scratch),
      commands_(runtime.size()),
      scratch_bytes_(runtime.size()) {
  scratch.resize(runtime.size());
}

void RowMover::copy_on(int rank, BufferHandle from, BufferHandle to, std::size_t row_bytes,
                       std::span<const Share> rows) {
  if (row_bytes == 0) return;
  auto& copy = commands_[rank].before.emplace_back(command::SendRecv::Copy{from, to, row_bytes});
  for (const auto& [first, count] : rows) copy.runs.push_back({first, first, count});
}

RowMover::Range RowMover::scratch_for(int rank, std::size_t bytes, int peer) {
  const std::size_t offset = scratch_bytes_[rank];
  scratch_bytes_[rank] += (bytes + alignment - 1) / alignment * alignment;
  return {{}, offset, bytes, peer};
}

void RowMover::move(const Side& from, const Side& to, std::size_t row_bytes) {
  if (row_bytes == 0) return;
  for (auto& [ranks, runs] : match_rows(from.rows, to.rows)) {
    const auto [sender, receiver] = ranks;
    const BufferHandle source = from.buffers[sender];
    const BufferHandle target = to.buffers[receiver];
    if (sender == receiver || runtime_.memory().traits.shared_by_team) {
      commands_[receiver].before.push_back({source, target, row_bytes, std::move(runs)});
      continue;
    }
    std::vector<RowRun> packing, unpacking;
    std::int64_t packed = 0;
    for (const RowRun& run : runs) {
      append_row_run(packing, {run.from, packed, run.count});
      append_row_run(unpacking, {packed, run.to, run.count});
      packed += run.count;
    }
    const std::size_t bytes = packed * row_bytes;
    Range sent{source, packing[0].from * row_bytes, bytes, receiver};
    if (packing.size() > 1) {
      sent = scratch_for(sender, bytes, receiver);
      commands_[sender].before.push_back(
          {source, {}, row_bytes, std::move(packing), 0, sent.offset});
    }
    Range received{target, unpacking[0].to * row_bytes, bytes, sender};
    if (unpacking.size() > 1) {
      received = scratch_for(receiver, bytes, sender);
      commands_[receiver].after.push_back(
          {{}, target, row_bytes, std::move(unpacking), received.offset, 0});
    }
    commands_[sender].sends.push_back(sent);
    commands_[receiver].receives.push_back(received);
  }
}

void RowMover::run(const Fingerprint& fingerprint, const CancelToken* cancel) {
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    DeviceBuffer& scratch = scratch_[rank];
    if (scratch.size() < scratch_bytes_[rank]) {
      scratch = {};  // It is freed first, so that the two never need memory at once.
      scratch = runtime_.memory().allocate(rank, scratch_bytes_[rank]);
    }
    const auto fill_in = [&](BufferHandle& handle) {
      if (handle.id == 0) handle = scratch.handle;
    };
    command::SendRecv& command = commands_[rank];
    for (auto& copy : command.before) fill_in(copy.to);
    for (auto& range : command.sends) fill_in(range.handle);
    for (auto& range : command.receives) fill_in(range.handle);
    for (auto& copy : command.after) fill_in(copy.from);
    runtime_.action<command::SendRecv>(rank) = std::move(command);
  }
  runtime_.run(fingerprint, {.cancel = cancel});
}

}  // namespace tutti::detail
