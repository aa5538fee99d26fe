// The CUDA graphs that replay one run of consecutive compute steps with a single launch.
//
// A graph holds the addresses of its buffers, and those change from call to call: an updated
// variable alternates between two blocks, and one that the program sets gets a new block. So the
// cache keeps a few graphs. When it is full, the least recently used graph is given the new
// addresses, so that the run is replayed however often its buffers move.
#pragma once

#include <vector>

#include "device/device.hpp"

namespace tutti::detail {

class CudaGraphCache {
 public:
  // Returns the graph of what `body` queues, for which `key` lists the steps and their buffers.
  // Returns null if the device cannot record it, and then never asks the device again.
  Launch* find_or_record(const std::vector<void*>& key, Device& device,
                         const std::function<void()>& body);

 private:
  struct Entry {
    std::vector<void*> key;
    std::unique_ptr<Launch> graph;
  };
  std::vector<Entry> entries_;  // The most recently used is last.
  bool refused_ = false;
};

}  // namespace tutti::detail
