// For a build that found no cuDNN.
#include "device/cuda/dnn.hpp"

namespace tutti::detail::cuda {

std::unique_ptr<Launch> Dnn::prepare(const work::Convolution& /*work*/,
                                     std::unique_ptr<Launch> plain) {
  return plain;
}

}  // namespace tutti::detail::cuda
