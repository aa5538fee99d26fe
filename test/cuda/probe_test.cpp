// Probing for GPUs, on the stand-in for CUDA.
#include <doctest/doctest.h>

#include <csignal>
#include <cstdlib>

#include "core/message.hpp"
#include "test/cuda/child.hpp"
#include "test/cuda/gpu.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using doctest::Contains;

doctest::String probe_after(const std::function<void()>& setting_up) {
  const auto body = [&] {
    setting_up();
    const GpuProbe probe = probe_gpus();
    return cat(probe.gpus.size(), ' ', probe.problem);
  };
  return in_child(body).c_str();
}

doctest::String probe_with(const char* variable, const char* value) {
  return probe_after([&] { setenv(variable, value, 1); });
}

TEST_CASE("the probe counts the GPUs that are visible") {
  CHECK(probe_with("TUTTI_STAND_IN_GPUS", "3") == "3 ");
  CHECK(probe_with("CUDA_VISIBLE_DEVICES", "0,2,-1,1") == "2 ");
  CHECK(probe_after([] { std::signal(SIGCHLD, SIG_IGN); }) == "4 ");
}

TEST_CASE("the probe says why there is no GPU") {
  CHECK(probe_with("CUDA_VISIBLE_DEVICES", "") == Contains("0 CUDA_VISIBLE_DEVICES= leaves no"));
  CHECK(probe_with("CUDA_VISIBLE_DEVICES", "9") == Contains("0 CUDA_VISIBLE_DEVICES=9 leaves no"));
  CHECK(probe_with("TUTTI_STAND_IN_GPUS", "0") == Contains("0 the NVIDIA driver finds no GPU"));
  CHECK(probe_with("TUTTI_PLUGIN_PATH", "/nowhere") == Contains("is not in [/nowhere]"));
  CHECK(probe_after([] { const Gpu started; }) == Contains("call tutti::fork before"));
}

TEST_CASE("a GPU has the same UUID whatever its index") {
  const auto uuids_with = [](const char* visible) {
    return in_child([&] {
      setenv("CUDA_VISIBLE_DEVICES", visible, 1);
      std::string list;
      for (const GpuInfo& gpu : probe_gpus().gpus) list += gpu.uuid + ' ';
      return list;
    });
  };
  const std::string third = "GPU-00000000-0000-0000-0000-0000000000a2 ";
  CHECK(uuids_with("2") == third);
  CHECK(uuids_with("3,2") == uuids_with("3") + third);
  CHECK(uuids_with("3") != third);
}

TEST_CASE("after the probe, a process can still fork users of CUDA") {
  const auto body = [] {
    setenv("CUDA_VISIBLE_DEVICES", "3,1", 1);
    probe_gpus();
    return in_child([] { return Gpu(1)->describe(); });
  };
  CHECK(in_child(body) == "cuda:1 (stand-in 1)");
}

}  // namespace
}  // namespace tutti::test
