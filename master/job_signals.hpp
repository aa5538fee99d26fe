// Signals that would end a process, such as SIGTERM and SIGUSR1. Launchers, schedulers and
// `timeout` send them to every process of a job, and what they mean is then the master's to decide:
// it may need its workers for a last checkpoint, and if it dies they go with it.
//
// A signal for one worker alone ends that worker, unless the program handles or ignores that
// signal. SIGTERM asks for just that, so a handler does not stop it.
#pragma once

namespace tutti::detail {

// For the supervisor. From now on it only notes these signals, which tells that the whole job got
// them.
void witness_job_signals(int master);
// For a worker that it has just forked.
void outlive_job_signals();

}  // namespace tutti::detail
