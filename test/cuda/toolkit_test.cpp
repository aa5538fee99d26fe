// What the real libraries can check with no GPU.
#include <dlfcn.h>

#include <cstdlib>
#include <future>
#include <regex>
#include <set>
#include <sstream>
#include <thread>

#include "collectives/nccl/comm_handle.hpp"
#include "core/message.hpp"
#include "device/cuda/compiler.hpp"
#include "device/cuda/dnn_api.hpp"
#include "device/cuda/kernels/kernels.hpp"
#include "test/cuda/child.hpp"
#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using namespace detail::cuda;

bool is_cubin(const std::string& bytes) { return bytes.starts_with("\177ELF"); }

TEST_CASE("every entry of the table is in the real libraries") {
  CHECK_NOTHROW(std::ignore = Driver{Library(dlopen(DRIVER_STUB, RTLD_LAZY))});
  CHECK_NOTHROW(nvrtc());
  CHECK_NOTHROW(cublas());
  CHECK_NOTHROW(cudnn());
  CHECK_NOTHROW(nccl());
}

TEST_CASE("a GPU gets the nearest cubin that it can run, or PTX if it is newer than NVRTC") {
  CHECK(target_for(90) == Target{90});
  CHECK(target_for(95) == Target{90});
  CHECK_REFUSED(target_for(20), "sm_20");
  const Target future = target_for(990);
  CHECK(future.ptx);
  const std::string ptx = compile_image(prelude + micro_batch_setter().source, future);
  CHECK(ptx.find(cat(".target sm_", future.arch)) != std::string::npos);
  CHECK(ptx.back() == '\0');
}

TEST_CASE("NVRTC's errors come with its log") {
  CHECK_REFUSED(compile_image("no_such_type x;", {80}), "no_such_type");
}

TEST_CASE("the kernels' math on floats stays in float") {
  std::string source = "__device__ void check(float x) {";
  for (const char* name : {"pow", "atan2", "hypot", "fmod"})
    source += cat("static_assert(sizeof ", name, "(x, x) == 4);");
  for (const char* name : {"fabs", "floor", "sqrt", "exp", "log", "log1p", "sin", "cos", "tanh",
                           "erf", "cbrt", "log2", "log10", "erfc", "lgamma"}) {
    source += cat("static_assert(sizeof ", name, "(x) == 4);");
  }
  CHECK(is_cubin(compile_image(source + "}", {80})));
}

TEST_CASE("attention compiles for a GPU without bf16 tensor cores") {
  const work::Attention w{{}, DType::bf16, 1, 1, 1, 1, 1, 8, 8, 1};
  CHECK(is_cubin(compile_image(prelude + kernels_for(w).at(0).source, {75})));
}

TEST_CASE("an elementwise kernel for more than 2^32 elements compiles") {
  using Program = work::Elementwise;
  const Program huge{{1 << 20, 1 << 20}, 1, {{DType::u8, Program::Load{0, 0, {0, 1}}}}, {0}};
  const std::string source = kernels_for(huge).at(0).source;
  CHECK(source.find("i64 Index") != std::string::npos);
  CHECK(is_cubin(compile_image(prelude + source, {90})));
}

fs::path only_entry(const fs::path& folder) {
  for (const auto& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".kernel") return file.path();
  }
  return {};
}

TEST_CASE("of two processes that want a kernel, only the first compiles it") {
  const Scratch folder;
  const std::string source = prelude + micro_batch_setter().source;
  const auto first = cached_image(source, {80}, folder.path());
  const Child second([&] {
    const auto image = cached_image(source, {80}, folder.path());
    folder.write("asked", "");
    return image.get().image;
  });
  while (!fs::exists(folder.path() / "asked")) std::this_thread::yield();
  const std::string cubin = first.get().image;
  const auto written = fs::last_write_time(only_entry(folder.path()));
  CHECK(second.join() == cubin);
  CHECK(fs::last_write_time(only_entry(folder.path())) == written);
}

TEST_CASE("the disk cache is used, and survives damage") {
  const Scratch folder;
  const std::string source = prelude + micro_batch_setter().source;
  const std::string cubin = cached_image(source, {80}, folder.path()).get().image;
  REQUIRE(is_cubin(cubin));
  const fs::path entry = only_entry(folder.path());
  const std::string whole = contents_of(entry);

  const auto long_ago = fs::last_write_time(entry) - std::chrono::hours(1);
  fs::last_write_time(entry, long_ago);
  CHECK(cached_image(source, {80}, folder.path()).get().image == cubin);
  CHECK(fs::last_write_time(entry) == long_ago);
  CHECK(cached_image(source, {90}, folder.path()).get().image != cubin);

  std::string flipped = whole;
  flipped[whole.size() - 100] ^= 1;
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 50), whole.substr(0, whole.size() - 1), flipped}) {
    folder.write(entry.filename(), damaged);
    CHECK(cached_image(source, {80}, folder.path()).get().image == cubin);
    CHECK(contents_of(entry) == whole);
  }
  const CachedImage unkept = cached_image(source, {80}, entry / "not a folder").get();
  CHECK(unkept.image == cubin);
  CHECK(unkept.problem != "");
}

// Whether the source has a line that is not among `seen`, whatever its values' numbers are.
bool has_new_line(const std::string& source, std::set<std::string>& seen) {
  static const std::regex number_of_value("\\b(v|p|in|out|at|result|extent|stride)[0-9_]+");
  std::istringstream lines(std::regex_replace(source, number_of_value, "$1"));
  const std::size_t before = seen.size();
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("extern")) seen.insert(line);
  }
  return seen.size() > before;
}

// Thousands of plain elementwise kernels only put the same lines in other orders, and are left out.
// NVRTC takes long to start, so it gets many kernels at once, each in its own namespace.
std::vector<std::string> in_batches(const fs::path& folder) {
  std::vector<std::string> batches;
  std::set<std::string> seen;
  int count = 0;
  for (const auto& file : fs::directory_iterator(folder)) {
    if (file.path().extension() != ".cu") continue;
    std::string source = contents_of(file.path());
    if (!source.starts_with(prelude)) continue;  // Left by an earlier build.
    source.erase(0, std::string_view(prelude).size());
    if (source.find(" tutti_elementwise(") != std::string::npos && !has_new_line(source, seen))
      continue;
    source.insert(source.find('(', source.find(" tutti_")), std::to_string(count));
    if (count % 32 == 0) batches.emplace_back(prelude);
    batches.back() += cat("namespace k", count++, " {\n", source,
                          "}\n#undef REDUCE_OP\n#undef DEPTH\n#undef STEPS\n");
  }
  MESSAGE(count, " kernels");
  return batches;
}

TEST_CASE("the kernels that the stand-in ran compile for sm_80 or sm_90") {
  const char* folder = std::getenv("TUTTI_STAND_IN_CACHE");
  REQUIRE(folder);
  const std::vector<std::string> batches = in_batches(folder);
  REQUIRE(batches.size() > 3);
  // Only the prelude, which every batch has, depends on the architecture.
  const auto compile_half = [&](std::size_t first, int arch) {
    for (std::size_t i = first; i < batches.size(); i += 2) {
      if (!is_cubin(cached_image(batches[i], {arch}, fs::path(folder) / "real").get().image))
        return false;
    }
    return true;
  };
  auto other = std::async(std::launch::async, compile_half, 1, 90);
  CHECK(compile_half(0, 80));
  CHECK(other.get());
}

}  // namespace
}  // namespace tutti::test
