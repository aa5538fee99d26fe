// Runs work on a team without the GIL, and lets Ctrl-C end it.
//
// Python's handler of SIGINT only sets a flag, which the main thread cannot see while it is in a
// call. So for the length of a call ours stands in front of it. That is done only if Ctrl-C would
// raise KeyboardInterrupt: a program that handles it otherwise may want its call to finish.
#include <pthread.h>

#include <csignal>

#include "python/src/team.hpp"

namespace tutti::python {
namespace {

thread_local PyObject* running_memory = Py_None;

// Only the main thread writes these, and only while our handler is not installed.
struct CtrlC {
  CancelToken own_token, token;
  std::vector<int> pids;
  struct sigaction pythons{};
  bool is_installed = false;
  std::atomic<bool> was_pressed = false;
};
CtrlC& ctrl_c = *new CtrlC;

void on_ctrl_c(int signal) {
  const int error = errno;
  ctrl_c.was_pressed.store(true);
  ctrl_c.token.cancel();
  // Workers ignore SIGINT. _worker.py turns this signal into KeyboardInterrupt.
  for (std::size_t rank = 1; rank < ctrl_c.pids.size(); ++rank) kill(ctrl_c.pids[rank], SIGURG);
  if (ctrl_c.pythons.sa_handler != SIG_DFL && ctrl_c.pythons.sa_handler != SIG_IGN)
    ctrl_c.pythons.sa_handler(signal);
  errno = error;
}

bool is_main_thread() {
  static const auto main_thread =
      nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  return pthread_self() == main_thread;
}

// The wrappers in `signal` would double the cost of a small call.
nb::handle signal_function(const char* name) {
  return nb::getattr(nb::module_::import_("_signal"), name).release();
}

// asyncio.run has a handler that raises KeyboardInterrupt at the next `await`, which is too late.
bool is_asyncios(nb::handle handler) {
  const nb::object wrapped = nb::getattr(handler, "func", handler);
  return nb::getattr(wrapped, "__module__", nb::none()).equal(nb::str("asyncio.runners"));
}

}  // namespace

const CancelToken& exit_token() {
  static const auto* const token = new CancelToken;
  return *token;
}

nb::handle memory_of_running_team() { return running_memory; }

void run_for(const TeamObject& team, const std::function<void()>& work) {
  struct Restore {
    ~Restore() { running_memory = outer; }
    PyObject* outer;
  } const restore{std::exchange(running_memory, team.memory.ptr())};
  const WithoutGil released;
  work();
}

void run_interruptibly(const TeamObject& team, const std::optional<CancelToken>& token,
                       const std::function<void(const CancelToken&)>& work) {
  static const nb::handle get_handler = signal_function("getsignal");
  static const nb::handle set_handler = signal_function("signal");
  static const nb::handle raises = signal_function("default_int_handler");
  const nb::object handler =
      is_main_thread() && !ctrl_c.is_installed ? get_handler(SIGINT) : nb::none();
  if (!handler.is(raises) && !is_asyncios(handler)) {
    return run_for(team, [&] { work(token ? *token : exit_token()); });
  }
  if (!handler.is(raises)) set_handler(SIGINT, raises);
  ctrl_c.token = token ? *token : ctrl_c.own_token;
  ctrl_c.pids = team.pids;
  ctrl_c.was_pressed.store(false);
  ctrl_c.is_installed = true;
  struct sigaction ours{};
  ours.sa_handler = on_ctrl_c;
  ours.sa_flags = SA_ONSTACK;
  sigaction(SIGINT, &ours, &ctrl_c.pythons);
  std::exception_ptr failure;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();  // It came just before ours was in.
    run_for(team, [&] { work(ctrl_c.token); });
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  sigaction(SIGINT, &ctrl_c.pythons, nullptr);
  ctrl_c.is_installed = false;
  const bool was_pressed = ctrl_c.was_pressed.load();
  if (was_pressed) ctrl_c.token.reset();
  if (!handler.is(raises)) set_handler(SIGINT, handler);
  if (was_pressed) {
    // Python's flag is gone if it has already raised the exception, in a kernel or task of rank 0.
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    throw nb::python_error();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tutti::python
