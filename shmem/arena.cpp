#include "shmem/arena.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/interprocess/managed_external_buffer.hpp>
#include <cstring>
#include <deque>
#include <fstream>

#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/own_descriptor.hpp"
#include "core/process.hpp"
#include "core/shape.hpp"

namespace tutti::detail {

struct Mapping {
  OwnDescriptor file;  // Only to ask how much of it is in use.
  std::byte* base;
  std::size_t size;
};

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
// From this size on, a block has pages of its own, which go back to the system when it is freed.
constexpr std::size_t returned_from = mebibyte / 16;
// Touching a fresh page costs microseconds, so the latest freed blocks are kept for reuse.
constexpr std::size_t most_kept_bytes = 32 * mebibyte;
constexpr std::size_t most_kept_blocks = 16;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

// Twice the machine's memory is room enough for fragmentation, unless a limit forbids it.
std::size_t wanted_size() {
  std::size_t size = 2 * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    std::size_t mapped_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages;
    const std::size_t mapped = std::min<std::size_t>(mapped_pages * page_size(), limit.rlim_cur);
    size = std::min<std::size_t>(size, (limit.rlim_cur - mapped) / 2);  // Half is the program's.
  }
  // Growing a memfd past this limit would raise SIGXFSZ.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) size = std::min<std::size_t>(size, limit.rlim_cur);
  return size / mebibyte * mebibyte;
}

Mapping map_arena() {
  OwnDescriptor file(memfd_create("tutti", MFD_CLOEXEC));
  if (!file) fail("cannot make shared memory: memfd_create: ", system_message(errno));
  for (std::size_t size = wanted_size(); size >= mebibyte; size /= 2) {
    if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) continue;
    void* base =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file.get(), 0);
    if (base == MAP_FAILED) continue;
    madvise(base, size, MADV_DONTDUMP);  // A core dump would write every page, touched or not.
    return {std::move(file), static_cast<std::byte*>(base), size};
  }
  fail("cannot map even 1 MiB of shared memory; raise `ulimit -v` and `ulimit -f`");
}

}  // namespace

struct Arena::Heap {
  struct Kept {
    void* address;
    std::size_t bytes;
  };

  // Returns the whole pages in a range to the system; they then read as zeros. The heap keeps its
  // books between blocks and in free ones, so the range must still be allocated.
  std::pair<std::byte*, std::byte*> punch(void* address, std::size_t bytes) const {
    const auto offset = static_cast<std::size_t>(static_cast<std::byte*>(address) - map.base);
    const std::size_t begin = round_up(offset, page_size());
    const std::size_t end = (offset + bytes) / page_size() * page_size();
    const bool punched = begin < end && madvise(map.base + begin, end - begin, MADV_REMOVE) == 0;
    return {map.base + (punched ? begin : offset), map.base + (punched ? end : offset)};
  }

  void* reuse(std::size_t bytes) {
    const auto found = std::ranges::find(kept, bytes, &Kept::bytes);
    if (found == kept.end()) return nullptr;
    void* address = found->address;
    kept_bytes -= bytes;
    kept.erase(found);
    return address;
  }

  void free_now(Kept block) {
    if (block.bytes >= returned_from) punch(block.address, block.bytes);
    blocks.deallocate(block.address);
    allocated -= block.bytes;
  }

  void keep_at_most(std::size_t count) {
    for (; kept.size() > count || kept_bytes > most_kept_bytes; kept.pop_front()) {
      kept_bytes -= kept.front().bytes;
      free_now(kept.front());
    }
  }

  int owner = process_id();
  Mapping map = map_arena();
  boost::interprocess::managed_external_buffer blocks{boost::interprocess::create_only, map.base,
                                                      map.size};
  std::deque<Kept> kept;
  std::size_t kept_bytes = 0;
  std::size_t allocated = 0;  // Kept blocks included.
  std::size_t approved = 0;   // `allocated` may grow to this before the system is asked again.
};

struct Arena::Releaser {
  void operator()(void* /*address*/) const { arena->release(block.data(), block.size()); }

  Arena* arena;
  std::span<std::byte> block;
};

Arena::Arena() : heap_(new Heap) {}

Arena& Arena::instance() {
  // Every arena stays reachable: arrays that a forked child inherits still point into the parent's.
  static auto* const arenas = new std::deque<Arena>;
  const std::scoped_lock lock(tables_mutex());
  if (arenas->empty() || arenas->back().heap_->owner != process_id()) arenas->push_back(Arena());
  return arenas->back();
}

Block Arena::allocate(std::size_t bytes) {
  const auto refuse = [&] {
    fail("out of memory: ", byte_size(static_cast<double>(bytes)), " does not fit in the ",
         byte_size(static_cast<double>(heap_->map.size)),
         " of shared memory that this process could map; raise `ulimit -v` and `ulimit -f`");
  };
  if (bytes > heap_->map.size) {  // Before rounding up can overflow.
    require_memory(bytes);
    refuse();
  }
  bytes = round_up(std::max<std::size_t>(bytes, 1), alignment);
  const std::size_t boundary = bytes >= returned_from ? page_size() : alignment;
  bytes = round_up(bytes, boundary);
  const std::scoped_lock lock(tables_mutex());
  Heap& heap = *heap_;
  void* address = heap.reuse(bytes);
  if (address == nullptr) {
    if (heap.allocated + bytes > heap.approved) {
      require_memory(bytes, heap.allocated - std::min(heap.allocated, resident_bytes()));
      heap.approved = heap.allocated + bytes + large_allocation;
    }
    address = heap.blocks.allocate_aligned(bytes, boundary, std::nothrow);
    if (address == nullptr) {
      heap.keep_at_most(0);
      address = heap.blocks.allocate_aligned(bytes, boundary, std::nothrow);
    }
    if (address == nullptr) refuse();
    heap.allocated += bytes;
  }
  return {address, Releaser{this, {static_cast<std::byte*>(address), bytes}}};
}

Block Arena::allocate_zeroed(std::size_t bytes) {
  Block block = allocate(bytes);
  auto* const begin = static_cast<std::byte*>(block.get());
  const auto [hole_begin, hole_end] =
      bytes >= returned_from ? heap_->punch(begin, bytes) : std::pair(begin, begin);
  std::fill(begin, hole_begin, std::byte{});
  std::fill(hole_end, begin + bytes, std::byte{});
  return block;
}

void Arena::release(void* address, std::size_t bytes) {
  Heap& heap = *heap_;
  if (heap.owner != process_id()) return;  // A forked child's handle: the parent still uses it.
  const std::scoped_lock lock(tables_mutex());
  if (bytes < returned_from || bytes > most_kept_bytes) {
    heap.free_now({address, bytes});
  } else {
    heap.kept.push_back({address, bytes});
    heap.kept_bytes += bytes;
    heap.keep_at_most(most_kept_blocks);
  }
  heap.approved = std::min(heap.approved, heap.allocated + large_allocation);
}

std::span<std::byte> Arena::pages_of(const Block& block) {
  const auto* releaser = std::get_deleter<Releaser>(block);
  const bool own_pages = releaser != nullptr && releaser->block.size() >= returned_from;
  return own_pages ? releaser->block : std::span<std::byte>();
}

bool Arena::contains(const void* address) const {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  return at - reinterpret_cast<std::uintptr_t>(heap_->map.base) < heap_->map.size;
}

std::size_t Arena::allocated_bytes() const {
  const std::scoped_lock lock(tables_mutex());
  return heap_->allocated - heap_->kept_bytes;
}

std::size_t Arena::resident_bytes() const {
  struct stat status{};
  if (fstat(heap_->map.file.get(), &status) != 0) return heap_->allocated;
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

}  // namespace tutti::detail
