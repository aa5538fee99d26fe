#include "device/cuda/compiler.hpp"

#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <optional>
#include <semaphore>
#include <vector>

#include "core/message.hpp"
#include "device/cuda/api.hpp"
#include "device/cuda/claim.hpp"
#include "device/cuda/streams.hpp"
#include "io/atomic_file.hpp"

namespace tutti::detail::cuda {
namespace {

namespace fs = std::filesystem;

std::string name_of(Target target) { return cat(target.ptx ? "compute_" : "sm_", target.arch); }

// Fused multiply-add is off, so that fusing two ops into one kernel does not change their result.
std::vector<std::string> options_for(Target target) {
  return {"--gpu-architecture=" + name_of(target), "--std=c++17", "--fmad=false"};
}

std::string nvrtc_version() { return locate(nvrtc_spec()).version; }

std::string digest(std::string_view bytes) {
  return cat(std::hex, std::hash<std::string_view>{}(bytes));
}

// A cache entry holds its whole key, then the image's digest and a newline, then the image. So
// neither a collision of file names nor a damaged file can give a wrong kernel.
std::optional<std::string> read_entry(const fs::path& path, const std::string& key) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string entry = std::move(contents).str();
  const std::size_t end = entry.find('\n', key.size());
  if (!entry.starts_with(key) || end == std::string::npos) return std::nullopt;
  std::string image = entry.substr(end + 1);
  if (entry.substr(key.size(), end - key.size()) != digest(image)) return std::nullopt;
  return image;
}

// Returns what went wrong, or an empty string.
std::string write_entry(const fs::path& path, const std::string& key,
                        const std::string& image) try {
  fs::create_directories(path.parent_path());
  const std::string entry = cat(key, digest(image), '\n', image);
  AtomicFile file(path);
  file.write(entry.data(), entry.size());
  file.commit();
  return "";
} catch (const std::runtime_error& error) {
  return error.what();
}

std::future<std::string> start_compiling(const std::string& source, Target target) {
  constexpr int most_at_once = 8;
  static std::counting_semaphore turns(most_at_once);
  nvrtc();  // This thread loads it.
  turns.acquire();
  std::shared_ptr<void> turn(nullptr, [](void*) { turns.release(); });
  return std::async(std::launch::async, [source, target, turn = std::move(turn)]() mutable {
    const std::shared_ptr<void> held = std::move(turn);
    return compile_image(source, target);
  });
}

}  // namespace

std::string compile_image(const std::string& source, Target target) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  check(api.nvrtcCreateProgram(&program, source.c_str(), "tutti.cu", 0, nullptr, nullptr),
        "start NVRTC");
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);

  const std::vector<std::string> options = options_for(target);
  std::vector<const char*> words;
  words.reserve(options.size());
  for (const std::string& option : options) words.push_back(option.c_str());
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  std::size_t size = 0;
  if (result != NVRTC_SUCCESS) {
    check(api.nvrtcGetProgramLogSize(program, &size), "read NVRTC's log");
    std::string log(size, '\0');
    check(api.nvrtcGetProgramLog(program, log.data()), "read NVRTC's log");
    throw Error(cat("cannot compile a kernel for ", name_of(target), ": ",
                    api.nvrtcGetErrorString(result), '\n', log.c_str()));
  }
  check((target.ptx ? api.nvrtcGetPTXSize : api.nvrtcGetCUBINSize)(program, &size),
        "read a kernel");
  std::string image(size, '\0');
  check((target.ptx ? api.nvrtcGetPTX : api.nvrtcGetCUBIN)(program, image.data()), "read a kernel");
  return image;
}

// Only NVRTC runs on the other thread, so a process that ends meanwhile leaves no draft of a file.
std::shared_future<CachedImage> cached_image(const std::string& source, Target target,
                                             const fs::path& folder) {
  const std::string key = cat("NVRTC ", nvrtc_version(), ' ', options_for(target), '\n', source);
  const fs::path path = folder.empty() ? folder : folder / (digest(key) + ".kernel");
  if (auto image = read_entry(path, key))
    return std::async(
        std::launch::deferred, [](std::string found) { return CachedImage{std::move(found), ""}; },
        std::move(*image));
  const Claim claim(folder, key);
  const auto save = [=](const std::string& image) {
    CachedImage saved{image, path.empty() ? "HOME is not set" : write_entry(path, key, image)};
    claim.release();
    return saved;
  };
  if (claim.take()) {
    return std::async(std::launch::deferred,
                      [save, compiling = start_compiling(source, target)]() mutable {
                        return save(compiling.get());
                      });
  }
  // The other process saves the image only when it needs it, which may be never.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  return std::async(std::launch::deferred, [=] {
    poll_until([&] { return claim.take() || std::chrono::steady_clock::now() > deadline; }, {});
    auto image = read_entry(path, key);
    if (!image) return save(compile_image(source, target));
    claim.release();
    return CachedImage{std::move(*image), ""};
  });
}

fs::path default_cache_folder() {
  constexpr std::array<std::array<const char*, 2>, 3> choices{
      {{"TUTTI_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "tutti"}, {"HOME", ".cache/tutti"}}};
  for (const auto& [variable, below] : choices) {
    if (const char* root = std::getenv(variable); root && *root) return fs::path(root) / below;
  }
  return {};
}

Target target_for(int arch) {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count), "list NVRTC's architectures");
  std::vector<int> known(count);
  check(nvrtc().nvrtcGetSupportedArchs(known.data()), "list NVRTC's architectures");
  int best = 0;
  for (const int each : known) {
    if (each <= arch) best = std::max(best, each);
  }
  if (best == 0) {
    fail("NVRTC ", nvrtc_version(), " cannot compile for a GPU of sm_", arch, ", only for ", known,
         "; hide that GPU with CUDA_VISIBLE_DEVICES, or build tutti with another CUDA Toolkit");
  }
  const char* forced = std::getenv("CUDA_FORCE_PTX_JIT");
  return {best, best / 10 != arch / 10 || (forced != nullptr && forced == std::string_view("1"))};
}

}  // namespace tutti::detail::cuda
