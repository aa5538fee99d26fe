// The recordings (on a GPU, CUDA graphs) of one run of consecutive compute steps.
//
// A recording holds the addresses of its buffers, and those change from call to call: an updated
// variable alternates between two blocks, and one that the program sets gets a new one. So a few
// recordings are kept. When they are all taken, the one used longest ago is given the new
// addresses, so that a run is replayed however often its buffers move.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "device/device.hpp"

namespace tutti::detail {

class Recordings {
 public:
  // The recording of what `body` queues; `key` lists its launches and their buffers. Null if the
  // device cannot record it, in which case it is not asked again.
  Launch* find_or_record(const std::vector<void*>& key, Device& device,
                         const std::function<void()>& body);

 private:
  struct Entry {
    std::vector<void*> key;
    std::unique_ptr<Launch> recording;
  };
  std::vector<Entry> entries_;  // The most recently used is last.
  bool refused_ = false;
};

}  // namespace tutti::detail
