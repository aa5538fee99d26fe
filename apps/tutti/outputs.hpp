// The files that a run will write: checked before it starts, and written so that the failure of one
// loses no other.
#pragma once

#include <functional>

#include "options.hpp"
#include "tutti/io.hpp"

namespace tutti::app {

// Throws Error if one of them would replace an input, or another of them. Call it before the fork,
// which begins the trace.
void check_outputs_differ(const TrainOptions& options);
// The same for a file of a named data set, which is found later.
void check_no_output_is(const std::filesystem::path& data_file, const TrainOptions& options);
// Throws Error if one cannot be written, or another run is writing it.
std::vector<FileReservation> reserve_outputs(const TrainOptions& options);
// Throws Error if the disk or `ulimit -f` leaves no room for these variables in that file.
void check_room(const std::filesystem::path& path, const std::vector<Shared>& variables);

std::vector<std::filesystem::path> inputs_of(
    const TrainOptions& options);  // That a prompt could save over.
// `path` if no file has it, and else NAME-TAG.EXTENSION, with a number if need be.
std::filesystem::path unused_name(const std::filesystem::path& path, const std::string& tag);

// False if `write` threw an Error, which is then printed. The run goes on, and exits with 1.
bool try_to_write(const std::function<void()>& write);

}  // namespace tutti::app
