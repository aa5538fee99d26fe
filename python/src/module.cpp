// The extension module tutti._core, which the package re-exports. It uses only the public C++ API.
#include "python/src/bind.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

template <class... Details>
void raise(const char* kind, const Error& error, Details... details) {
  const std::string text = error.what();  // It may quote a file name that is not UTF-8.
  const auto message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  const nb::object made =
      from_package("_errors", "from_cpp")(exit_token().cancelled(), kind, message, details...);
  PyErr_SetObject(made.type().ptr(), made.ptr());
}

void translate_error(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const WorkerError& error) {
    raise("WorkerError", error, error.rank());
  } catch (const WorkerLost& error) {
    raise("WorkerLost", error, error.rank());
  } catch (const Cancelled& error) {
    raise("Cancelled", error);
  } catch (const Error& error) {
    raise("Error", error);
  }
}

binding::SourceLine users_line() {
  const nb::gil_scoped_acquire gil;
  static const nb::handle find = from_package("_lines", "users_line").release();
  const nb::object line = find();
  return {nb::cast<std::string>(line[0]), nb::cast<int>(line[1]), nb::cast<std::string>(line[2])};
}

}  // namespace
}  // namespace tutti::python

NB_MODULE(_core, module) {
  using namespace tutti::python;
  module.doc() = "The compiled part of tutti. Import its names from `tutti`.";
  module.attr("__version__") = TUTTI_VERSION;
  nb::set_leak_warnings(false);  // A kernel's gradient is kept for as long as the process lives.
  nb::register_exception_translator(translate_error);
  tutti::binding::cite_lines_by(users_line);

  for (const auto bind : {bind_exprs, bind_ops, bind_image_ops, bind_functions, bind_user_code,
                          bind_team, bind_files, bind_debugging})
    bind(module);
  nb::module_ nn = module.def_submodule("_nn", "The compiled part of tutti.nn.");
  for (const auto bind : {bind_modules, bind_layers, bind_optimizers, bind_training}) bind(nn);
}
