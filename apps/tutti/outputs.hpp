// The files that a run will write. They are checked before it starts, so that no training is lost
// to a bad path, and written so that the failure of one loses no other.
#pragma once

#include <functional>

#include "options.hpp"
#include "tutti/io.hpp"

namespace tutti::app {

struct NamedFile {
  std::string role;  // What messages call it, such as "--save".
  std::optional<std::filesystem::path> path;
};

// Throws Error if writing `output` would replace `other`.
void require_distinct(const NamedFile& output, const NamedFile& other);

// Throws Error if an output would replace an input or another output. Call it before the fork,
// which starts to write the trace.
void check_outputs_differ(const TrainOptions& options);
// Makes the same check for a file of a named data set, whose path is found only later.
void check_no_output_is(const std::filesystem::path& data_file, const TrainOptions& options);
// Locks the outputs. Throws Error if one cannot be written, or another run is writing it.
std::vector<FileReservation> reserve_outputs(const TrainOptions& options);
// Throws Error if the disk or `ulimit -f` leaves no room for these variables in that file.
void check_room(const std::filesystem::path& path, const std::vector<Shared>& variables);

// Returns the run's input files, which `save` at the prompt must not replace.
std::vector<std::filesystem::path> inputs_of(const TrainOptions& options);
// Returns `path` if no such file exists, and else NAME-TAG.EXTENSION, with a number if need be.
std::filesystem::path unused_name(const std::filesystem::path& path, const std::string& tag);

// Runs `write`. If that throws an Error, this prints it and returns false, so the run can go on.
bool try_to_write(const std::function<void()>& write);

}  // namespace tutti::app
