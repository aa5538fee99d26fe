// The main function of a helper process (core/helper.hpp), which finds its job in its arguments.
#include <sys/socket.h>

#include "compile/registry.hpp"
#include "core/helper.hpp"
#include "core/message.hpp"
#include "device/gpus.hpp"
#include "master/process/supervisor.hpp"
#include "shmem/arena.hpp"
#include "tutti/binding.hpp"

void tutti::binding::run_helper(const std::vector<std::string>& arguments,
                                const WorkerHooks& hooks) {
  using namespace detail;
  constexpr int socket = first_helper_descriptor;
  if (arguments == std::vector<std::string>{count_gpus_job}) send_gpus_and_exit(socket);
  if (arguments.size() != 4 || arguments[0] != supervise_job)
    fail("a helper takes the arguments that tutti gave it, not ", arguments);

  std::string answer = Supervisor::ready;
  try {
    Arena::attach({Descriptor(socket + 1).get(), std::stoull(arguments[2]),
                   static_cast<std::size_t>(std::stoull(arguments[3]))});
    prepare_fallback_reports();
    close_registry();
  } catch (const Error& error) {
    answer = error.what();
  }
  send(socket, answer.data(), answer.size(), MSG_NOSIGNAL);
  if (answer != Supervisor::ready) _exit(1);
  supervise(Descriptor(socket), std::stoi(arguments[1]), hooks);
}
