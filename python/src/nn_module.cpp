// nn.Module, its initializers and WeightAverage.
#include "python/src/team.hpp"

namespace tutti::python {
namespace {

using namespace nn;
using Extents = Tuple<std::int64_t>;
using Weights = std::map<std::string, Array>;
using Names = Tuple<std::string>;

// One of the library's own, whose values are drawn on the workers when they are first needed.
struct InitializerObject {
  Initializer make;
};
using InitializerLike = Typed<"tutti.typing.Initializer">;

Initializer initializer_of(const InitializerLike& given) {
  if (nb::isinstance<InitializerObject>(given.object))
    return nb::cast<const InitializerObject&>(given.object).make;
  using Maker = std::function<Array(const Extents&, std::uint64_t)>;
  return [make = from_python<Maker>(given.object)](const Shape& shape, std::uint64_t seed) {
    return make({shape}, seed);
  };
}

void bind_initializers(nb::module_& nn) {
  nb::class_<InitializerObject>(nn, "Initializer", "Makes a first value from a shape and a seed.")
      .def("__call__",
           adapt([](const InitializerObject& self, const Extents& shape, std::uint64_t seed) {
             return self.make(shape.items, seed);
           }),
           "shape"_a, "seed"_a);
  nn.def(
      "uniform_init", [](double bound) { return InitializerObject{uniform_init(bound)}; },
      "bound"_a, "Draws between -bound and bound.");
  nn.def(
      "normal_init", [](double deviation) { return InitializerObject{normal_init(deviation)}; },
      "deviation"_a, "Draws with a mean of 0.");
  nn.def(
      "constant_init", [](double value) { return InitializerObject{constant_init(value)}; },
      "value"_a, "Gives every element this value.");
}

Module branch_of(const Module& self, const Typed<"str | int">& name) {
  if (std::int64_t number = 0; nb::try_cast(name.object, number))
    return self[std::to_string(number)];
  return self[from_python<std::string>(name.object)];
}

Typed<"tutti.nn.LoadReport"> load(const Module& self, Team& team, const Weights& weights,
                                  const Typed<"collections.abc.Mapping[str, str]">& rename,
                                  const Names& skip, const Names& transpose, bool strict) {
  LoadOptions options{{}, skip.items, transpose.items, strict};
  if (!rename.object.is_none())
    options.rename = entries_of<std::string, std::string>(rename.object);
  const LoadReport report = [&] {
    const WithoutGil released;
    return self.load(team, weights, options);
  }();
  return {record("LoadReport", report.kept, report.unused)};
}

void def_variables(nb::class_<Module>& type) {
  using Wanted = std::function<bool(const Shared&)>;
  using Next = std::function<Expr(const Expr&)>;
  type.def("parameter",
           adapt([](const Module& self, const std::string& name, const Extents& shape,
                    const InitializerLike& initial) {
             return self.parameter(name, shape.items, initializer_of(initial));
           }),
           "name"_a, "shape"_a, "initial"_a,
           "Returns the variable '<branch>.<name>', and makes it on first use.")
      .def("statistic",
           adapt([](const Module& self, const std::string& name, const Extents& shape,
                    const InitializerLike& initial) {
             return self.statistic(name, shape.items, initializer_of(initial));
           }),
           "name"_a, "shape"_a, "initial"_a,
           "The same for a variable that a layer updates by itself, such as a running mean.")
      .def("parameters", adapt([](const Module& self, const std::optional<Wanted>& wanted) {
             return wanted ? self.parameters(*wanted) : self.parameters();
           }),
           "wanted"_a = nb::none(), "Returns this branch's parameters that are not frozen.")
      .def("statistics", adapt([](const Module& self) { return self.statistics(); }),
           "Returns this branch's statistics.")
      .def("variables", adapt([](const Module& self) { return self.variables(); }),
           "Returns this branch's parameters and statistics.")
      .def("freeze", &Module::freeze, "frozen"_a = true,
           "Leaves this branch out of `parameters`, or takes it in again.")
      .def(
          "track", adapt([](const Module& self, const Shared& statistic, Arg next) {
            self.track(statistic, next);
          }),
          "statistic"_a, "next"_a,
          "Gives a statistic the next value that `updates` returns. Or returns `output`, marked so "
          "that training through it turns the statistic into next(its value).")
      .def("track",
           adapt([](const Module& self, const Shared& statistic, Arg output, const Next& next) {
             return self.track(statistic, output, next);
           }),
           "statistic"_a, "output"_a, "next"_a)
      .def("updates", adapt([](const Module& self, Sync sync) { return self.updates(sync); }),
           "sync"_a = "global", "Returns the updates of this branch's statistics.");
}

}  // namespace

void bind_modules(nb::module_& nn) {
  bind_initializers(nn);
  nb::class_<Module> type(nn, "Module",
                          "A tree of named variables. It has no `forward`: a model is a function "
                          "that passes branches, such as net['fc1'], to the layers.");
  type.attr("__iter__") = nb::none();  // Or Python would ask for branches 0, 1, 2 without end.
  def_variables(type);
  type.def("__init__", adapt([](Module* self, std::uint64_t seed) { new (self) Module(seed); }),
           "seed"_a = 0)
      .def("__getitem__", adapt(branch_of), "name"_a, "Returns a branch.")
      .def_prop_ro("name", &Module::name, "That of the branch, such as 'blocks.0'.")
      .def("evaluation", &Module::evaluation,
           "Returns a view under which dropout is off, and batch norm uses its running statistics.")
      .def_prop_ro("training", &Module::training, "False for that view and its branches.")
      .def("weights",
           without_gil([](const Module& self, Team& team) { return self.weights(team); }), "team"_a,
           "Returns the variables' values, by their names within this branch.")
      .def("set_weights",
           without_gil([](const Module& self, Team& team, const Weights& weights,
                          WeightLayout layout) { self.set_weights(team, weights, layout); }),
           "team"_a, "weights"_a, "layout"_a = "by_shapes",
           "Sets all of them. A missing, extra or misshapen array is an Error.")
      .def("load", adapt(load), "team"_a, "weights"_a, nb::kw_only(), "rename"_a = nb::none(),
           "skip"_a = nb::tuple(), "transpose"_a = nb::tuple(), "strict"_a = true,
           "Sets those that `weights` has, after renaming, skipping and transposing by patterns.");

  nb::class_<WeightAverage>(nn, "WeightAverage", "A running average of a module's parameters.")
      .def("__init__",
           adapt([](WeightAverage* self, const Module& net, std::optional<double> decay) {
             new (self) WeightAverage(net, decay);
           }),
           "net"_a, "decay"_a = nb::none())
      .def("after", adapt([](const WeightAverage& self, const std::vector<Update>& step) {
             return self.after(step);
           }),
           "step"_a, "Returns `step`, and the updates that take its weights into the average.")
      .def_prop_ro("module", adapt([](const WeightAverage& self) { return self.module(); }),
                   "The averaged model, in evaluation.")
      .def("state", adapt([](const WeightAverage& self) { return self.state(); }),
           "Returns the variables that a checkpoint needs.");
}

}  // namespace tutti::python
