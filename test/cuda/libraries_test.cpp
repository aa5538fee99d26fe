// Finding NVIDIA's libraries in mocks of the locations where people have them.
#include <dlfcn.h>

#include <cstdlib>
#include <sstream>

#include "test/cuda/child.hpp"
#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using doctest::Contains;

const std::string cudnn_name = "libcudnn.so.9";
const std::string nccl_name = "libnccl.so.2";

// Answers with the file that its rank has loaded under the given name.
const Task loaded_file = task("loaded file", [](Worker&, std::string_view soname) {
  void* library = dlopen(std::string(soname).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  Dl_info info{};
  if (library != nullptr) dladdr(dlsym(library, "ncclGetVersion"), &info);
  return std::string(info.dli_fname != nullptr ? info.dli_fname : "none");
});

struct Machine {
  // Copies one of the stand-in's libraries, and returns the new file.
  std::string install(const std::string& folder, const std::string& soname) const {
    return home.write(folder + '/' + soname, contents_of(fs::path(STAND_IN) / soname));
  }

  // Runs `body` with these variables, each of them a path below `home`, and none of the usual ones.
  // The loader read LD_LIBRARY_PATH at the start, so the stand-in plays the system's libraries.
  doctest::String run(const std::map<std::string, std::string>& variables,
                      const std::function<std::string()>& body) const {
    const auto child = [&] {
      for (const char* name : {"LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX",
                               "VIRTUAL_ENV", "PYTHONPATH", "HOME"}) {
        unsetenv(name);
      }
      setenv("PATH", "/usr/bin", 1);  // For the stand-in's compiler.
      for (const auto& [name, path] : variables) setenv(name.c_str(), (home / path).c_str(), 1);
      return body();
    };
    return in_child(child).c_str();
  }

  doctest::String doctor(const std::map<std::string, std::string>& variables,
                         bool hide_gpus = true) const {
    return run(variables, [&] {
      if (hide_gpus) setenv("CUDA_VISIBLE_DEVICES", "", 1);
      std::ostringstream out;
      tutti::doctor(out);
      return out.str();
    });
  }

  Scratch home;
};

Contains has(const std::string& words) { return Contains(words.c_str()); }

TEST_CASE_FIXTURE(Machine,
                  "each location is searched, and doctor names the file with no GPU in sight") {
  home.write("path/bin/python3", "");
  home.write("pyenv/shims/python3", "");
  const std::string site = "/lib/python3.12/site-packages";
  for (const auto& [variable, value, folder] : std::vector<std::array<std::string, 3>>{
           {"LD_LIBRARY_PATH", "my libraries", "my libraries"},
           {"CUDA_HOME", "cuda", "cuda/lib64"},
           {"CONDA_PREFIX", "conda", "conda/lib"},
           {"CONDA_PREFIX", "pip in conda", "pip in conda" + site + "/nvidia/cudnn/lib"},
           {"VIRTUAL_ENV", "venv [1]", "venv [1]" + site + "/nvidia/cudnn/lib"},
           {"PYTHONPATH", "target", "target/nvidia/cudnn/lib"},
           {"PATH", "path/bin", "path" + site + "/nvidia/cu13/lib"},
           {"PATH", "pyenv/shims", "pyenv/versions/3.12.1" + site + "/nvidia/cudnn/lib"},
           {"HOME", "me", "me/.local" + site + "/nvidia/cudnn/lib"}}) {
    const std::string file = install(folder, cudnn_name);
    CHECK(doctor({{variable, value}}) == has("cuDNN        " + file + " (9."));
  }
}

TEST_CASE_FIXTURE(Machine, "a file that is damaged or too old is passed over, and said to be") {
  const std::string damaged = home.write("cuda/lib64/" + nccl_name, "not a library");
  const std::string old =
      home.write("conda/lib/" + nccl_name, contents_of(fs::path(STAND_IN) / cudnn_name));
  const std::string good = install("site/nvidia/nccl/lib", nccl_name);
  const auto report =
      doctor({{"CUDA_HOME", "cuda"}, {"CONDA_PREFIX", "conda"}, {"PYTHONPATH", "site"}});
  CHECK(report == has("NCCL         " + good));
  CHECK(report == has("passed over " + damaged));
  CHECK(report == has("passed over " + old + " (it has no ncclGetVersion"));
}

TEST_CASE_FIXTURE(Machine, "for a missing library doctor lists the locations that it tried") {
  for (const auto& entry : fs::directory_iterator(STAND_IN)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("libnvrtc") || name.starts_with("libcublas")) install("some", name);
  }
  const auto report = doctor({{"TUTTI_CUDA_LIBRARY_PATH", "some"}}, false);
  CHECK(report == has("PROBLEM: cuDNN (libcudnn.so.9) was not found; install cuDNN 9"));
  CHECK(report == has("Tried $TUTTI_CUDA_LIBRARY_PATH [" + (home / "some").string() + ']'));
  CHECK(report == has("PROBLEM: NCCL (libnccl.so.2) was not found"));
}

TEST_CASE_FIXTURE(Machine, "all ranks use the file that the master had loaded, even after a fork") {
  const std::string own = install("the program's own", nccl_name);
  install("site/nvidia/nccl/lib", nccl_name);
  const auto files = run({{"PYTHONPATH", "site"}}, [&] {
    tutti::fork({.workers = 2, .device = DeviceKind::cpu});  // Later workers are copies from now.
    if (dlopen(own.c_str(), RTLD_LAZY) == nullptr) return std::string(dlerror());
    Team team = tutti::fork({.workers = 2, .device = DeviceKind::cuda});
    const std::vector<std::string> answers = team.run(loaded_file, nccl_name);
    return answers.at(0) + '\n' + answers.at(1);
  });
  CHECK(files == (own + '\n' + own).c_str());
}

}  // namespace
}  // namespace tutti::test
