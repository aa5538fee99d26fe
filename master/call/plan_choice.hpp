// Chooses between the replicated plan and the shared one (compile/partition/shared_plan.hpp), for a
// call that may take either. It goes by the shapes and the team alone, and never by timing, so the
// same team gives the same bits. All hosts choose by the first host's figures, and so alike.
#pragma once

#include <map>

#include "master/call/binding.hpp"

namespace tutti::detail {

class PlanChooser {
 public:
  // `binding` has been divided among the hosts. Throws Error if the ops cannot take its extents.
  Sharing choose(const Compiled& compiled, const Binding& binding, const Cluster& cluster);

 private:
  // By the first host's extents: the ranks that share the call there, or 0 for the replicated plan.
  std::map<Extents, int> chosen_;
  Extents key_;  // It is kept so that a look-up allocates nothing.
};

}  // namespace tutti::detail
