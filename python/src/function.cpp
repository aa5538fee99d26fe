// Team.function, and the calls of what it returns.
#include <future>

#include "python/src/arrays.hpp"
#include "python/src/team.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

struct FunctionObject {
  struct Input {
    DType dtype;
    bool is_picked_from;  // Whether `batch` chooses of its rows.
  };

  nb::object team;  // A function keeps its team alive.
  Function function;
  std::vector<Input> inputs{};
  // The results take the form in which the outputs were given: one, a dict, or else a tuple.
  bool has_one_output = false;
  nb::object keys = nb::none();
};

bool is_one_output(nb::handle given) {
  return nb::isinstance<Expr>(given) || (nb::isinstance<nb::tuple>(given) && nb::len(given) == 2 &&
                                         nb::isinstance<nb::str>(given[1]));
}

Output output_of(nb::handle given) {
  if (!is_one_output(given) || nb::isinstance<Expr>(given)) return from_python<Expr>(given);
  return {from_python<Expr>(given[0]), from_python<Reduce>(given[1])};
}

FunctionObject make_function(
    const nb::handle& self, const std::vector<Expr>& inputs,
    const Typed<"tutti.typing.Outputs">& outputs, const std::vector<Update>& updates,
    const std::string& name,
    const Typed<"collections.abc.Mapping[tutti._core.Expr, tutti._core.Expr]">& givens,
    const std::optional<Expr>& update_if, bool default_updates, const std::vector<Expr>& minibatch,
    Precision precision) {
  FunctionObject made{nb::borrow(self), {}};
  FunctionSpec spec{
      name,      inputs,   {}, updates, {}, update_if.value_or(Expr()), default_updates,
      minibatch, precision};
  nb::object listed = outputs.object;
  made.has_one_output = is_one_output(listed);
  if (made.has_one_output) listed = nb::make_tuple(listed);
  if (nb::hasattr(listed, "items")) {
    made.keys = nb::list(listed.attr("keys")());
    listed = listed.attr("values")();
  }
  for (const nb::object& output : items_of(listed)) spec.outputs.push_back(output_of(output));
  if (!givens.object.is_none()) {
    for (const auto& [placeholder, replacement] : entries_of<Expr, Expr>(givens.object))
      spec.givens.push_back({placeholder, replacement});
  }
  for (const Expr& input : inputs) {
    const bool is_sliced = !input.dims().empty() && input.dims()[0] == rows;
    const bool is_batch =
        std::ranges::count(minibatch, binding::identity(input), binding::identity) != 0;
    made.inputs.push_back({input.dtype(), is_sliced && !is_batch});
  }
  const TeamObject::Held team = from_python<Team>(self);
  {
    const WithoutGil released;
    made.function = team.team->function(std::move(spec));
  }
  return made;
}

// Also finds how many rows `batch` picks from, if an argument tells.
Arguments arguments_of(const FunctionObject& self, const nb::args& given, nb::handle batch,
                       std::optional<std::int64_t>& length) {
  std::vector<Argument> arguments;
  arguments.reserve(given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const nb::handle value = given[i];
    if (auto number = with_number(value, [](auto each) { return Argument(each); })) {
      arguments.push_back(*std::move(number));
    } else if (i >= self.inputs.size()) {
      arguments.emplace_back(Array());  // The call says how many there should be.
    } else {
      const auto [dtype, is_picked_from] = self.inputs[i];
      Array array = array_of(value, dtype, is_picked_from ? batch : nb::handle(Py_None));
      if (is_picked_from && !array.shape().empty()) length = array.shape()[0];
      arguments.emplace_back(std::move(array));
    }
  }
  return Arguments(std::move(arguments));
}

// One selection for all workers, or a list of them.
std::vector<Selection> local_selections(nb::handle given) {
  if (given.is_none()) return {};
  std::vector<nb::object> each{nb::borrow(given)};
  if (nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given)) {
    if (nb::len(given) > 0 && !nb::isinstance<nb::int_>(given[0]) && !is_numpy_scalar(given[0]))
      each = items_of(given);
  }
  std::vector<Selection> selections;
  selections.reserve(each.size());
  for (const nb::object& item : each) selections.push_back(selection_of(item, std::nullopt));
  return selections;
}

std::vector<int> positions_of(const FunctionObject& self, nb::handle chosen) {
  if (chosen.is_none()) return {};
  std::vector<int> positions;
  for (const nb::object& key : items_of(chosen)) {
    if (!self.keys.is_none() && PySequence_Contains(self.keys.ptr(), key.ptr()) != 1)
      refuse(key, text_of("one of the outputs ", nb::repr(self.keys).c_str()));
    positions.push_back(from_python<int>(self.keys.is_none() ? key : self.keys.attr("index")(key)));
  }
  if (positions.empty()) refuse(chosen, "at least one output, or None for all");
  return positions;
}

nb::object results_of(const FunctionObject& self, const std::vector<Array>& arrays,
                      const std::vector<int>& positions) {
  if (self.has_one_output && arrays.size() == 1) return to_python(arrays[0]);
  if (self.keys.is_none()) return nb::tuple(to_python(arrays));
  nb::dict results;
  for (std::size_t i = 0; i < arrays.size(); ++i)
    results[self.keys[positions.empty() ? i : positions[i]]] = to_python(arrays[i]);
  return results;
}

// Only arrays can be copied ahead, so anything else is left out.
std::vector<Array> next_inputs_of(const FunctionObject& self, nb::handle given) {
  std::vector<Array> arrays;
  for (const nb::object& item : given.is_none() ? std::vector<nb::object>() : items_of(given)) {
    if (arrays.size() == self.inputs.size()) break;
    const bool is_array = nb::hasattr(item, "__array_interface__");
    arrays.push_back(is_array ? array_of(item, self.inputs[arrays.size()].dtype, nb::none())
                              : Array());
  }
  return arrays;
}

template <bool solo>
Any call(const FunctionObject& self, const nb::args& given, const Batch& batch,
         const Typed<"tutti.typing.Selection | collections.abc.Sequence[tutti.typing.Selection]">&
             local_batch,
         int slices, const Typed<"collections.abc.Iterable[typing.Any]">& outputs,
         const std::optional<CancelToken>& cancel, bool own_rows, const Batch& next_batch,
         const Typed<"collections.abc.Iterable[typing.Any]">& next_inputs,
         const Typed<"collections.abc.Callable[[], object]">& meanwhile) {
  const auto& team = nb::cast<const TeamObject&>(self.team);
  const TeamObject::Held open = team.open();
  std::optional<std::int64_t> length;
  const Arguments arguments = arguments_of(self, given, batch.object, length);
  CallOptions options{selection_of(batch.object, length),
                      local_selections(local_batch.object),
                      slices,
                      positions_of(self, outputs.object),
                      {},
                      own_rows};
  if (!next_batch.object.is_none() || !next_inputs.object.is_none()) {
    options.next = {
        selection_of(next_batch.object, next_inputs.object.is_none() ? length : std::nullopt),
        next_inputs_of(self, next_inputs.object)};
  }
  std::vector<Array> results;
  run_interruptibly(team, cancel, [&](const CancelToken& token) {
    options.cancel = token;
    std::future<void> beside;
    if (!meanwhile.object.is_none()) {
      beside = std::async(std::launch::async, [&] {
        const nb::gil_scoped_acquire held;
        meanwhile.object();
      });
      options.before_updates = [&] { beside.get(); };
    }
    results = solo ? self.function.solo(arguments, options) : self.function(arguments, options);
  });
  return {results_of(self, results, options.outputs)};
}

template <bool solo>
void def_call(nb::class_<FunctionObject>& type, const char* name, const char* doc) {
  type.def(name, adapt(call<solo>), "inputs"_a, "batch"_a = nb::none(),
           "local_batch"_a = nb::none(), "slices"_a = 1, "outputs"_a = nb::none(),
           "cancel"_a = nb::none(), "own_rows"_a = false, "next_batch"_a = nb::none(),
           "next_inputs"_a = nb::none(), "_meanwhile"_a = nb::none(), doc);
}

}  // namespace

void bind_functions(nb::module_& module) {
  nb::class_<CancelToken>(module, "CancelToken", "Ends calls early, from any thread.")
      .def(nb::init<>())
      .def("cancel", &CancelToken::cancel,
           "Makes the calls that have this token, now or later, raise Cancelled.")
      .def_prop_ro("cancelled", &CancelToken::cancelled, "Whether it is cancelled.")
      .def("reset", &CancelToken::reset, "Lets later calls run again.");

  nb::class_<FunctionObject> type(module, "Function",
                                  "A function that Team.function has compiled.");
  def_call<false>(
      type, "__call__",
      "Runs the function on the team. If it raises, no variable has changed.\n\n"
      "batch: a slice or indices, which pick rows of the sliced inputs and variables.\n"
      "local_batch: picks from each worker's own rows of sliced variables.\n"
      "slices: each worker runs its rows in this many micro-batches.\n"
      "outputs: the positions or keys of the only outputs to compute.\n"
      "own_rows: each host gives only its own rows.\n"
      "next_batch, next_inputs: those of the next call, which GPUs copy during this one.\n"
      "    Their rows must not change until then.");
  def_call<true>(type, "solo", "Runs it as one device would: the master alone, on all the rows.");
  type.def_prop_rw(
      "finished_calls",
      without_gil([](const FunctionObject& self) { return self.function.finished_calls(); }),
      without_gil([](const FunctionObject& self, std::uint64_t count) {
        self.function.set_finished_calls(count);
      }),
      "The calls that have succeeded. Random ops are keyed by it, so a checkpoint should keep it.");
}

void def_function(nb::class_<TeamObject>& team) {
  team.def("function", adapt(make_function), "inputs"_a = nb::tuple(), "outputs"_a = nb::tuple(),
           "updates"_a = nb::tuple(), nb::kw_only(), "name"_a = "", "givens"_a = nb::none(),
           "update_if"_a = nb::none(), "default_updates"_a = true, "minibatch"_a = nb::tuple(),
           "precision"_a = "f32",
           "Checks and compiles a function.\n\n"
           "outputs: an Expr, a list or a dict, whose form the results take. A pair such as\n"
           "    (x, 'max') names the reduction of the micro-batches' own values.\n"
           "updates: a dict from variables to their next values, or a list of Update.\n"
           "givens: a dict from placeholders to what replaces them.\n"
           "update_if: a bool scalar. If it is false, no variable changes.\n"
           "default_updates: whether training also updates batch norm's statistics.\n"
           "minibatch: the inputs that are the batch already, so that `batch` skips them.\n"
           "precision: 'bf16' has matmuls, convolutions and attention take bfloat16 operands.");
}

}  // namespace tutti::python
