#include "device/cuda/pinning.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "core/process.hpp"
#include "core/shape.hpp"

namespace tutti::detail::cuda {
namespace {

struct Range {
  const std::byte* begin;
  std::weak_ptr<void> pin;
};

// The locked ranges, keyed by their ends and guarded by tables_mutex(). The table is never
// destroyed, since pins may outlive static objects.
std::map<const std::byte*, Range>& ranges() {
  static auto* const table = new std::map<const std::byte*, Range>;
  return *table;
}

Pinning lock_range(const std::shared_ptr<Context>& context, std::byte* begin, std::size_t bytes) {
  const CUresult result = driver().cuMemHostRegister(begin, bytes, CU_MEMHOSTREGISTER_PORTABLE);
  if (result != CUDA_SUCCESS) return {nullptr, result};
  // This release is not put off as Context::own would, because the owner may give the pages back to
  // the system next.
  std::shared_ptr<void> pin(begin, [context, end = begin + bytes](void* base) {
    if (!context->is_ours()) return;
    const std::lock_guard lock(tables_mutex());
    ranges().erase(end);
    context->while_current([&] { driver().cuMemHostUnregister(base); });
  });
  ranges()[begin + bytes] = {begin, pin};
  return {pin};
}

}  // namespace

CopySegment first_segment(const void* memory, std::size_t bytes) {
  const auto* begin = static_cast<const std::byte*>(memory);
  const std::lock_guard lock(tables_mutex());
  const auto next = ranges().upper_bound(begin);
  if (next == ranges().end()) return {bytes, nullptr};
  const auto& [end, range] = *next;
  const bool inside = !std::less{}(begin, range.begin);
  const auto length = static_cast<std::size_t>((inside ? end : range.begin) - begin);
  return {std::min(bytes, length), inside ? range.pin.lock() : nullptr};
}

Pinning pin_pages(const std::shared_ptr<Context>& context, void* memory, std::size_t bytes) {
  if (bytes == 0) return {};
  static const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(memory) % page;
  std::byte* const base = static_cast<std::byte*>(memory) - lead;
  // A first or last page that a neighbouring block may share is locked as a range of its own.
  // Otherwise the neighbour would keep the rest locked too, and the GPU would go on seeing pages
  // that the arena had given back.
  const std::array ends{round_up(lead, page), (lead + bytes) / page * page,
                        round_up(lead + bytes, page)};

  auto pins = std::make_shared<std::vector<std::shared_ptr<void>>>();
  const std::lock_guard lock(tables_mutex());
  std::size_t done = 0;
  for (const std::size_t end : ends) {
    while (done < end) {
      const auto [length, pin] = first_segment(base + done, end - done);
      Pinning part = pin ? Pinning{pin} : lock_range(context, base + done, length);
      if (!part.pin) return part;
      pins->push_back(std::move(part.pin));
      done += length;
    }
  }
  return {pins};
}

}  // namespace tutti::detail::cuda
