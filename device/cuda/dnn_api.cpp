#include "device/cuda/dnn_api.hpp"

#include "core/message.hpp"

namespace tutti::detail::cuda {
namespace {

// libcudnn only forwards each call to one of its sub-libraries, and aborts the process if that is
// missing. So the one that every call needs is loaded here, where a failure can be reported.
std::string examine_cudnn(Library candidate) {
  const Cudnn api{candidate};
  const std::string part = cat("libcudnn_graph.so.", CUDNN_MAJOR);
  if (!candidate.load_sublibrary(part)) fail("its part ", part, " does not load");
  const std::size_t version = api.cudnnGetVersion();
  return cat(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

}  // namespace

LibrarySpec cudnn_spec() {
  return {"cuDNN", cat("libcudnn.so.", CUDNN_MAJOR),
          cat("install cuDNN ", CUDNN_MAJOR, ", such as pip's nvidia-cudnn-cu", CUDA_VERSION / 1000,
              ", or add its folder to LD_LIBRARY_PATH"),
          examine_cudnn};
}

void check(cudnnStatus_t result, const char* action) {
  if (result == CUDNN_STATUS_SUCCESS) return;
  fail("cannot ", action, ": ", cudnn().cudnnGetErrorString(result),
       result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED
           ? "; the GPU is out of memory, so use more `slices`"
           : "");
}

}  // namespace tutti::detail::cuda
