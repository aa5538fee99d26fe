// The function table for cuDNN, in the manner of api.hpp.
#pragma once

#include <cudnn.h>

#include "device/cuda/api.hpp"

namespace tutti::detail::cuda {

struct Cudnn {
  Library library;
  TUTTI_ENTRY(cudnnGetVersion);
  TUTTI_ENTRY(cudnnGetErrorString);
  TUTTI_ENTRY(cudnnCreate);
  TUTTI_ENTRY(cudnnDestroy);
  TUTTI_ENTRY(cudnnSetStream);
  TUTTI_ENTRY(cudnnBackendCreateDescriptor);
  TUTTI_ENTRY(cudnnBackendDestroyDescriptor);
  TUTTI_ENTRY(cudnnBackendSetAttribute);
  TUTTI_ENTRY(cudnnBackendGetAttribute);
  TUTTI_ENTRY(cudnnBackendFinalize);
  TUTTI_ENTRY(cudnnBackendExecute);
};

LibrarySpec cudnn_spec();
// Throws Error if the library is missing.
inline const Cudnn& cudnn() { return table_of<Cudnn, cudnn_spec>(); }

void check(cudnnStatus_t result, const char* action);

}  // namespace tutti::detail::cuda
