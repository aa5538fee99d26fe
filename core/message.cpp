#include "core/message.hpp"

#include <array>
#include <iomanip>
#include <system_error>

#include "core/text.hpp"

namespace tutti::detail {

void fail_with(const std::string& message) { throw Error(printable(message)); }

std::string counted(std::size_t count, const std::string& noun) {
  return cat(count, ' ', noun, count == 1 ? "" : "s");
}

std::string byte_size(double bytes) {
  constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  return cat(std::fixed, std::setprecision(unit ? 1 : 0), bytes, ' ', units[unit]);
}

std::string system_message(int error_number) {
  return std::generic_category().message(error_number);
}

void broken_invariant(std::source_location where) {
  fail("internal error at ", where.file_name(), ':', where.line(), "; this is a bug in tutti");
}

}  // namespace tutti::detail
