// The stand-in's device memory, page-locked CPU memory, and copies.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "test/cuda/stand_in/machine.hpp"

namespace stand_in {
namespace {

constexpr int poison = 0xFE;  // As any dtype, a huge negative number or no bool.

// An allocation is one mapping. First come the addresses that the caller sees, which nobody can
// read. Then come the real bytes, which end just before another unreadable page, so that a kernel
// that runs past them crashes.
struct Allocation {
  CUcontext context;
  std::size_t bytes;
  std::byte* mapping;
  std::size_t mapped;
  std::byte* storage;
};
auto& allocations = *new std::map<CUdeviceptr, Allocation>;
auto& locked = *new std::map<std::uintptr_t, std::size_t>;

std::size_t page() { return sysconf(_SC_PAGESIZE); }
std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

enum class Locked { no, partly, yes };
Locked is_locked(const void* host, std::size_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(host);
  auto range = locked.lower_bound(begin + bytes);
  if (range == locked.begin()) return Locked::no;
  const auto [first, size] = *--range;
  if (first + size <= begin) return Locked::no;
  return first <= begin && begin + bytes <= first + size ? Locked::yes : Locked::partly;
}

// `move` gets the device's bytes.
CUresult copy_with_host(CUdeviceptr device, const void* host, std::size_t bytes, CUstream stream,
                        const std::function<void(std::byte*)>& move) {
  return call_in_context([&] {
    resolve(current(), device, bytes);
    const Locked state = is_locked(host, bytes);
    require(state != Locked::partly, "a copy lies only partly in one page-locked range");
    if (state == Locked::no) may_block("a copy of pageable memory");
    enqueue(stream, [=, context = current()] {
      require(state == Locked::no || is_locked(host, bytes) == Locked::yes,
              "CPU memory was unlocked before its copy ran");
      move(resolve(context, device, bytes));
    });
  });
}

}  // namespace

std::byte* resolve(CUcontext context, CUdeviceptr address, std::size_t bytes) {
  auto found = allocations.upper_bound(address);
  require(found != allocations.begin(), "an address is not in device memory");
  const auto& [base, allocation] = *--found;
  require(address - base <= allocation.bytes && bytes <= allocation.bytes - (address - base),
          "a range is not inside one live block of device memory");
  require(allocation.context == context, "an address belongs to another GPU");
  return allocation.storage + (address - base);
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call_in_context([&] {
    may_block("cuMemAlloc");
    require(bytes > 0, "cuMemAlloc of no bytes");
    require(bytes <= gpu_bytes() - current()->allocated, "", CUDA_ERROR_OUT_OF_MEMORY);
    require(bytes < gpu_bytes() / 16 || !refuses("workspace"), "", CUDA_ERROR_OUT_OF_MEMORY);
    const std::size_t pages = round_up(bytes, page());
    const std::size_t mapped = 2 * pages + page();
    auto* mapping = static_cast<std::byte*>(
        mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    require(mapping != MAP_FAILED && mprotect(mapping + pages, pages, PROT_READ | PROT_WRITE) == 0,
            "", CUDA_ERROR_OUT_OF_MEMORY);
    if (!only_counts()) std::memset(mapping + pages, poison, pages);
    ++*stand_in_count("allocations");
    *address = reinterpret_cast<CUdeviceptr>(mapping);
    allocations[*address] = {current(), bytes, mapping, mapped,
                             mapping + 2 * pages - round_up(bytes, 8)};
    current()->allocated += bytes;
    long& peak = *stand_in_count("peak bytes");
    peak = std::max(peak, static_cast<long>(current()->allocated));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call([&] {
    const auto found = allocations.find(address);
    require(found != allocations.end() && found->second.context == current(),
            "cuMemFree of what is not a block of this context");
    may_block("cuMemFree");
    current()->allocated -= found->second.bytes;
    munmap(found->second.mapping, found->second.mapped);
    allocations.erase(found);
  });
}

CUresult cuMemGetInfo(std::size_t* free, std::size_t* total) {
  return call_in_context([&] {
    *free = gpu_bytes() - current()->allocated;
    *total = gpu_bytes();
  });
}

static CUresult lock_pages(void* host, std::size_t bytes) {
  return call_in_context([&] {
    may_block("cuMemHostRegister");
    const auto begin = reinterpret_cast<std::uintptr_t>(host);
    require(bytes > 0 && begin % page() == 0 && bytes % page() == 0, "only whole pages are locked");
    require(bytes <= gpu_bytes(), "", CUDA_ERROR_OUT_OF_MEMORY);
    require(is_locked(host, bytes) == Locked::no, "a page is locked twice",
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    locked[begin] = bytes;
    ++*stand_in_count("allocations");
    *stand_in_count("locked bytes") += static_cast<long>(bytes);
  });
}

CUresult cuMemHostRegister(void* host, std::size_t bytes, unsigned /*flags*/) {
  return refuses("pinning") ? CUDA_ERROR_OUT_OF_MEMORY : lock_pages(host, bytes);
}

CUresult cuMemHostUnregister(void* host) {
  return call([&] {
    current();
    const auto range = locked.extract(reinterpret_cast<std::uintptr_t>(host));
    require(!range.empty(), "no locked range starts there", CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    *stand_in_count("locked bytes") -= static_cast<long>(range.mapped());
    may_block("cuMemHostUnregister");
  });
}

CUresult cuMemAllocHost(void** host, std::size_t bytes) {
  const std::size_t pages = round_up(bytes, page());
  *host = std::memset(std::aligned_alloc(page(), pages), poison, pages);
  return lock_pages(*host, pages);
}

CUresult cuMemFreeHost(void* host) {
  const CUresult result = cuMemHostUnregister(host);
  if (result == CUDA_SUCCESS) std::free(host);
  return result;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return copy_with_host(to, from, bytes, stream,
                        [=](std::byte* device) { std::memcpy(device, from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  if (only_counts()) std::memset(to, 0, bytes);
  // A copy to pageable memory returns only once it is done.
  call([&] { is_locked(to, bytes) == Locked::no ? note_host_wait() : void(); });
  return copy_with_host(from, to, bytes, stream,
                        [=](const std::byte* device) { std::memcpy(to, device, bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return call_in_context([&] {
    require(to + bytes <= from || from + bytes <= to, "a copy overlaps itself");
    enqueue(stream, [=, context = current()] {
      std::memcpy(resolve(context, to, bytes), resolve(context, from, bytes), bytes);
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t bytes, CUstream stream) {
  return call_in_context([&] {
    enqueue(stream,
            [=, context = current()] { std::memset(resolve(context, to, bytes), value, bytes); });
  });
}
