#include "worker/plan/cuda_graph_cache.hpp"

#include <algorithm>

namespace tutti::detail {

Launch* CudaGraphCache::find_or_record(const std::vector<void*>& key, Device& device,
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

}  // namespace tutti::detail
