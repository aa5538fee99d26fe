// The rest of a training loop: its batches, its progress and its checkpoints.
#include "python/src/arrays.hpp"
#include "python/src/team.hpp"

namespace tutti::python {

template <>
struct Convert<nn::Checkpoint> {
  static constexpr auto in = const_name("tutti.nn.Checkpoint");
  static constexpr auto out = in;
  static nn::Checkpoint from(nb::handle given) {
    if (!nb::isinstance(given, from_package("_records", "Checkpoint")))
      refuse(given, "a Checkpoint");
    nn::Checkpoint made;
    made.variables = from_python<decltype(made.variables)>(given.attr("variables"));
    made.notes = from_python<decltype(made.notes)>(given.attr("notes"));
    made.repeats = from_python<decltype(made.repeats)>(given.attr("repeats"));
    return made;
  }
  static nb::object to(const nn::Checkpoint& value) {
    return record("Checkpoint", value.variables, value.notes, value.repeats);
  }
};

namespace {

using namespace nn;

struct BatchesObject {
  Batches batches;
  bool shuffles;
};

void make_batches(BatchesObject* self,
                  const Typed<"collections.abc.Sequence[tutti.typing.ArrayLike]">& data,
                  std::int64_t size, bool shuffle, std::uint64_t seed, bool drop_last) {
  if (!nb::isinstance<nb::list>(data.object) && !nb::isinstance<nb::tuple>(data.object))
    refuse(data.object, "a list of arrays");
  std::vector<Array> arrays;
  for (const nb::handle array : data.object)  // Only their lengths matter, so no row is copied.
    arrays.push_back(array_of(array, std::nullopt, nb::slice(0)));
  new (self) BatchesObject{Batches(arrays, {size, shuffle, seed, drop_last}), shuffle};
}

Typed<"tutti.typing.Selection"> rows_at(BatchesObject& self, std::int64_t step) {
  self.batches.at(step);  // That reads ahead.
  const std::vector<std::int64_t> rows = self.batches.indices_at(step);
  if (!self.shuffles) return {nb::slice(rows.front(), rows.back() + 1)};
  return {to_python(array({-1}, rows))};
}

struct ProgressObject {
  // Python's buffer is emptied first, so that the lines of both come in order.
  Progress& get() const {
    static const nb::handle flush_output = from_package("_worker", "flush_output").release();
    if (!progress) throw Error("this Progress is closed; use it inside its `with` block");
    flush_output();
    return *progress;
  }
  std::unique_ptr<Progress> progress;
};

void bind_loop(nb::module_& module) {
  nb::class_<BatchesObject>(
      module, "Batches", "Cuts a list of arrays into batches, so that an epoch has each row once.")
      .def("__init__", adapt(make_batches), "data"_a, "size"_a = 128, nb::kw_only(),
           "shuffle"_a = true, "seed"_a = 0, "drop_last"_a = false)
      .def_prop_ro(
          "per_epoch", [](const BatchesObject& self) { return self.batches.per_epoch(); },
          "The steps in an epoch.")
      .def(
          "rows_before",
          [](const BatchesObject& self, std::int64_t step) {
            return self.batches.rows_before(step);
          },
          "step"_a, "Returns the total of rows over all earlier steps.")
      .def("at", adapt(rows_at), "step"_a,
           "Returns the rows of a step, counted through all epochs, for a call's `batch`.");
  nb::class_<ProgressObject>(module, "Progress",
                             "Prints each epoch's mean loss and speed, and a bar in between.")
      .def("__init__",
           adapt([](ProgressObject* self, const BatchesObject& batches, std::int64_t steps,
                    std::int64_t first_step, bool show, std::optional<int> steps_per_line) {
             const ProgressOptions options{first_step, show ? stdout : nullptr, steps_per_line};
             new (self) ProgressObject{std::make_unique<Progress>(batches.batches, steps, options)};
           }),
           "batches"_a, "steps"_a, nb::kw_only(), "first_step"_a = 0, "show"_a = true,
           "steps_per_line"_a = nb::none(), nb::keep_alive<1, 2>())
      .def("step_done",
           adapt([](const ProgressObject& self, double loss) { self.get().step_done(loss); }),
           "loss"_a, "Counts one step.")
      .def(
          "erase", [](const ProgressObject& self) { self.get().erase(); },
          "Makes room for a line of your own.")
      .def("show_curve", adapt([](const ProgressObject& self, const std::vector<double>& losses) {
             self.get().show_curve(losses);
           }),
           "losses"_a, "Draws the losses, if the output is a terminal.")
      .def("__enter__", adapt([](const nb::handle& self) {
             return Typed<"tutti._core._nn.Progress">{nb::borrow(self)};
           }))
      .def("__exit__", [](ProgressObject& self, const nb::args&) { self.progress.reset(); });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_loop(module);
  module.def("capture", without_gil(capture), "team"_a, "variables"_a,
             "Reads the variables into a Checkpoint.");
  module.def("restore", without_gil(restore), "team"_a, "variables"_a, "checkpoint"_a,
             "Sets the variables on every worker, or raises Error and changes nothing.");
  module.def("save_checkpoint", without_gil(save_checkpoint), "path"_a, "checkpoint"_a,
             "Saves atomically: a full disk or a kill leaves the earlier file whole.");
  module.def("load_checkpoint", without_gil(load_checkpoint), "path"_a,
             "Reads a checkpoint that any release has saved, from any language.");
}

}  // namespace tutti::python
