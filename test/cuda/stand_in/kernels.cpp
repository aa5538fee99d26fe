// The stand-in's modules and launches. A kernel's source is built for the CPU once, and cached on
// disk.
#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/descriptor.hpp"
#include "test/cuda/stand_in/machine.hpp"

struct CUfunc_st {
  CUcontext context;
  const int* kinds;  // See kernel_runtime.hpp.
  bool (*run)(const unsigned long* words, unsigned blocks, unsigned threads, bool backwards,
              void* (*translate)(unsigned long));
};

struct CUmod_st {
  std::string source;
  std::vector<CUfunction> functions;
};

namespace stand_in {
namespace {

namespace fs = std::filesystem;

bool backwards = false;
CUcontext running = nullptr;  // That of the current kernel.

void* translate(unsigned long address) { return resolve(running, address, 0); }

// Success is judged by the file that the compiler leaves, since a program that ignores SIGCHLD gets
// no exit status.
void run_compiler(const fs::path& input, const fs::path& output, const std::string& kernel,
                  bool has_barriers) {
  const char* barriers = has_barriers ? "-DHAS_BARRIERS" : "-UHAS_BARRIERS";
  // Thousands of elementwise kernels each run on a few numbers, so their time goes to compiling.
  const char* words[] = {HOST_COMPILER, "-std=c++20", kernel == "tutti_elementwise" ? "-O0" : "-O1",
                         "-w", "-fno-strict-aliasing", "-ffp-contract=off", "-fwrapv", "-fPIC",
                         "-shared", "-pipe", "-nostdlib", "-fno-exceptions", barriers,
                         input.c_str(),
                         // Coroutines need it. Python has it loaded, but not for all to see.
                         has_barriers ? "-lstdc++" : "-w", "-o", output.c_str(), nullptr};
  pid_t child = 0;
  if (posix_spawn(&child, words[0], nullptr, nullptr, const_cast<char**>(words), environ) != 0) {
    return;
  }
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// Leaves the source in the cache too, as <name>.cu, for the real NVRTC to check.
fs::path host_build(const std::string& source, const std::string& kernel) {
  const char* folder = std::getenv("TUTTI_STAND_IN_CACHE");
  require(folder != nullptr, "TUTTI_STAND_IN_CACHE is not set");
  // The driver needs this, but GCC 12 cannot compile a coroutine that has it.
  constexpr std::string_view linkage = "extern \"C\"";
  const std::size_t at = source.find(linkage);
  require(at != std::string::npos, "a kernel's name is mangled", CUDA_ERROR_NOT_FOUND);
  std::ostringstream text;
  text << std::ifstream(KERNEL_RUNTIME).rdbuf() << std::string(source).erase(at, linkage.size())
       << "EXPORT_KERNEL(" << kernel << ")\n";
  const std::string stem = fs::path(folder) / std::to_string(std::hash<std::string>{}(text.str()));
  fs::path library = stem + ".so";
  if (fs::exists(library)) return library;

  // All ranks want the same kernel at once. One builds it, and the others wait.
  fs::create_directories(folder);
  const std::string input = stem + ".cpp";
  const tutti::detail::Descriptor lock(open(input.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666));
  while (flock(lock.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  if (fs::exists(library)) return library;
  const std::string draft = stem + '.' + std::to_string(getpid());
  std::ofstream(draft) << source;
  fs::rename(draft, stem + ".cu");
  std::ofstream(input) << text.str();
  run_compiler(input, draft, kernel, source.find("__syncthreads") != std::string::npos);
  require(fs::exists(draft), "a kernel does not compile for the host", CUDA_ERROR_INVALID_IMAGE);
  fs::rename(draft, library);
  return library;
}

void run(CUfunction function, std::vector<unsigned long> words, unsigned blocks, unsigned threads) {
  const CUfunc_st& kernel = Handles<CUfunc_st>::get(function);
  for (std::size_t i = 0; kernel.kinds[i] != 0; ++i) {
    if (kernel.kinds[i] > 0 || words[i] == 0) continue;
    require(words[i] % -kernel.kinds[i] == 0, "a kernel gets a misaligned pointer");
    words[i] = reinterpret_cast<unsigned long>(resolve(kernel.context, words[i], 0));
  }
  backwards = !backwards;
  running = kernel.context;
  require(kernel.run(words.data(), blocks, threads, backwards, translate),
          "the threads of a block wait at different barriers");
}

}  // namespace
}  // namespace stand_in

using namespace stand_in;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call_in_context([&] {
    may_block("cuModuleLoadData");
    const std::string text = static_cast<const char*>(image);
    const int built_for = std::stoi(text.substr(text.find('_') + 1));
    const int arch = arch_of(current());
    const bool cubins_run = built_for / 10 == arch / 10 && !std::getenv("CUDA_FORCE_PTX_JIT");
    require(built_for <= arch && (text.starts_with("compute_") || cubins_run),
            "an image is not for this GPU", CUDA_ERROR_NO_BINARY_FOR_GPU);
    *module = Handles<CUmod_st>::add({text.substr(text.find('\n') + 1), {}});
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call_in_context([&] {
    may_block("cuModuleGetFunction");
    if (only_counts()) {
      static constexpr int no_parameters = 0;
      *function = Handles<CUfunc_st>::add({current(), &no_parameters, nullptr});
      return module->functions.push_back(*function);
    }
    const fs::path path = host_build(Handles<CUmod_st>::get(module).source, name);
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) throw Breach{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    const auto kinds = reinterpret_cast<const int* (*)()>(dlsym(library, "stand_in_kinds"));
    const auto start = reinterpret_cast<decltype(CUfunc_st::run)>(dlsym(library, "stand_in_run"));
    *function = Handles<CUfunc_st>::add({current(), kinds(), start});
    module->functions.push_back(*function);
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call([&] {
    for (CUfunction each : Handles<CUmod_st>::get(module).functions)
      Handles<CUfunc_st>::remove(each);
    Handles<CUmod_st>::remove(module);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
  return call_in_context([&] {
    const CUfunc_st& kernel = Handles<CUfunc_st>::get(function);
    require(kernel.context == current(), "a kernel of another context", CUDA_ERROR_INVALID_HANDLE);
    require(blocks > 0 && threads > 0, "an empty grid");
    require(blocks < 1U << 31 && threads <= 1024, "a grid or a block is too large");
    require(blocks_y == 1 && blocks_z == 1 && threads_y == 1 && threads_z == 1 &&
                shared_bytes == 0 && !extra,
            "only grids along x, with static shared memory, are played");
    std::vector<unsigned long> words;
    for (const int* kind = kernel.kinds; *kind != 0; ++kind) {
      const std::size_t bytes = *kind < 0 ? sizeof(void*) : *kind, first = words.size();
      words.resize(first + (bytes + 7) / 8);
      std::memcpy(&words[first], *parameters++, bytes);
    }
    require(words.size() * 8 <= 32764, "a kernel's parameters are too large");
    if (!stream_in_context(stream).capture) ++*stand_in_count("kernel launches");
    enqueue(stream, [=] { run(function, words, blocks, threads); }, {.launches = 1});
  });
}
