// The optimizers and schedules of nn/optimizer.hpp.
#include "python/src/bind.hpp"

namespace tutti::python {
namespace {

using namespace nn;
using Exprs = std::vector<Expr>;
using Variables = std::vector<Shared>;
using Trained = Typed<
    "collections.abc.Iterable[tutti._core.Shared] | "
    "collections.abc.Iterable[tutti.nn.ParameterGroup]">;

// What a rule gets. The step's functions refer to the optimizer's stack, so it expires.
struct StepObject {
  const OptimizerStep& get() const {
    if (const auto step = current.lock()) return **step;
    throw Error("an OptimizerStep may be used only while its rule runs");
  }
  std::weak_ptr<const OptimizerStep*> current;
};

void make_optimizer(Optimizer* self, const std::function<Expr(const StepObject&)>& rule) {
  new (self) Optimizer([rule](const OptimizerStep& step) {
    const auto current = std::make_shared<const OptimizerStep*>(&step);
    return rule({current});
  });
}

// Either the parameters of one group, with a rate, or groups that have their own.
std::vector<ParameterGroup> groups_of(const Trained& given, const std::optional<Operand>& rate) {
  if (rate) return {{from_python<Variables>(given.object), *rate}};
  std::vector<ParameterGroup> groups;
  for (const nb::object& group : items_of(given.object)) {
    if (!nb::isinstance(group, from_package("_records", "ParameterGroup")))
      refuse(group, "a `rate`, or else a ParameterGroup");
    groups.push_back({from_python<Variables>(group[0]), from_python<Operand>(group[1]),
                      from_python<std::optional<double>>(group[2])});
  }
  return groups;
}

void bind_optimizer(nb::module_& module) {
  using Next = std::function<Expr(const Expr&)>;
  nb::class_<StepObject>(module, "OptimizerStep", "What an optimizer's rule gets for a parameter.")
      .def_prop_ro(
          "parameter", [](const StepObject& self) { return self.get().parameter; },
          "Its value before the step.")
      .def_prop_ro(
          "gradient", [](const StepObject& self) { return self.get().gradient; }, "Its gradient.")
      .def("advance", adapt([](const StepObject& self, const std::string& name, const Next& next) {
             return self.get().advance(name, next);
           }),
           "name"_a, "next"_a,
           "Updates the state of this name, which starts at zero, to next(old), and returns that.")
      .def(
          "count", [](const StepObject& self) { return self.get().count(); },
          "Returns the number of this step, from 1.");
  nb::class_<Optimizer>(module, "Optimizer",
                        "An update rule and its state. `rule(step)` returns the direction d of "
                        "parameter -= rate * d.")
      .def("__init__", adapt(make_optimizer), "rule"_a)
      .def("minimize",
           adapt([](const Optimizer& self, Arg loss, const Trained& parameters,
                    const std::optional<Operand>& rate,
                    Sync sync) { return self.minimize(loss, groups_of(parameters, rate), sync); }),
           "loss"_a, "parameters"_a, "rate"_a = nb::none(), "sync"_a = "global",
           "Returns the updates of one step down the loss. Give parameters and a rate, which may "
           "be an input, or a list of ParameterGroup.")
      .def("apply",
           adapt([](const Optimizer& self, const Trained& parameters, const Exprs& gradients,
                    const std::optional<Operand>& rate, Scope scope) {
             return self.apply(groups_of(parameters, rate), gradients, scope);
           }),
           "parameters"_a, "gradients"_a, "rate"_a = nb::none(), "scope"_a = "team",
           "The same along gradients that you made, one for each parameter.")
      .def("state", adapt([](const Optimizer& self) { return self.state(); }),
           "Returns the state variables made so far. A checkpoint needs them.");
}

void bind_rules(nb::module_& module) {
  module.def("sgd", sgd, "Plain gradient descent. All the rules here are PyTorch's.");
  module.def("momentum", momentum, "decay"_a = 0.9, "Gradient descent with momentum.");
  module.def("nesterov", nesterov, "decay"_a = 0.9, "Gradient descent with Nesterov's momentum.");
  module.def("adagrad", adagrad, "epsilon"_a = 1e-10, "Adagrad.");
  module.def("rmsprop", rmsprop, "decay"_a = 0.99, "epsilon"_a = 1e-8, "RMSprop.");
  module.def("adadelta", adadelta, "decay"_a = 0.9, "epsilon"_a = 1e-6, "Adadelta.");
  module.def("adam", adam, "decay"_a = 0.9, "square_decay"_a = 0.999, "epsilon"_a = 1e-8, "Adam.");
  module.def("adamax", adamax, "decay"_a = 0.9, "max_decay"_a = 0.999, "epsilon"_a = 1e-8,
             "Adamax.");
  module.def(
      "adamw",
      [](double weight_decay, double decay, double square_decay, double epsilon) {
        return adamw({weight_decay, decay, square_decay, epsilon});
      },
      nb::kw_only(), "weight_decay"_a = 0.01, "decay"_a = 0.9, "square_decay"_a = 0.999,
      "epsilon"_a = 1e-8, "Adam, which also takes rate * weight_decay of each weight off.");
}

void bind_gradients(nb::module_& module) {
  module.def("gradients", adapt(gradients), "loss"_a, "parameters"_a, "sync"_a = "global",
             "Returns the gradients that `minimize` would use, to change them before `apply`.");
  module.def("global_norm", adapt([](const Exprs& gradients) { return global_norm(gradients); }),
             "gradients"_a, "Returns their joint 2-norm, as float64.");
  module.def("clip_by_global_norm", adapt([](const Exprs& gradients, double limit) {
               return clip_by_global_norm(gradients, limit);
             }),
             "gradients"_a, "limit"_a,
             "Scales all by one factor, so that their joint 2-norm is at most `limit`.");
  module.def("add_weight_decay",
             adapt([](const Exprs& gradients, const Variables& parameters, double decay) {
               return add_weight_decay(gradients, parameters, decay);
             }),
             "gradients"_a, "parameters"_a, "decay"_a,
             "Adds `decay` times each parameter to its gradient.");
}

Typed<"collections.abc.Callable[[int], float]"> callable(Schedule schedule) {
  return {nb::cpp_function(
      [schedule = std::move(schedule)](std::int64_t step) { return schedule(step); })};
}

void bind_schedules(nb::module_& module) {
  module.def("step_decay", adapt([](double rate, double gamma, std::int64_t every) {
               return callable(step_decay(rate, gamma, every));
             }),
             "rate"_a, "gamma"_a, "every"_a,
             "A function from the step to its rate, which `gamma` multiplies each `every` steps.");
  module.def("cosine_decay", adapt([](double rate, std::int64_t steps) {
               return callable(cosine_decay(rate, steps));
             }),
             "rate"_a, "steps"_a, "The same for a rate that falls along half a cosine to 0.");
  module.def(
      "warmed_up", adapt([](const Schedule& schedule, std::int64_t steps) {
        return callable(warmed_up(schedule, steps));
      }),
      "schedule"_a, "steps"_a,
      "Rises in a line to the schedule's first rate, over `steps`. Then the schedule starts.");
}

}  // namespace

void bind_optimizers(nb::module_& nn) {
  for (const auto bind : {bind_optimizer, bind_rules, bind_gradients, bind_schedules}) bind(nn);
}

}  // namespace tutti::python
