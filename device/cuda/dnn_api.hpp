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
  TUTTI_ENTRY(cudnnCreateTensorDescriptor);
  TUTTI_ENTRY(cudnnCreateFilterDescriptor);
  TUTTI_ENTRY(cudnnCreateConvolutionDescriptor);
  TUTTI_ENTRY(cudnnDestroyTensorDescriptor);
  TUTTI_ENTRY(cudnnDestroyFilterDescriptor);
  TUTTI_ENTRY(cudnnDestroyConvolutionDescriptor);
  TUTTI_ENTRY(cudnnSetTensor4dDescriptor);
  TUTTI_ENTRY(cudnnSetFilter4dDescriptor);
  TUTTI_ENTRY(cudnnSetConvolution2dDescriptor);
  TUTTI_ENTRY(cudnnSetConvolutionGroupCount);
  TUTTI_ENTRY(cudnnSetConvolutionMathType);
  TUTTI_ENTRY(cudnnGetConvolutionForwardAlgorithm_v7);
  TUTTI_ENTRY(cudnnGetConvolutionForwardWorkspaceSize);
  TUTTI_ENTRY(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TUTTI_ENTRY(cudnnGetConvolutionBackwardDataWorkspaceSize);
  TUTTI_ENTRY(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TUTTI_ENTRY(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TUTTI_ENTRY(cudnnConvolutionForward);
  TUTTI_ENTRY(cudnnConvolutionBackwardData);
  TUTTI_ENTRY(cudnnConvolutionBackwardFilter);
};

LibrarySpec cudnn_spec();
// Throws Error if the library is missing.
inline const Cudnn& cudnn() { return table_of<Cudnn, cudnn_spec>(); }

void check(cudnnStatus_t result, const char* action);

}  // namespace tutti::detail::cuda
