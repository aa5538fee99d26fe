// Python on the workers. The module registers one kernel and one task, in the master and in the
// helper that the workers descend from. Both hand a pickle to _worker.py, which runs what is in it.
#include "python/src/arrays.hpp"
#include "python/src/team.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

using Exprs = std::vector<Expr>;

nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

std::string string_of(nb::handle object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

// _worker.py raises Error with a whole traceback. It must become a C++ one while we have the GIL.
template <class Body>
auto as_user_code(const Body& body) {
  const nb::gil_scoped_acquire gil;
  if (!gil) throw Error("Python is exiting");
  try {
    return body();
  } catch (const nb::python_error& error) {
    throw Error(nb::str(error.value()).c_str());
  }
}

// A kernel's payload is a header, which _worker.py explains, and then the pickle.
constexpr std::size_t header_bytes = 16;

void run_kernel(KernelCall& call) {
  as_user_code([&] {
    static const nb::handle run = from_package("_worker", "run_kernel").release();
    const auto pickle =
        nb::cpp_function([&] { return bytes_of(call.payload().substr(header_bytes)); });
    // The kernel may keep its inputs, so it gets copies. It never sees the outputs.
    const auto input = nb::cpp_function([&](int i) { return to_python(call.input(i).copy()); });
    const auto output = nb::cpp_function([&](int i) { return to_python(call.output(i)); });
    run(memory_of_running_team(), bytes_of(call.payload().substr(0, header_bytes)), pickle, input,
        output, call.rank(), call.first_row());
  });
}

std::string run_task(Worker& worker, std::string_view pickle) {
  return as_user_code([&] {
    // _worker.py drops these two when the task returns.
    const auto get =
        nb::cpp_function([&](const std::string& name) { return to_python(worker.get(name)); });
    const auto set = nb::cpp_function([&](const std::string& name, nb::handle value) {
      const std::optional<Array> array = array_in_place(value);
      worker.set(name, array ? *array : array_of(value, worker.get(name).dtype()));
    });
    return string_of(from_package("_worker", "run_task")(
        memory_of_running_team(), bytes_of(pickle), get, set, worker.rank(), worker.team_size()));
  });
}

const Kernel& python_kernel() {
  static const Kernel registered = kernel("python", run_kernel);
  return registered;
}

const Task& python_task() {
  static const Task registered = task("python", run_task);
  return registered;
}

using Callable = Typed<"collections.abc.Callable[..., typing.Any]">;
using Gradient =
    std::function<std::vector<std::optional<Expr>>(const Exprs&, const Exprs&, const Exprs&)>;

struct KernelObject {
  std::string name;
  std::uint64_t number;  // Workers keep one copy of the function under it, for all its uses.
  std::string pickle;
  KernelGradient gradient;

  Exprs apply(const Exprs& inputs, const std::vector<Type>& results) const {
    const nb::object header = from_package("_worker", "KERNEL_HEADER")
                                  .attr("pack")(number, inputs.size(), results.size());
    return binding::with_payload(python_kernel(), name, string_of(header) + pickle, gradient)
        .apply(inputs, results);
  }
};

KernelObject make_kernel(const std::string& name, const Callable& body,
                         const std::optional<Gradient>& gradient) {
  static std::uint64_t made = 0;
  KernelObject kernel{
      name, ++made, string_of(from_package("_pickles", "dump_call")(body.object)), {}};
  if (!gradient) return kernel;
  kernel.gradient = [rule = *gradient](const Exprs& in, const Exprs& out, const Exprs& seeds) {
    Exprs gradients;
    for (const auto& each : rule(in, out, seeds)) gradients.push_back(each.value_or(Expr()));
    return gradients;
  };
  return kernel;
}

void run_helper(const std::vector<std::string>& arguments, const nb::handle& fork,
                const nb::handle& finish) {
  const WithoutGil released;
  const auto fork_in_python = [&] {
    const nb::gil_scoped_acquire gil;
    const int pid = nb::cast<int>(fork());
    if (pid < 0) errno = -pid;
    return pid;
  };
  binding::run_helper(arguments, {fork_in_python, [&] { as_user_code([&] { finish(); }); }});
}

Typed<"list[typing.Any]"> run(const TeamObject& self, const Callable& function,
                              const nb::args& arguments, const nb::kwargs& keywords) {
  const TeamObject::Held open = self.open();
  const std::string pickle =
      string_of(from_package("_pickles", "dump_call")(function.object, arguments, keywords));
  std::vector<std::string> replies;
  run_interruptibly(self, std::nullopt, [&](const CancelToken& /*token*/) {
    replies = open.team->run(python_task(), pickle);
  });
  const nb::object loads = from_package("_pickles", "load_result");
  nb::list results;
  for (const std::string& reply : replies) results.append(loads(bytes_of(reply)));
  return {results};
}

}  // namespace

void bind_user_code(nb::module_& module) {
  python_kernel();
  python_task();
  using Shaped = std::pair<DType, Tuple<Dim>>;
  nb::class_<KernelObject>(module, "Kernel", "An op whose body is Python. See tutti.kernel.")
      .def("__call__",
           adapt([](const KernelObject& self, const Exprs& inputs, DType dtype,
                    const Tuple<Dim>& shape) {
             return self.apply(inputs, {{dtype, shape.items}})[0];
           }),
           "inputs"_a, "dtype"_a, "shape"_a, "Applies the kernel, for one result of this type.")
      .def("apply",
           adapt([](const KernelObject& self, const Exprs& inputs,
                    const std::vector<Shaped>& results) {
             std::vector<Type> types;
             types.reserve(results.size());
             for (const auto& [dtype, shape] : results) types.push_back({dtype, shape.items});
             return self.apply(inputs, types);
           }),
           "inputs"_a, "results"_a, "Applies the kernel, for one result for each (dtype, shape).");
  module.def(
      "kernel", adapt(make_kernel), "name"_a, "body"_a, "gradient"_a = nb::none(),
      "Makes an op of a function from NumPy arrays to one or several of them.\n\n"
      "Each worker calls its own copy of `body`, pickled now, on its micro-batch.\n"
      "`gradient(inputs, outputs, output_gradients)` builds an Expr, or None, for each input.");
  module.def("_run_helper", adapt(run_helper), "arguments"_a, "fork"_a, "finish"_a,
             "The main function of a helper. `fork` returns minus the errno if it fails.");
}

void def_run(nb::class_<TeamObject>& team) {
  team.def("run", adapt(run), "function"_a, "args"_a, "kwargs"_a,
           "Calls a copy of `function(worker, *args, **kwargs)` on every worker, and returns the "
           "results by rank.");
}

}  // namespace tutti::python
