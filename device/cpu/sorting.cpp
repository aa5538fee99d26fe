// Argsort. Each element of a line becomes an unsigned key that has the wanted order. Short lines
// are then sorted by comparison, and long ones by radix, which takes linear time.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/interruption.hpp"
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

struct SortEntry {
  std::uint64_t key;
  int64_t position;
};

// Returns a key whose low sizeof(T) bytes ascend as the values do. Its other bytes are zero.
template <class T>
std::uint64_t ascending_key(T value) {
  constexpr std::uint64_t sign_bit = std::uint64_t{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    // The bits of a float's magnitude ascend with it. Both zeros get the same key.
    if (std::isnan(value)) return sign_bit + (sign_bit - 1);
    using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    const std::uint64_t magnitude = std::bit_cast<Bits>(std::fabs(value));
    return value < 0 ? sign_bit - magnitude : sign_bit + magnitude;
  } else {
    return static_cast<std::uint64_t>(value) + (std::is_signed_v<T> ? sign_bit : 0);
  }
}

// Sorts by one byte of the keys after another, the lowest first. Each pass is stable, and moves the
// entries between the two buffers. Returns the one that has the result.
std::span<SortEntry> radix_sort(std::span<SortEntry> entries, std::span<SortEntry> spare,
                                int key_bits) {
  for (int shift = 0; shift < key_bits; shift += 8) {
    interruption_point();
    const auto digit = [&](const SortEntry& entry) { return entry.key >> shift & 255; };
    std::array<int64_t, 256> next{};
    for (const SortEntry& entry : entries) ++next[digit(entry)];
    if (next[digit(entries[0])] == std::ssize(entries)) continue;  // All have the same digit.
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (const SortEntry& entry : entries) spare[next[digit(entry)]++] = entry;
    std::swap(entries, spare);
  }
  return entries;
}

// `scratch` has room for two lines.
template <class T>
void argsort_line(const work::Argsort& w, const T* line, int64_t* out, SortEntry* scratch) {
  const auto [outer, length, stride] = w.extents;
  std::span entries(scratch, length);
  for (int64_t j = 0; j < length; ++j) {
    const std::uint64_t key = ascending_key(line[j * stride]);
    entries[j] = {w.descending ? ~key : key, j};
  }
  // A radix pass has a fixed cost for its 256 counters, which a short line does not repay.
  if (length > 16 * int64_t{sizeof(T)}) {
    entries = radix_sort(entries, {scratch + length, entries.size()}, 8 * sizeof(T));
  } else {
    std::ranges::sort(entries, [](const SortEntry& a, const SortEntry& b) {
      return a.key < b.key || (a.key == b.key && a.position < b.position);
    });
  }
  for (int64_t j = 0; j < length; ++j) out[j * stride] = entries[j].position;
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Argsort& work, Context& context) {
  if (work.extents.outer * work.extents.length * work.extents.inner == 0) return empty_launch();
  context.scratch.reserve(2 * work.extents.length * sizeof(SortEntry));
  return launch_of([w = work, &scratch = context.scratch](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      const auto [outer, length, inner] = w.extents;
      for (int64_t line = 0; line < outer * inner; ++line) {
        if (line % 1024 == 1023) interruption_point();
        const int64_t first = line / inner * length * inner + line % inner;
        argsort_line(w, static_cast<const T*>(io[0]) + first, static_cast<int64_t*>(io[1]) + first,
                     scratch.data<SortEntry>());
      }
    });
  });
}

}  // namespace tutti::detail::cpu
