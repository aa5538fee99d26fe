// `tutti doctor`, which only calls the library's function of that name.
#include <iostream>

#include "commands.hpp"
#include "tutti/debug.hpp"

namespace tutti::app {

Action doctor_command(Flags& /*flags*/) {
  return [] { return doctor(std::cout) ? 0 : 1; };
}

}  // namespace tutti::app
