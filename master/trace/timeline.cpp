#include "master/trace/timeline.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "core/descriptor.hpp"
#include "core/message.hpp"
#include "core/own_descriptor.hpp"
#include "core/process.hpp"
#include "io/destination.hpp"
#include "io/json.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {

class Timeline::File {
 public:
  // An earlier trace stays until there is something to replace it with, since a run may be refused
  // at its start.
  explicit File(const std::string& path) : path_(path) {
    // The trace begins before the program has opened its inputs, and one of them may be this file.
    std::string start;
    if (std::error_code unknown; std::filesystem::is_regular_file(path, unknown)) {
      start.resize(opening.size());
      start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
      if (!opening.starts_with(start))
        fail("the trace would overwrite ", path,
             ", which is no trace; remove it, or name another file");
      std::ignore = Destination(path);  // This throws if the file is read-only.
    }
    file_ = OwnDescriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666));
    is_anothers_ = file_ && !start.empty() && flock(file_.get(), LOCK_EX | LOCK_NB) != 0 &&
                   errno == EWOULDBLOCK;
    if (is_anothers_) return;
    if (!file_ || (start.empty() && !write(std::string(opening))))
      fail("cannot write the trace to ", path, ": ", system_message(errno));
    flock(file_.get(), LOCK_EX | LOCK_NB);
    // An OwnDescriptor knows its file by its inode number. If the program removed the trace and
    // closed our descriptor, its next file could get both numbers. This mapping, which is never
    // undone, keeps the inode in use.
    const Descriptor readable(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    std::ignore = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, readable.get(), 0);
  }

  // Returns this process's File for `path`. If another process, such as its parent, is writing to
  // that path, this one adds its id to the name.
  static std::shared_ptr<File> at(const std::string& path) {
    static auto* const files = new std::map<std::string, std::shared_ptr<File>>;
    const std::scoped_lock lock(tables_mutex());
    std::shared_ptr<File>& file = (*files)[path];
    if (!file) file = std::make_shared<File>(path);
    return file->owner_ == process_id() && !file->is_anothers_ ? file
                                                               : at(cat(path, '.', process_id()));
  }

  // Each event starts with a comma.
  void append(const std::string& events) {
    const std::scoped_lock lock(tables_mutex());
    if (size_ == 0 && !ended_ && ftruncate(file_.get(), 0) == 0) write(std::string(opening));
    if (ended_ || write(size_ == std::ssize(opening) ? events.substr(1) : events)) return;
    std::cerr << cat("tutti: warning: the trace ends here, since writing ", path_,
                     " failed: ", system_message(errno), '\n');
    if (ftruncate(file_.get(), size_) == 0) write("");
    ended_ = true;
  }

  std::atomic<int> teams = 0;
  const std::int64_t start = nanoseconds_at();

 private:
  static constexpr std::string_view opening = R"({"traceEvents":[)";

  // Writes the events over the closing brackets, and the brackets again after them.
  bool write(const std::string& events) {
    if (!file_.write_at(size_, events + "\n]}\n")) return false;
    size_ += std::ssize(events);
    return true;
  }

  const int owner_ = process_id();
  std::string path_;
  OwnDescriptor file_;
  bool is_anothers_ = false;
  bool ended_ = false;
  off_t size_ = 0;
};

namespace {

// This is exact, and does not depend on the program's locale.
std::string as_microseconds(std::int64_t nanoseconds) {
  return std::to_string(nanoseconds / 1000) + '.' +
         std::to_string(1000 + nanoseconds % 1000).substr(1);
}

// Thread ids start at 1, since some versions of Perfetto take 0 for the process's id.
std::string thread_id(int rank) { return std::to_string(rank + 1); }

std::string naming_event(const char* what, int team, int rank, const std::string& name) {
  return cat(",\n{\"name\":\"", what, R"(","ph":"M","pid":)", std::to_string(team),
             ",\"tid\":", thread_id(rank), R"(,"args":{"name":")", name, "\"}}");
}

}  // namespace

Timeline::Timeline(const std::string& path) : file_(File::at(path)), team_(++file_->teams) {
  pending_ = naming_event("process_name", team_, 0, cat("team ", team_));
}

void Timeline::add(const std::string& command, std::span<const Log> logs) {
  for (; ranks_named_ < std::ssize(logs); ++ranks_named_)
    pending_ += naming_event("thread_name", team_, ranks_named_, cat("rank ", ranks_named_));
  std::int64_t end = 0;
  for (const Log& log : logs) end = std::max(end, log.end);
  for (int rank = 0; rank < std::ssize(logs); ++rank) {
    const Log& log = logs[rank];
    if (log.end == 0) continue;
    add_rank(command, rank, log);
    if (log.end < end) add_event(R"("name":"waiting","cat":"wait")", rank, log.end, end);
  }
  file_->append(pending_);
  pending_.clear();
}

void Timeline::add_operation(const char* name, std::int64_t begin) {
  add_event("\"name\":" + json_string(name) + R"(,"cat":"collective")", 0, begin, nanoseconds_at());
  add("", {});
}

void Timeline::add_rank(const std::string& command, int rank, const Log& log) {
  static constexpr std::array<const char*, category_count> categories{"prepare", "op", "copy",
                                                                      "collective", "wait"};
  const auto is_step = [](const Log::Label& label) { return !label.source.empty(); };
  if (log.room_wanted != 0 || std::ranges::any_of(log.labels, is_step)) {
    const std::string name = (command.empty() ? "a call" : command) +
                             (log.room_wanted != 0 ? " (too many steps to record)" : "");
    add_event("\"name\":" + json_string(name) + R"(,"cat":"call")", rank, log.begin, log.end);
  }
  std::vector<std::string> fields;
  fields.reserve(log.labels.size());
  for (const Log::Label& label : log.labels) {
    fields.push_back("\"name\":" + json_string(label.name) + R"(,"cat":")" +
                     categories[static_cast<std::size_t>(label.category)] +
                     R"(","args":{"source":)" + json_string(label.source) + ",\"slice\":");
  }
  for (const Log::Event& event : log.events)
    add_event(fields[event.label] + std::to_string(event.micro_batch) + '}', rank, event.begin,
              event.end);
}

void Timeline::add_event(const std::string& fields, int rank, std::int64_t begin,
                         std::int64_t end) {
  pending_ += ",\n{" + fields + R"(,"ph":"X","pid":)" + std::to_string(team_) +
              ",\"tid\":" + thread_id(rank) + ",\"ts\":" + as_microseconds(begin - file_->start) +
              ",\"dur\":" + as_microseconds(end - begin) + '}';
}

}  // namespace tutti::detail
