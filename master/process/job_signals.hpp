// Decides whether a worker survives a signal that would end a process, such as SIGTERM or SIGUSR1.
// Launchers, schedulers and `timeout` send these to every process of a job. Workers survive that,
// since the master may need them for a last checkpoint, and if it dies they go with it.
//
// A signal for one worker alone ends that worker, unless the program handles or ignores that
// signal. SIGTERM ends it even if the program has a handler.
#pragma once

namespace tutti::detail {

// Makes the supervisor only record when it gets these signals. A signal that it got too was sent to
// the whole job.
void witness_job_signals(int master);
// Installs the handler of a worker that the supervisor has just forked.
void outlive_job_signals();

}  // namespace tutti::detail
