// Streams, events and graphs. Work runs as late as it may, and in the least expected order that
// its events allow, so a missing wait gives a wrong answer.
#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "test/cuda/stand_in/machine.hpp"

struct CUevent_st {
  stand_in::Nodes after;
  std::shared_ptr<CUgraph_st> capture;
};

struct CUgraphExec_st {
  stand_in::Nodes nodes;
  CUcontext context;
};

namespace stand_in {
namespace {

auto& queues = *new std::map<int, std::deque<std::shared_ptr<Node>>>;
int streams_made = 0;
std::uint64_t nodes_made = 0;
std::uint32_t whim = 1;
thread_local CUgraph open_capture = nullptr;

bool all_done(const Nodes& nodes) {
  return std::ranges::all_of(nodes, [](const auto& node) { return node->done; });
}

void join(Nodes& into, const Nodes& more) {
  std::erase_if(into, [](const auto& node) { return node->done; });
  for (const auto& node : more) {
    if (!node->done && std::ranges::count(into, node) == 0) into.push_back(node);
  }
}

Nodes& reductions = *new Nodes;  // The all-reduces that may still be queued.
bool has_new_work = false;       // Since the host last waited.

void count(const std::shared_ptr<Node>& node) {
  for (const auto& earlier : node->after) {
    for (const auto& [queue, number] : earlier->awaited)
      node->awaited[queue] = std::max(node->awaited[queue], number);
  }
  if (node->is_collective) node->awaited[node->queue] = node->number;
  const auto [launches, flops, on_tensor_cores, reduced_bytes] = node->cost;
  has_new_work |= launches > 0 || node->is_collective;
  *stand_in_count("launches") += launches;
  *stand_in_count("flops") += flops;
  *stand_in_count("tensor core flops") += on_tensor_cores ? flops : 0;
  *stand_in_count("reduced bytes") += reduced_bytes;
  std::erase_if(reductions, [](const auto& reduction) { return reduction->done; });
  if (reduced_bytes > 0) reductions.push_back(node);
  if (flops == 0) return;
  long& overlapped = *stand_in_count("overlapped bytes") = 0;
  for (const auto& reduction : reductions)
    overlapped +=
        reduction->number > node->awaited[reduction->queue] ? reduction->cost.reduced_bytes : 0;
}

void submit(const std::shared_ptr<Node>& node) {
  node->number = ++nodes_made;
  count(node);
  node->thread = std::this_thread::get_id();
  queues[node->queue].push_back(node);
}

void add(CUstream handle, std::function<bool()> step, bool is_collective, Cost cost) {
  CUstream_st& stream = Handles<CUstream_st>::get(handle);
  const auto node = std::make_shared<Node>();
  node->step = only_counts() ? [] { return true; } : std::move(step);
  node->cost = cost;
  node->context = stream.context;
  node->queue = stream.queue;
  node->is_collective = is_collective;
  node->after = std::exchange(stream.capture ? stream.captured_tail : stream.tail, {node});
  if (stream.capture) {
    stream.capture->nodes.push_back(node);
  } else {
    stream.asked = false;
    submit(node);
  }
}

bool try_to_run(Node& node) {
  if (!all_done(node.after)) return false;
  try {
    if (node.context->sticky == CUDA_SUCCESS && !node.step()) return false;
  } catch (const Breach& breach) {
    report(breach);
    node.context->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  node.done = true;
  node.after.clear();
  node.step = nullptr;
  return true;
}

// Runs nodes until `goal` is reached or all are stuck. The newest node goes first, but on most
// occasions one queue, picked at random, runs as far ahead as it can.
void advance(const Nodes& goal) {
  whim = whim * 1664525 + 1013904223;
  const std::size_t pick = (whim >> 16) % (queues.size() + 1);
  const int favourite = pick < queues.size() ? std::next(queues.begin(), pick)->first : 0;
  while (!all_done(goal)) {
    std::vector<Node*> heads;
    heads.reserve(queues.size());
    for (const auto& [id, queue] : queues) heads.push_back(queue.front().get());
    std::ranges::sort(heads, std::greater{}, [&](const Node* node) {
      return std::pair(node->queue == favourite, node->number);
    });
    const auto ran = std::ranges::find_if(heads, [](Node* node) { return try_to_run(*node); });
    if (ran == heads.end()) return;
    const auto queue = queues.find((*ran)->queue);
    queue->second.pop_front();
    if (queue->second.empty()) queues.erase(queue);
  }
}

void forbid_in_capture(const std::string& call) {
  if (!open_capture) return;
  open_capture->spoilt = true;
  throw Breach{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call + " during a capture"};
}

bool all_joined(const CUgraph_st& graph) {
  std::set<const Node*> reached;
  for (const auto& node : graph.origin->captured_tail) reached.insert(node.get());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!reached.contains(node->get())) return false;
    for (const auto& earlier : (*node)->after) reached.insert(earlier.get());
  }
  return true;
}

}  // namespace

CUstream_st& live_stream(CUstream stream) { return Handles<CUstream_st>::get(stream); }

CUstream_st& stream_in_context(CUstream stream) {
  require(Handles<CUstream_st>::get(stream).context == current(), "a stream of another context",
          CUDA_ERROR_INVALID_HANDLE);
  return *stream;
}

void enqueue(CUstream stream, std::function<void()> work, Cost cost) {
  stream_in_context(stream);
  const auto step = [work = std::move(work)] {
    work();
    return true;
  };
  add(stream, step, false, cost);
}

void enqueue_collective(CUstream stream, std::function<bool()> step, Cost cost) {
  add(stream, std::move(step), true, cost);
}

void note_host_wait() {
  *stand_in_count("host waits") += std::exchange(has_new_work, false) ? 1 : 0;
}

void may_block(const char* call) {
  forbid_in_capture(call);
  for (const auto& [id, queue] : queues) {
    for (const auto& node : queue) {
      if (!node->is_collective || node->thread != std::this_thread::get_id()) continue;
      throw Breach{
          CUDA_ERROR_UNKNOWN,
          std::string(call) + " may wait for a queued collective, for ever if a peer dies"};
    }
  }
}

}  // namespace stand_in

using namespace stand_in;

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned /*flags*/, int /*priority*/) {
  return call_in_context([&] {
    *stream = Handles<CUstream_st>::add({});
    (*stream)->context = current();
    (*stream)->queue = ++streams_made;
  });
}

CUresult cuStreamDestroy(CUstream stream) {
  return call([&] { Handles<CUstream_st>::remove(stream); });
}

CUresult cuStreamQuery(CUstream handle) {
  bool idle = false;
  const CUresult result = call_in_context([&] {
    CUstream_st& stream = stream_in_context(handle);
    forbid_in_capture("cuStreamQuery");
    if (!all_done(stream.tail)) note_host_wait();
    if (std::exchange(stream.asked, true)) advance(stream.tail);  // Nothing is done at once.
    require(current()->sticky == CUDA_SUCCESS, "", current()->sticky);
    idle = all_done(stream.tail);
  });
  return result == CUDA_SUCCESS && !idle ? CUDA_ERROR_NOT_READY : result;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return call_in_context([&] { *event = Handles<CUevent_st>::add({}); });
}

CUresult cuEventDestroy(CUevent event) {
  return call([&] { Handles<CUevent_st>::remove(event); });
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  return call_in_context([&] {
    const CUstream_st& stream = stream_in_context(handle);
    Handles<CUevent_st>::get(event) = {stream.capture ? stream.captured_tail : stream.tail,
                                       stream.capture};
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/) {
  return call_in_context([&] {
    CUstream_st& stream = stream_in_context(handle);
    const auto& [after, capture] = Handles<CUevent_st>::get(event);
    if (capture && !stream.capture) {
      require(capture->origin != nullptr, "a wait for an event of a finished capture");
      stream.capture = capture;
      capture->streams.push_back(&stream);
    }
    if (capture != stream.capture) {
      stream.capture->spoilt = true;
      throw Breach{CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture waits for work outside it"};
    }
    join(capture ? stream.captured_tail : stream.tail, after);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode /*mode*/) {
  return call_in_context([&] {
    CUstream_st& stream = stream_in_context(handle);
    require(!stream.capture && !open_capture, "a capture in a capture", CUDA_ERROR_ILLEGAL_STATE);
    stream.capture = std::make_shared<CUgraph_st>(CUgraph_st{{}, handle, {handle}});
    open_capture = stream.capture.get();
    ++*stand_in_count("captures");
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  *graph = nullptr;
  return call_in_context([&] {
    const auto capture = stream_in_context(handle).capture;
    require(capture && capture.get() == open_capture && capture->origin == handle,
            "a capture must end on the stream and thread that began it",
            CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    const bool joined = all_joined(*capture);
    for (CUstream stream : capture->streams) {
      stream->capture = nullptr;
      stream->captured_tail.clear();
    }
    capture->origin = nullptr;
    open_capture = nullptr;
    require(!capture->spoilt && !refuses("graphs"), "", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, "a capture ends with a stream not joined", CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *graph = Handles<CUgraph_st>::add(*capture);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call([&] { Handles<CUgraph_st>::remove(graph); });
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long /*flags*/) {
  return call_in_context([&] {
    may_block("cuGraphInstantiate");
    ++*stand_in_count("graph instantiations");
    *ready = Handles<CUgraphExec_st>::add({Handles<CUgraph_st>::get(graph).nodes, current()});
  });
}

// Launches that are queued already keep their old arguments.
CUresult cuGraphExecUpdate(CUgraphExec ready, CUgraph graph,
                           CUgraphExecUpdateResultInfo* /*info*/) {
  return call_in_context([&] {
    may_block("cuGraphExecUpdate");
    Nodes& nodes = Handles<CUgraphExec_st>::get(ready).nodes;
    require(nodes.size() == Handles<CUgraph_st>::get(graph).nodes.size(), "",
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    nodes = graph->nodes;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  return call([&] { Handles<CUgraphExec_st>::remove(ready); });
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream handle) {
  return call_in_context([&] {
    CUstream_st& stream = stream_in_context(handle);
    require(Handles<CUgraphExec_st>::get(ready).context == current(), "a graph of another context");
    forbid_in_capture("cuGraphLaunch");
    ++*stand_in_count("graph launches");
    std::map<const Node*, std::shared_ptr<Node>> copies;
    std::map<int, std::shared_ptr<Node>> lasts;
    for (const auto& original : ready->nodes) {
      const auto node = std::make_shared<Node>(*original);
      for (auto& earlier : node->after) earlier = copies.at(earlier.get());
      join(node->after, stream.tail);
      node->queue = -original->queue;  // A graph's branches do not use the streams that made them.
      submit(node);
      copies[original.get()] = lasts[node->queue] = node;
    }
    for (const auto& [queue, node] : lasts) join(stream.tail, {node});
    stream.asked = false;
  });
}
