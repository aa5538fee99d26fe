#include "io/atomic_file.hpp"

#include "core/interruption.hpp"
#include "core/message.hpp"

namespace tutti::detail {

// Drafts are numbered, and a save takes the first that no other save is using. So the drafts of
// killed saves are replaced and do not pile up.
AtomicFile::AtomicFile(const std::filesystem::path& path) : destination_(path) {
  constexpr int most_drafts = 4096;
  for (int number = 0; !destination_.claim("draft-" + std::to_string(number)); ++number) {
    if (number == most_drafts) refuse("too many programs are saving it at once");
  }
}

void AtomicFile::write(const void* data, std::size_t bytes) {
  in_interruptible_runs(
      static_cast<std::int64_t>(bytes), [&](std::int64_t first, std::int64_t length) {
        if (!draft().write_at(
                size_, {static_cast<const char*>(data) + first, static_cast<std::size_t>(length)}))
          refuse(system_message(errno));
        size_ += length;
      });
}

}  // namespace tutti::detail
