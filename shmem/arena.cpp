#include "shmem/arena.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/interprocess/managed_external_buffer.hpp>
#include <deque>
#include <fstream>

#include "core/environment.hpp"
#include "core/machine.hpp"
#include "core/message.hpp"
#include "core/own_descriptor.hpp"
#include "core/process.hpp"
#include "core/shape.hpp"

namespace tutti::detail {

struct Mapping {
  OwnDescriptor file;
  std::byte* base;
  std::size_t size;
};

namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
// From this size on, a block has pages of its own, which go back to the system when it is freed.
constexpr std::size_t own_pages_from = mebibyte / 16;
// Touching a fresh page costs microseconds, so the blocks freed last are cached for reuse.
constexpr std::size_t most_cached_bytes = 32 * mebibyte;
constexpr std::size_t most_cached_blocks = 16;

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

// Returns how much address space to map. Twice the machine's memory leaves room for fragmentation.
// Resource limits may allow less.
std::size_t wanted_size() {
  std::size_t size = 2 * static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    std::size_t mapped_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages;
    const std::size_t mapped = std::min<std::size_t>(mapped_pages * page_size(), limit.rlim_cur);
    // Leave half to the program.
    size = std::min<std::size_t>(size, (limit.rlim_cur - mapped) / 2);
  }
  // Growing a memfd past this limit would raise SIGXFSZ.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0) size = std::min<std::size_t>(size, limit.rlim_cur);
  return size / mebibyte * mebibyte;
}

void* map_near(std::uintptr_t address, std::size_t size, int file) {
  void* base = mmap(reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
                    size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  // A core dump would write every page, touched or not.
  if (base != MAP_FAILED) madvise(base, size, MADV_DONTDUMP);
  return base;
}

Mapping map_arena() {
  // Linux puts nothing of its own accord at 32 TiB and above, until far higher up, so a fresh
  // supervisor finds these addresses free. A forked child's arena goes after those it inherited.
  static std::uintptr_t next_address = std::uintptr_t{1} << 45;
  OwnDescriptor file(memfd_create("tutti", MFD_CLOEXEC));
  if (!file) fail("cannot make shared memory: memfd_create: ", system_message(errno));
  for (std::size_t size = wanted_size(); size >= mebibyte; size /= 2) {
    if (ftruncate(file.get(), static_cast<off_t>(size)) != 0) continue;
    void* base = map_near(next_address, size, file.get());
    if (base == MAP_FAILED) continue;
    next_address += round_up(size, 1024 * mebibyte);
    return {std::move(file), static_cast<std::byte*>(base), size};
  }
  fail("cannot map even 1 MiB of shared memory; raise `ulimit -v` and `ulimit -f`");
}

}  // namespace

struct Arena::Heap {
  struct Cached {
    void* address;
    std::size_t bytes;
  };

  // Gives the whole pages in a range back to the system, after which they read as zeros. Returns
  // the pages that it gave back. The range must still be allocated, because the heap stores its own
  // records between blocks and inside free ones.
  std::pair<std::byte*, std::byte*> punch_hole(void* address, std::size_t bytes) const {
    const auto offset = static_cast<std::size_t>(static_cast<std::byte*>(address) - map.base);
    const std::size_t begin = round_up(offset, page_size());
    const std::size_t end = (offset + bytes) / page_size() * page_size();
    const bool punched = begin < end && madvise(map.base + begin, end - begin, MADV_REMOVE) == 0;
    return {map.base + (punched ? begin : offset), map.base + (punched ? end : offset)};
  }

  void* reuse(std::size_t bytes) {
    const auto found = std::ranges::find(cached, bytes, &Cached::bytes);
    if (found == cached.end()) return nullptr;
    void* address = found->address;
    cached_bytes -= bytes;
    cached.erase(found);
    return address;
  }

  void free_now(Cached block) {
    if (block.bytes >= own_pages_from) punch_hole(block.address, block.bytes);
    blocks.deallocate(block.address);
    allocated -= block.bytes;
  }

  void trim_cache(std::size_t count) {
    for (; cached.size() > count || cached_bytes > most_cached_bytes; cached.pop_front()) {
      cached_bytes -= cached.front().bytes;
      free_now(cached.front());
    }
  }

  int owner = process_id();
  Mapping map = map_arena();
  boost::interprocess::managed_external_buffer blocks{boost::interprocess::create_only, map.base,
                                                      map.size};
  std::deque<Cached> cached;
  std::size_t cached_bytes = 0;
  std::size_t allocated = 0;  // In bytes, cached blocks included.
  // `allocated` may grow to this before free memory is checked again.
  std::size_t approved = 0;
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

Arena::Location Arena::location() const {
  const Mapping& map = heap_->map;
  return {map.file.get(), reinterpret_cast<std::uintptr_t>(map.base), map.size};
}

void Arena::attach(const Location& location) {
  void* base = map_near(location.address, location.size, location.descriptor);
  if (base == MAP_FAILED)
    fail("cannot map the shared memory: ", system_message(errno), "; raise `ulimit -v`");
  if (reinterpret_cast<std::uintptr_t>(base) != location.address)
    fail("the address of the shared memory is taken in the workers; run the program again");
}

Block Arena::allocate(std::size_t bytes) {
  const auto refuse = [&] {
    fail("out of memory: ", byte_size(static_cast<double>(bytes)), " does not fit in the ",
         byte_size(static_cast<double>(heap_->map.size)),
         " of shared memory that this process could map; raise `ulimit -v` and `ulimit -f`");
  };
  if (bytes > heap_->map.size) {  // Checked first, because rounding up could overflow.
    require_memory(bytes);
    refuse();
  }
  bytes = round_up(std::max<std::size_t>(bytes, 1), alignment);
  const std::size_t boundary = bytes >= own_pages_from ? page_size() : alignment;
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
      heap.trim_cache(0);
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
      bytes >= own_pages_from ? heap_->punch_hole(begin, bytes) : std::pair(begin, begin);
  std::fill(begin, hole_begin, std::byte{});
  std::fill(hole_end, begin + bytes, std::byte{});
  return block;
}

void Arena::release(void* address, std::size_t bytes) {
  Heap& heap = *heap_;
  if (heap.owner != process_id()) return;  // The parent of a forked child still uses the block.
  // Tests ask for this, so that a block that is read after its release gives NaNs.
  static const bool poisons = is_switched_on("TUTTI_POISON_MEMORY");
  if (poisons && bytes <= most_cached_bytes) std::memset(address, 0xFF, bytes);
  const std::scoped_lock lock(tables_mutex());
  if (bytes < own_pages_from || bytes > most_cached_bytes) {
    heap.free_now({address, bytes});
  } else {
    heap.cached.push_back({address, bytes});
    heap.cached_bytes += bytes;
    heap.trim_cache(most_cached_blocks);
  }
  heap.approved = std::min(heap.approved, heap.allocated + large_allocation);
}

std::span<std::byte> Arena::pages_of(const Block& block) {
  const auto* releaser = std::get_deleter<Releaser>(block);
  const bool own_pages = releaser != nullptr && releaser->block.size() >= own_pages_from;
  return own_pages ? releaser->block : std::span<std::byte>();
}

void* Arena::map_privately(std::span<std::byte> pages) const {
  void* address = mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE,
                       heap_->map.file.get(), pages.data() - heap_->map.base);
  return address == MAP_FAILED ? nullptr : address;
}

bool Arena::contains(const void* address) const {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  return at - reinterpret_cast<std::uintptr_t>(heap_->map.base) < heap_->map.size;
}

std::size_t Arena::allocated_bytes() const {
  const std::scoped_lock lock(tables_mutex());
  return heap_->allocated - heap_->cached_bytes;
}

std::size_t Arena::resident_bytes() const {
  struct stat status{};
  if (fstat(heap_->map.file.get(), &status) != 0) return heap_->allocated;
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

}  // namespace tutti::detail
