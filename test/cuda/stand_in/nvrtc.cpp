// The stand-in for NVRTC. An image is a line with its target, such as "sm_80" or "compute_80", and
// then the source.
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>

struct _nvrtcProgram {
  std::string source;
  std::string cubin;
  std::string ptx;
};

namespace {
constexpr std::array archs{75, 80, 90};
}

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = *minor = 0;  // So its output never passes for a real cubin in a cache.
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "an error of the stand-in NVRTC"; }

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = archs.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* list) {
  std::ranges::copy(archs, list);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*headers*/, const char* const* /*texts*/,
                               const char* const* /*names*/) {
  *program = new _nvrtcProgram{source, "", ""};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  *program = nullptr;
  return NVRTC_SUCCESS;
}

// As with the real one, there is no cubin without a real architecture.
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  constexpr std::string_view flag = "--gpu-architecture=";
  for (const std::string option : std::span(options, count)) {
    if (!option.starts_with(flag)) continue;
    const std::string target = option.substr(flag.size());
    (target.starts_with("sm_") ? program->cubin : program->ptx) =
        target + '\n' + program->source + '\0';
  }
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, std::size_t* size) {
  *size = 1;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* log) {
  *log = '\0';
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, std::size_t* size) {
  *size = program->cubin.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* cubin) {
  std::ranges::copy(program->cubin, cubin);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, std::size_t* size) {
  *size = program->ptx.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* ptx) {
  std::ranges::copy(program->ptx, ptx);
  return NVRTC_SUCCESS;
}
