// The Python Team, which can be closed while objects still refer to it, and the scope in which its
// ranks may run Python.
#pragma once

#include "python/src/bind.hpp"

namespace tutti::python {

// The GIL guards all of it.
struct TeamObject {
  explicit TeamObject(Team opened);
  TeamObject(const TeamObject&) = delete;
  ~TeamObject();
  void close();

  // Each operation holds a copy, so another thread's `close` takes effect when that has ended.
  struct Held {
    operator Team&() const { return *team; }
    std::shared_ptr<Team> team;
  };
  Held open() const;  // Throws Error if it is closed.

  std::shared_ptr<Team> team;
  std::vector<int> pids;  // Of this host's ranks.
  nb::dict memory;        // What the package's Python keeps for this team. See _worker.py.
};

template <>
struct Convert<Team> {
  static constexpr auto in = const_name("tutti._core.Team");
  static TeamObject::Held from(nb::handle given) {
    if (!nb::isinstance<TeamObject>(given)) refuse(given, "a Team");
    return nb::cast<const TeamObject&>(given).open();
  }
};

// Runs `work` without the GIL, as the team that this thread's kernels and tasks belong to.
void run_for(const TeamObject& team, const std::function<void()>& work);
nb::handle memory_of_running_team();  // It is None in a worker.

// The same, and Ctrl-C meanwhile cancels the token, interrupts the workers' Python, and is then
// raised as KeyboardInterrupt. `work` gets the user's token, or else one of our own.
void run_interruptibly(const TeamObject& team, const std::optional<CancelToken>& token,
                       const std::function<void(const CancelToken&)>& work);

// What `Team.function` and `Team.run` do.
void def_function(nb::class_<TeamObject>& team);
void def_run(nb::class_<TeamObject>& team);

}  // namespace tutti::python
