#include "core/helper.hpp"

#include <fcntl.h>
#include <spawn.h>

#include <csignal>

#include "core/descriptor.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "tutti/binding.hpp"

namespace tutti::detail {
namespace {

std::vector<std::string>& helper_command() {  // tables_mutex() guards it.
  static auto* const command = new std::vector<std::string>;
  return *command;
}

}  // namespace

bool uses_helpers() {
  const std::scoped_lock lock(tables_mutex());
  return !helper_command().empty();
}

int start_helper(const std::vector<std::string>& arguments, const std::vector<int>& descriptors) {
  const std::scoped_lock lock(tables_mutex());
  std::vector<std::string> words = helper_command();
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  // Each descriptor goes by way of a higher number, so that placing one overwrites no other.
  const int end = first_helper_descriptor + static_cast<int>(descriptors.size());
  std::vector<Descriptor> copies;
  for (const int descriptor : descriptors) {
    if (!copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, end)))
      fail("cannot start the workers: ", system_message(errno));
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int number = first_helper_descriptor; const Descriptor& copy : copies)
    posix_spawn_file_actions_adddup2(&actions, copy.get(), number++);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot run '", words[0], "' to start the workers: ", system_message(error));
  return pid;
}

}  // namespace tutti::detail

void tutti::binding::start_helpers_by(std::vector<std::string> command) {
  const std::scoped_lock lock(detail::tables_mutex());
  detail::helper_command() = std::move(command);
}
