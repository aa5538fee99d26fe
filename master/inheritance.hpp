// What the supervisor, and so each worker, must not take over from the program when it is forked.
#pragma once

namespace tutti::detail {

// For the master, just before the fork. Only the forking thread lives on in a child, but GNU
// OpenMP would wait there for the threads of its pool. This ends them; the program's next parallel
// region starts new ones.
void stop_openmp_threads();

// For the supervisor. Lets go of whatever would keep the program's descriptors from taking effect
// when it closes them, other than the standard streams and `keep`.
void detach_descriptors(int keep);

}  // namespace tutti::detail
