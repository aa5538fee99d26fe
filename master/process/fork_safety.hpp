// Keeps the supervisor, and so each worker, from inheriting those parts of the program that do harm
// in a forked copy: OpenMP's thread pool, and open pipes, sockets and file locks.
#pragma once

namespace tutti::detail {

// The master calls this just before the fork. Only the forking thread lives on in a child, but GNU
// OpenMP would wait there for the threads of its pool. This ends them; the program's next parallel
// region starts new ones.
void stop_openmp_threads();

// The supervisor calls this at its start, so that when the program closes a pipe, socket or locked
// file, no copy keeps it open. The standard streams and `keep` are left as they are.
void detach_descriptors(int keep);

}  // namespace tutti::detail
