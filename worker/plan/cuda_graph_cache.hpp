// The CUDA graphs that replay one run of consecutive compute steps with a single launch.
//
// A graph holds the addresses of its buffers, and those change from call to call: an updated
// variable alternates between two blocks, and one that the program sets gets a new block. So the
// cache keeps a few graphs. When it is full, the least recently used graph is given the new
// addresses, so that the run is replayed however often its buffers move.
#pragma once

#include <algorithm>
#include <vector>

#include "device/device.hpp"

namespace tutti::detail {

class CudaGraphCache {
 public:
  // Returns the graph of what `body` queues, for which `key` lists the steps and their buffers.
  // Returns null if the device cannot record it, and then never asks the device again.
  Launch* find_or_record(const std::vector<void*>& key, Device& device,
                         const std::function<void()>& body) {
    // This covers variables that alternate between two blocks, times a pipeline's rotating buffers.
    constexpr std::size_t most_graphs = 16;
    if (refused_) return nullptr;
    if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end()) {
      std::rotate(found, found + 1, entries_.end());
      return entries_.back().graph.get();
    }
    std::unique_ptr<Launch> replaced;
    if (entries_.size() == most_graphs) {
      replaced = std::move(entries_.front().graph);
      entries_.erase(entries_.begin());
    }
    std::unique_ptr<Launch> graph = device.record(body, std::move(replaced));
    refused_ = graph == nullptr;
    return refused_ ? nullptr : entries_.emplace_back(Entry{key, std::move(graph)}).graph.get();
  }

 private:
  struct Entry {
    std::vector<void*> key;
    std::unique_ptr<Launch> graph;
  };
  std::vector<Entry> entries_;  // The most recently used is last.
  bool refused_ = false;
};

}  // namespace tutti::detail
