#include "io/atomic_file.hpp"

#include "core/message.hpp"

namespace tutti::detail {

// It takes the first draft that no other save is using, so those of killed saves do not pile up.
AtomicFile::AtomicFile(const std::filesystem::path& path) : destination_(path) {
  constexpr int most_drafts = 4096;
  for (int number = 0; !destination_.claim("draft-" + std::to_string(number)); ++number) {
    if (number == most_drafts) refuse("too many programs are saving it at once");
  }
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  if (!draft().write_at(size_, {static_cast<const char*>(data), bytes}))
    refuse(system_message(errno));
  size_ += static_cast<off_t>(bytes);
}

}  // namespace tutti::detail
