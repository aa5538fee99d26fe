// `fork`, and the Team with its shared memory and its collectives.
#include "python/src/team.hpp"

#include <chrono>
#include <cmath>
#include <set>

#include "python/src/arrays.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

using Variables = std::vector<Shared>;
using Values = Typed<"collections.abc.Iterable[tutti.typing.ArrayLike]">;
using Value = Typed<"tutti.typing.ArrayLike">;
using Extents = Tuple<std::int64_t>;

std::set<TeamObject*>& all_teams() {
  static auto* const teams = new std::set<TeamObject*>;
  return *teams;
}

// Stopping a team finishes its trace and its profile, so it cannot be left to the system.
void close_all_teams() {
  exit_token().cancel();
  while (!all_teams().empty()) {
    const std::weak_ptr<Team> team = (*all_teams().begin())->team;
    (*all_teams().begin())->close();
    const WithoutGil released;  // A daemon thread gets two seconds to leave its call.
    for (int naps = 0; naps < 2000 && !team.expired(); ++naps) usleep(1000);
  }
}

Typed<"tutti._core.Team"> start(int workers, DeviceKind device, std::uint64_t seed,
                                std::optional<double> timeout, bool deterministic, bool allow_tf32,
                                bool compress_gradients,
                                const std::optional<std::filesystem::path>& trace, bool profile) {
  ForkOptions options{workers, device, seed, {}, deterministic, allow_tf32, compress_gradients,
                      trace,   profile};
  if (timeout) {
    const double seconds = *timeout > 0 ? std::min(*timeout, 1e9) : 0;  // NaN is refused as 0 is.
    options.timeout = std::chrono::milliseconds(std::llround(std::ceil(seconds * 1000)));
  }
  binding::start_helpers_by(
      from_python<std::vector<std::string>>(from_package("_helper", "command")()));
  Team team = [&] {
    const WithoutGil released;
    return tutti::fork(options);
  }();
  return {nb::cast(new TeamObject(std::move(team)), nb::rv_policy::take_ownership)};
}

// A list or a number takes its variable's dtype.
std::vector<Array> values_for(const Variables& variables, nb::handle given,
                              nb::handle batch = nb::none()) {
  std::vector<Array> arrays;
  for (const nb::object& value : items_of(given)) {
    std::optional<DType> dtype;
    if (arrays.size() < variables.size()) dtype = variables[arrays.size()].dtype();
    arrays.push_back(array_of(value, dtype, batch));
  }
  return arrays;
}

void set_values(Team& team, const Variables& variables, const Values& values, int rank) {
  const std::vector<Array> arrays = values_for(variables, values.object);
  const WithoutGil released;
  team.set(variables, arrays, rank);
}

void broadcast_values(Team& team, const Variables& variables, const std::optional<Values>& values) {
  const auto arrays = values ? values_for(variables, values->object) : std::vector<Array>();
  const WithoutGil released;
  values ? team.broadcast(variables, arrays) : team.broadcast(variables);
}

void scatter_values(Team& team, const Variables& variables, const Values& values,
                    const Batch& batch) {
  const std::vector<Array> arrays = values_for(variables, values.object, batch.object);
  std::optional<std::int64_t> length;
  if (!arrays.empty() && !arrays[0].shape().empty()) length = arrays[0].shape()[0];
  const Selection selection = selection_of(batch.object, length);
  const WithoutGil released;
  team.scatter(variables, arrays, selection);
}

Values only(const Value& value) { return {nb::make_tuple(value.object)}; }

std::vector<Extents> as_tuples(const std::vector<Shape>& shapes) {
  std::vector<Extents> tuples;
  tuples.reserve(shapes.size());
  for (const Shape& shape : shapes) tuples.push_back({shape});
  return tuples;
}

// Most of these have two forms: for one variable, and for a list in one round trip.
void def_variables(nb::class_<TeamObject>& type) {
  type.def("get", without_gil([](Team& team, const Shared& variable, std::optional<int> rank) {
             return rank ? team.get(variable, *rank) : team.get(variable);
           }),
           "variable"_a, "rank"_a = nb::none(),
           "Returns a copy of the whole value, or of one worker's.")
      .def("get", without_gil([](Team& team, const Variables& variables, std::optional<int> rank) {
             return rank ? team.get(variables, *rank) : team.get(variables);
           }),
           "variable"_a, "rank"_a = nb::none())
      .def("view",
           without_gil([](Team& team, const Shared& variable) { return team.view(variable); }),
           "variable"_a, "Returns the variable's own memory, to read and write between calls.")
      .def("set", adapt([](Team& team, const Shared& variable, const Value& value, int rank) {
             set_values(team, {variable}, only(value), rank);
           }),
           "variable"_a, "value"_a, "rank"_a,
           "Replaces one worker's value. To replace all, use `broadcast`.")
      .def("set", adapt(set_values), "variable"_a, "value"_a, "rank"_a)
      .def("shapes", without_gil([](Team& team, const Shared& variable) {
             return as_tuples(team.shapes(variable));
           }),
           "variable"_a, "Returns the shape of each worker's copy.")
      .def("shapes", without_gil([](Team& team, const Variables& variables) {
             std::vector<std::vector<Extents>> all;
             for (const auto& shapes : team.shapes(variables)) all.push_back(as_tuples(shapes));
             return all;
           }),
           "variable"_a);
}

void def_collectives(nb::class_<TeamObject>& type) {
  using Either = Tuple<Shared>;
  type.def("broadcast",
           adapt([](Team& team, const Shared& variable, const std::optional<Value>& value) {
             broadcast_values(team, {variable}, value ? std::optional(only(*value)) : std::nullopt);
           }),
           "variable"_a, "value"_a = nb::none(),
           "Gives every worker `value`, or else the master's copy.")
      .def("broadcast", adapt(broadcast_values), "variable"_a, "value"_a = nb::none())
      .def("scatter",
           adapt([](Team& team, const Shared& variable, const Value& value, const Batch& batch) {
             scatter_values(team, {variable}, only(value), batch);
           }),
           "variable"_a, "value"_a, "batch"_a = nb::none(),
           "Splits the value's rows, or those that `batch` picks, over the workers.")
      .def("scatter", adapt(scatter_values), "variable"_a, "value"_a, "batch"_a = nb::none())
      .def("scatter_shard", without_gil([](Team& team, const Shared& variable, const Array& shard) {
             team.scatter_shard(variable, shard);
           }),
           "variable"_a, "shard"_a,
           "Like `scatter`, but each host gives only the rows for its own workers.")
      .def("gather", without_gil([](Team& team, const Shared& variable, Join join) {
             return team.gather(variable, join);
           }),
           "variable"_a, "join"_a = "stack", "Returns all the workers' values in one array.")
      .def("gather", without_gil([](Team& team, const Variables& variables, Join join) {
             return team.gather(variables, join);
           }),
           "variable"_a, "join"_a = "stack")
      .def("all_gather", without_gil([](Team& team, const Either& variables) {
             team.all_gather(variables.items);
           }),
           "variable"_a, "Gives every worker all the values, joined along the first axis.")
      .def("all_to_all",
           without_gil([](Team& team, const Shared& variable, const std::vector<Shape>& counts) {
             team.all_to_all(variable, counts);
           }),
           "variable"_a, "counts"_a = nb::tuple(),
           "Worker i sends its next counts[i][j] rows to worker j, or shares them out evenly.")
      .def("reduce", without_gil([](Team& team, const Shared& variable, Reduce op) {
             return team.reduce(variable, op);
           }),
           "variable"_a, "op"_a = "avg",
           "Reduces the workers' values into the master's copy, and returns that.")
      .def("reduce", without_gil([](Team& team, const Variables& variables, Reduce op) {
             return team.reduce(variables, op);
           }),
           "variable"_a, "op"_a = "avg")
      .def("all_reduce", without_gil([](Team& team, const Either& variables, Reduce op) {
             team.all_reduce(variables.items, op);
           }),
           "variable"_a, "op"_a = "avg", "Reduces the workers' values into every copy.");
}

std::vector<nb::bytes> from_each_host(Team& team, const nb::bytes& own) {
  const std::string_view bytes(own.c_str(), own.size());
  const std::vector<std::string> all = [&] {
    const WithoutGil released;
    return team.from_each_host(bytes);
  }();
  std::vector<nb::bytes> objects;
  objects.reserve(all.size());
  for (const std::string& each : all) objects.emplace_back(each.data(), each.size());
  return objects;
}

void restart(TeamObject& self) {
  const TeamObject::Held open = self.open();
  self.pids.clear();  // Those of lost workers may soon be other processes'.
  run_for(self, [&] { open.team->restart(); });
  self.pids = open.team->pids();
}

void def_lifetime(nb::class_<TeamObject>& type) {
  type.def("close", &TeamObject::close, "Stops the workers. Arrays that the team gave stay valid.")
      .def("__enter__", adapt([](const nb::handle& self) {
             return Typed<"tutti._core.Team">{nb::borrow(self)};
           }))
      .def("__exit__", [](TeamObject& self, const nb::args&) { self.close(); })
      .def("restart", restart,
           "After WorkerLost: replaces the lost workers, and keeps functions, data and variables.")
      .def("__repr__",
           [](const TeamObject& self) {
             if (!self.team) return std::string("<tutti.Team, closed>");
             return text_of("<tutti.Team of ", self.team->size(), " on ",
                            nb::str(to_python(self.team->device())).c_str(), '>');
           })
      .def_prop_ro(
          "closed", [](const TeamObject& self) { return !self.team; },
          "Whether the workers have been stopped.")
      .def_prop_ro("size", adapt([](Team& team) { return team.size(); }),
                   "The workers of all hosts, the master included.")
      .def_prop_ro("host", adapt([](Team& team) { return team.host(); }),
                   "The number of this host, from 0.")
      .def_prop_ro("hosts", adapt([](Team& team) { return team.hosts(); }),
                   "1, unless a launcher started several.")
      .def_prop_ro("pids", adapt([](Team& team) { return team.pids(); }),
                   "The process ids of this host's workers, by rank.")
      .def_prop_ro("device", adapt([](Team& team) { return team.device(); }),
                   "What the workers compute on.")
      .def_prop_ro("bytes_sent", without_gil([](Team& team) { return team.bytes_sent(); }),
                   "What this process has sent to other hosts, not counting NCCL.");
}

}  // namespace

TeamObject::TeamObject(Team opened)
    : team(new Team(std::move(opened)),
           [](Team* ended) {
             const WithoutGil released;
             delete ended;
           }),
      pids(team->pids()) {
  all_teams().insert(this);
}

TeamObject::~TeamObject() { close(); }

void TeamObject::close() {
  if (all_teams().erase(this) == 0) return;
  try {
    if (!memory.empty()) from_package("_worker", "forget")(memory);
  } catch (nb::python_error& error) {  // A destructor calls this.
    error.discard_as_unraisable("closing a tutti.Team");
  }
  std::exchange(team, nullptr).reset();  // Last, since other threads run while it stops.
}

TeamObject::Held TeamObject::open() const {
  if (!team) throw Error("the team is closed; use its functions inside its `with` block");
  return {team};
}

void bind_team(nb::module_& module) {
  nb::class_<TeamObject> type(
      module, "Team", nb::is_weak_referenceable(),
      "This process, which is rank 0, and its workers. Make one by tutti.fork.\n\nAn operation on "
      "a variable also takes a list of them, and then changes all or none.");
  def_lifetime(type);
  def_function(type);
  def_run(type);
  def_variables(type);
  def_collectives(type);
  type.def("distribute", without_gil([](Team& team) { team.distribute(); }),
           "Sends all functions to the workers now, and not at their first calls.")
      .def_prop_ro("_memory", adapt([](const TeamObject& self) {
                     return Typed<"dict[str, typing.Any]">{self.memory};
                   }),
                   "What the package keeps for this team, by name.")
      .def("data", without_gil([](Team& team, const Array& value) { return team.data(value); }),
           "value"_a,
           "Returns a writable array in shared memory, which calls read in place: a copy of "
           "`value`, or zeros.")
      .def("data", without_gil([](Team& team, DType dtype, const Extents& shape) {
             return team.data(dtype, shape.items);
           }),
           "dtype"_a, "shape"_a)
      .def("from_each_host", adapt(from_each_host), "own"_a,
           "Every host gives some bytes, and gets those of all hosts.");
  module.def("fork", adapt(start), "workers"_a = 0, nb::kw_only(), "device"_a = "automatic",
             "seed"_a = 0, "timeout"_a = nb::none(), "deterministic"_a = false,
             "allow_tf32"_a = false, "compress_gradients"_a = false, "trace"_a = nb::none(),
             "profile"_a = false,
             "Starts a team, at any time. Use it in a `with` block, or close it.\n\n"
             "workers: on this host, this process included. 0 is one for each GPU, or else core.\n"
             "seed: of the random ops.\n"
             "timeout: the longest wait for a worker or a host, in seconds.\n"
             "deterministic: on GPUs, the same bits on every run.\n"
             "allow_tf32: on GPUs, faster float32 products, with errors near 1e-3.\n"
             "compress_gradients: between hosts, they travel in 16 bits.\n"
             "trace: a file for the timeline.\n"
             "profile: print where the time went when the team ends.");
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(close_all_teams));
}

}  // namespace tutti::python
