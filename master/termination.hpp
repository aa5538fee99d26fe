// SIGTERM. Launchers, schedulers and `timeout` send it to every process of a job, and what it means
// is then the master's to decide: it may need its workers for a last checkpoint. Sent to one
// worker, it ends that worker.
#pragma once

namespace tutti::detail {

// For the supervisor. From now on it only notes the signal, which tells that the whole job got it.
void witness_termination();
// For a worker that it has just forked.
void outlive_termination_of_job();

}  // namespace tutti::detail
