// A call that changes no variable, and does not count.
#pragma once

#include <map>
#include <vector>

#include "tutti/array.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

struct Rehearsal {
  bool solo = false;
  bool as_written = false;  // No op is fused or moved, so each step is one of the user's.
  bool times = false;
  bool hunts = false;
  bool reads_updates = false;
};

struct Rehearsed {
  std::vector<Array> outputs;
  std::vector<std::map<int, Array>> updates;  // What each would become, by the ranks that hold it.
  std::vector<Log> logs;                      // By rank.
};

}  // namespace tutti::detail
