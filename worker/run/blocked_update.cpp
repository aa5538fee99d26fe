#include "worker/run/blocked_update.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::detail {
using work::Elementwise;

BlockedUpdate::BlockedUpdate(Elementwise program, Device& device) : inputs_(program.inputs) {
  if (element_count(program.shape) == 0) return;
  program = work::Coalesced(std::move(program)).program;
  if (program.shape.empty()) work::insert_axis(program, 0);
  std::size_t element_bytes = 0;
  for (const int value : program.outputs) element_bytes += size_of(program.values[value].dtype);
  const std::size_t room = Journal::bytes / element_bytes / alignment * alignment;  // In elements.
  for (std::size_t offset = 0; const int value : program.outputs) {
    const std::size_t size = size_of(program.values[value].dtype);
    outputs_.push_back({size, std::exchange(offset, offset + room * size)});
  }

  outer_ = program.shape;
  for (; outer_.size() > 1 && std::cmp_less_equal(inner_ * outer_.back(), room); outer_.pop_back())
    inner_ *= outer_.back();
  length_ = std::min(static_cast<std::int64_t>(room) / inner_, outer_.back());
  const std::int64_t along = (outer_.back() + length_ - 1) / length_;
  blocks_ = element_count(outer_) / outer_.back() * along;

  // Each load gets a buffer of its own, so that a block needs only other addresses.
  const auto skipped = std::ssize(outer_) - 1;
  program.inputs = 0;
  for (Elementwise::Value& value : program.values) {
    auto* load = std::get_if<Elementwise::Load>(&value.source);
    if (load == nullptr) continue;
    loads_.push_back({*load, static_cast<std::int64_t>(size_of(value.dtype))});
    *load = {program.inputs++, 0, {load->strides.begin() + skipped, load->strides.end()}};
  }
  program.shape.erase(program.shape.begin(), program.shape.begin() + skipped);
  program.shape[0] = length_;
  whole_ = device.prepare(program);
  program.shape[0] = outer_.back() - (along - 1) * length_;
  last_ = device.prepare(program);
}

Share BlockedUpdate::elements(Share blocks) const {
  const std::int64_t along = (outer_.back() + length_ - 1) / length_;
  const auto start = [&](std::int64_t block) {
    return (block / along * outer_.back() + block % along * length_) * inner_;
  };
  return {start(blocks.first), start(blocks.first + blocks.count) - start(blocks.first)};
}

void BlockedUpdate::run(std::span<void* const> buffers, Share own, Journal& journal,
                        std::int64_t done_before) const {
  std::array<void*, Elementwise::most_values> addresses{};
  const std::int64_t progress = journal.progress.load(std::memory_order_relaxed);
  for (std::int64_t done = std::max<std::int64_t>(progress / 2 - done_before, 0); done < own.count;
       ++done) {
    const std::int64_t along = (outer_.back() + length_ - 1) / length_;
    const std::int64_t position = (own.first + done) / along;
    const std::int64_t first = (own.first + done) % along * length_;
    const std::int64_t length = std::min(length_, outer_.back() - first);
    const std::int64_t computed = 2 * (done_before + done) + 1;
    if (progress != computed) {
      std::size_t at = 0;
      for (const auto& [load, size] : loads_) {
        std::int64_t offset = load.offset + first * load.strides[outer_.size() - 1];
        for (std::int64_t axis = std::ssize(outer_) - 2, left = position; axis >= 0;
             left /= outer_[axis--])
          offset += left % outer_[axis] * load.strides[axis];
        addresses[at++] = static_cast<std::byte*>(buffers[load.input]) + offset * size;
      }
      for (const Output& output : outputs_) addresses[at++] = &journal.data[output.journal_offset];
      (length == length_ ? whole_ : last_)->run(std::span(addresses).first(at));
      journal.advance_to(computed);
    }
    const std::int64_t begin = (position * outer_.back() + first) * inner_;
    for (std::size_t i = inputs_; const auto [size, offset] : outputs_) {
      std::memcpy(static_cast<std::byte*>(buffers[i++]) + begin * size, &journal.data[offset],
                  length * inner_ * size);
    }
    journal.advance_to(computed + 1);
  }
}

}  // namespace tutti::detail
