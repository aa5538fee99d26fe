// Buffer assignment: gives each buffer an offset in the workspace. It walks through the steps,
// allocating each buffer at its first step and freeing it after its last, so buffers that are never
// alive together share memory. If that leaves large gaps, it tries again, the largest buffers
// first.
#include <algorithm>
#include <map>
#include <set>

#include "compile/schedule/schedule.hpp"
#include "core/message.hpp"

namespace tutti::detail {
namespace {

// A best-fit allocator of offsets, in a range that grows at its end.
class OffsetAllocator {
 public:
  std::size_t size() const { return size_; }

  std::size_t take(std::size_t bytes) {
    auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) {
      // Grow, from within the last gap if that touches the end.
      std::size_t offset = size_;
      if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
        offset = gaps_.rbegin()->first;
        remove(std::prev(gaps_.end()));
      }
      size_ = offset + bytes;
      if (size_ > std::size_t{1} << 60) fail("the call needs more memory than can be addressed");
      return offset;
    }
    const auto [length, offset] = *best;
    remove(gaps_.find(offset));
    if (length > bytes) give_back(offset + bytes, length - bytes);
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (const auto next = gaps_.find(offset + bytes); next != gaps_.end()) {
      bytes += next->second;
      remove(next);
    }
    if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        remove(before);
      }
    }
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

 private:
  void remove(std::map<std::size_t, std::size_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    gaps_.erase(gap);
  }

  std::size_t size_ = 0;
  std::map<std::size_t, std::size_t> gaps_;  // From offset to length.
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

// Memory that one buffer holds, or several that take it over from each other.
struct Span {
  std::size_t bytes;
  int first_step, last_step;
  std::vector<int> buffers;
  std::size_t offset = 0;
};

constexpr std::size_t least_saving = 4 << 20;

// Gives each of the spans the lowest offset at which it meets none before it. Returns their end.
std::size_t place_greedily(std::span<Span> spans) {
  std::vector<const Span*> placed;  // By offset.
  std::size_t end = 0;
  for (Span& span : spans) {
    for (const Span* other : placed) {
      if (other->first_step > span.last_step || other->last_step < span.first_step) continue;
      if (other->offset >= span.offset + span.bytes) break;
      span.offset = std::max(span.offset, other->offset + other->bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, span.offset, {}, &Span::offset), &span);
    end = std::max(end, span.offset + span.bytes);
  }
  return end;
}

// The same, for many small spans, from `start` on.
std::size_t place_in_order(std::span<Span> spans, std::size_t start) {
  std::ranges::stable_sort(spans, {}, &Span::first_step);
  OffsetAllocator space;
  std::multimap<int, const Span*> live;  // By last step.
  for (Span& span : spans) {
    for (; !live.empty() && live.begin()->first < span.first_step; live.erase(live.begin()))
      space.give_back(live.begin()->second->offset - start, live.begin()->second->bytes);
    span.offset = start + space.take(span.bytes);
    live.emplace(span.last_step, &span);
  }
  return start + space.size();
}

// A late, large buffer, such as an embedding's gradient, fits none of the gaps that the activations
// have left. Placed first, it gets their room.
void repack(std::vector<Span>& spans, WorkspaceLayout& layout) {
  constexpr std::ptrdiff_t most_greedy = 4096;  // Their time is quadratic.
  std::ranges::stable_sort(spans, std::greater(), &Span::bytes);
  const std::ptrdiff_t large = std::min(
      most_greedy,
      std::ranges::count_if(spans, [&](const Span& span) { return span.bytes >= 64 << 10; }));
  const std::size_t bytes = place_in_order(std::span(spans).subspan(large),
                                           place_greedily(std::span(spans).first(large)));
  if (bytes >= layout.bytes) return;
  layout.bytes = bytes;
  for (const Span& span : spans) {
    for (const int buffer : span.buffers) layout.offsets[buffer] = span.offset;
  }
}

}  // namespace

Shape Schedule::shape_of(int view, const Extents& extents) const {
  Shape shape = local_shape(views[view].dims, views[view].sharded, extents);
  if (views[view].block > 0) shape[0] = std::min(shape[0], views[view].block);
  return shape;
}

std::size_t Schedule::offset_of(int view, const Extents& extents) const {
  // An update's buffer is the whole variable, even if this rank computes only a shard of it.
  const Buffer& buffer = buffer_of(view);
  const bool holds_whole = buffer.kind == BufferKind::update || !views[buffer.view].sharded;
  if (!views[view].sharded || !holds_whole) return 0;
  return shard_of(extents[views[view].dims[0]], extents).first * size_of(views[view].dtype);
}

WorkspaceLayout lay_out(const Schedule& schedule, const Extents& extents,
                        const std::vector<bool>& copied) {
  const std::vector<Buffer>& buffers = schedule.buffers;
  WorkspaceLayout layout{std::vector<std::size_t>(buffers.size()),
                         std::vector<std::size_t>(buffers.size())};
  std::vector<std::vector<int>> starting(schedule.steps.size());
  std::vector<std::vector<int>> ending(schedule.steps.size());
  for (int id = 0; id < std::ssize(buffers); ++id) {
    const Buffer& buffer = buffers[id];
    if (buffer.kind != BufferKind::workspace &&
        !(buffer.kind == BufferKind::loaded && copied[buffer.index]))
      continue;

    layout.sizes[id] = round_up(
        byte_count(schedule.views[buffer.view].dtype, schedule.shape_of(buffer.view, extents)),
        alignment);
    if (layout.sizes[id] == 0) continue;
    starting[buffer.first_step].push_back(id);
    ending[buffer.last_step].push_back(id);
  }

  OffsetAllocator space;
  // A buffer needs no more copies than any rank has micro-batches, which is at most one more than
  // this.
  const std::int64_t most_micro_batches =
      extents.find(Symbol::worker_micro_batches).value_or(1) + 1;
  const auto room = [&](int id) {
    return layout.sizes[id] * std::min<std::int64_t>(buffers[id].copies, most_micro_batches);
  };
  std::vector<Span> spans;
  std::vector<std::size_t> span_of(buffers.size());
  std::size_t live = 0, live_gradients = 0, most_live = 0;
  for (std::size_t step = 0; step < starting.size(); ++step) {
    for (const int id : starting[step]) {
      const int dying = buffers[id].overwrites;
      const bool takes_over = dying >= 0 && layout.sizes[dying] == layout.sizes[id] &&
                              std::erase(ending[step], dying) != 0;
      layout.offsets[id] = takes_over ? layout.offsets[dying] : space.take(room(id));
      span_of[id] = takes_over ? span_of[dying] : spans.size();
      if (!takes_over) spans.push_back({room(id), buffers[id].first_step, 0, {}});
      spans[span_of[id]].last_step = buffers[id].last_step;
      spans[span_of[id]].buffers.push_back(id);
      live += takes_over ? 0 : room(id);
      live_gradients += buffers[id].is_gradient ? room(id) : 0;
      live_gradients -= takes_over && buffers[dying].is_gradient ? room(id) : 0;
    }
    layout.most_activation_bytes = std::max(layout.most_activation_bytes, live - live_gradients);
    if (live > most_live)
      std::tie(most_live, layout.gradient_bytes) = std::pair(live, live_gradients);
    for (const int id : ending[step]) {
      space.give_back(layout.offsets[id], room(id));
      live -= room(id);
      live_gradients -= buffers[id].is_gradient ? room(id) : 0;
    }
  }
  layout.bytes = space.size();
  if (layout.bytes > most_live + std::max(most_live / 32, least_saving)) repack(spans, layout);
  return layout;
}

}  // namespace tutti::detail
