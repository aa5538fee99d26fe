// Runs the passes of passes.hpp, in order. Two environment variables help to debug them:
//   TUTTI_DUMP_GRAPHS=1    prints the graph after each pass that changes it, and then the schedule;
//   TUTTI_VERIFY_GRAPHS=1  checks the graph after each pass. The tests always do.
#pragma once

#include "compile/passes/passes.hpp"

namespace tutti::detail {

// The list of passes runs in four parts, since Definition reads the graph between them. The first
// two run once for each function, and the others once for each way in which it is called.
enum class Phase : std::uint8_t {
  prepare,   // Completes the graph that the user wrote for one device.
  lower,     // Makes it the graph that each rank runs on its own rows.
  legalize,  // Spells out the collectives. What a call must satisfy is read off the result.
  optimize,  // Simplifies and fuses it into ops that devices can do, and fits it to the team.
};

struct PassOptions {
  std::span<const Given> givens{};
  bool optimize = true;  // If not, each op that the user wrote stays a step of its own.
  bool for_gpus = false;
  bool optimizes_for_gpus = false;
  bool fuses_for_gpus = false;
  bool autocast = false;  // The function has Precision::bf16.
  bool has_experts = false;
  bool sparse_lookups = false;
  bool merges_exchanges = false;
  bool has_peers = false;
  bool recomputes = false;
  bool keeps_variables = true;  // No update is made in place.
  bool shards_updates = false;
  bool model_parallel = false;  // The ranks are to do different work.
  int stages = 1;
};

Graph run_passes(Graph graph, Phase phase, const PassOptions& options);

// Prints `text()` under a heading, if TUTTI_DUMP_GRAPHS asks for it.
void dump(std::string_view heading, const std::function<std::string()>& text);

}  // namespace tutti::detail
