#include "device/fallback.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <iostream>
#include <string_view>

#include "core/environment.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

// What each Fallback does and what that costs, in the order of the enumeration.
constexpr std::array fallback_costs{
    "using the CPU, although this machine has a GPU, which would be far faster",
    "staging collectives through CPU memory, which is several times slower than NCCL",
    "convolving with plain kernels, which can be a hundred times slower than cuDNN",
    "copying through pageable memory, which is slower and keeps the GPU waiting",
    "launching kernels one by one in place of a CUDA graph, at some microseconds each",
    "compiling kernels anew in every run, which adds seconds to its start",
    "adding a bias in a kernel of its own, which is one more trip through memory"};

// Returns the set of warnings printed so far: a bit for each Fallback, in a page that forked
// processes share. The one process whose fetch_or sets a bit prints that warning.
std::atomic<std::uint32_t>& warned_fallbacks() {
  static auto* const bits = [] {
    void* page = mmap(nullptr, sizeof(std::uint32_t), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) fail("cannot map shared memory: ", system_message(errno));
    return new (page) std::atomic<std::uint32_t>(0);
  }();
  return *bits;
}

}  // namespace

void report_fallback(Fallback kind, const std::string& cause) {
  const auto index = static_cast<std::size_t>(kind);
  if (is_switched_on("TUTTI_STRICT"))
    fail("TUTTI_STRICT=1 forbids ", fallback_costs.at(index), ": ", cause);
  const std::uint32_t bit = 1U << index;
  if ((warned_fallbacks().fetch_or(bit) & bit) != 0) return;
  std::cerr << cat("tutti: warning: ", fallback_costs.at(index), ": ", cause, '\n');
}

void prepare_fallback_reports() {
  is_switched_on("TUTTI_STRICT");
  is_enabled(FastPath::graphs);
  warned_fallbacks();
}

}  // namespace tutti::detail
