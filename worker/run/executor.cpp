#include "worker/run/executor.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/storage.hpp"
#include "worker/thunks/load.hpp"

namespace tutti::detail {
namespace {

class Executor {
 public:
  Executor(CallFrame& frame, const LoadedSchedule& loaded, Observer* observer)
      : frame_(frame), loaded_(loaded), observer_(observer) {}

  void run() {
    for (std::size_t i = 0; const Section& section : loaded_.schedule.sections) {
      if (section.commits) break;
      frame_.prefetches = section.prefetches && !frame_.call->sharing;
      section.is_loop ? run_loop(loaded_.sections[i]) : run_steps(section.begin, section.end);
      ++i;
    }
    prefetch_next_batch();
  }

 private:
  // This comes just before the rank first waits for a result. The device has work in its queue by
  // then, and is not kept waiting while rows are picked.
  void prefetch_next_batch() {
    if (std::exchange(has_prefetched_, true)) return;
    for (const auto& [source, rows, row_bytes, to] : frame_.call->prefetches) {
      std::shared_ptr<Launch> unused;
      frame_.backend.copy_rows(
          {source, DType::u8, row_bytes, {0, rows}, frame_.backend.address(to), unused},
          Stream::copy);
    }
  }

  // Runs a micro-batch loop. The steps whose time is t run for micro-batch i at the tick t + 4 i.
  // Without a pipeline all times are zero, so this just takes the micro-batches one after another.
  //
  // In a pipeline of S stages, the compiler gives stage s the time 2 s for its forward work, and
  // 2 (2 S - 1 - s) for its backward work. A transfer has the odd time just before its first use.
  // A stage's two times differ by 4 (S - s) - 2, so its forward and backward ticks never coincide,
  // and it alternates between them once the pipeline is full. That is the 1F1B schedule. Here are
  // two stages and three micro-batches, where v sends activations and ^ sends gradients:
  //
  //   tick      0   1   2   3   4   5   6   7   8   9   10  11  12  13  14
  //   stage 0   F0              F1      B0      F2      B1              B2
  //                 v               v^              v^              ^
  //   stage 1           F0      B0      F1      B1      F2      B2
  //
  // Stage s starts S - s micro-batches before it finishes the first, so it keeps that many copies
  // of its activations, however many slices there are.
  //
  // A tick is a count and not a clock: each rank goes through the ticks at its own pace, and only
  // the transfers make ranks wait for each other. All of a tick's transfers are issued together.
  // At tick 5 both stages send, and they would deadlock if each finished sending before receiving.
  void run_loop(const SectionIndex& loop) {
    // A rank that has run out of rows still serves its experts, for as long as any other rank has
    // rows. A rank with none goes round once, so that its totals get their identities.
    const std::int64_t rows =
        loaded_.has_all_to_all ? std::ranges::max(frame_.call->rows) : frame_.rows;
    const std::int64_t count = std::clamp<std::int64_t>(rows, 1, frame_.call->slices);
    prefetch(loop, 0);
    for (std::int64_t tick = 0; tick < loop.slots.back().time + count * Step::period; ++tick) {
      for (const TimeSlot& slot : loop.slots) {
        const auto [index, remainder] = std::div(tick - slot.time, std::int64_t{Step::period});
        if (remainder != 0 || index < 0 || index >= count) continue;
        frame_.enter_micro_batch(index);
        if (loop.slots.size() > 1) resume_micro_batch(loop, slot);
        // The steps must wait for the rows that were prefetched for them.
        frame_.backend.device.order(Stream::compute, Stream::copy);
        prefetch(loop, index + 1);
        run_steps(slot.begin, slot.end);
      }
      if (frame_.issue_transfers() && observer_ != nullptr) frame_.backend.synchronize();
    }
  }

  // Starts to copy a micro-batch's inputs, while the device computes on the micro-batch before it.
  void prefetch(const SectionIndex& loop, std::int64_t index) {
    if (!frame_.prefetches || index >= frame_.micro_batches) return;
    // The buffers have two copies, so micro-batch `index - 2` must first be done with this one's.
    frame_.backend.device.order(Stream::copy, Stream::compute);
    const MicroBatchRange next = frame_.micro_batch_at(index);
    for (const int at : loop.loads) {
      auto* load = frame_.plan->steps[next.is_smaller][at].thunk.target<LoadThunk>();
      load->copy(loaded_.schedule.steps[at], frame_, next, Stream::copy);
    }
  }

  // In a pipeline, other micro-batches have run since this one's previous time slot. This points
  // the buffers back at this one's values.
  void resume_micro_batch(const SectionIndex& loop, const TimeSlot& slot) {
    for (const int buffer : loaded_.rotating_buffers)
      frame_.addresses[buffer] = frame_.copy_for(buffer, frame_.micro_batch);
    for (const int at : loop.loads) {
      const Step& step = loaded_.schedule.steps[at];
      if (at < slot.begin && !is_skipped(step))
        prepared(at).thunk.target<LoadThunk>()->set_address(step, frame_);
    }
  }

  void run_steps(int begin, int end) {
    Mailbox& mailbox = frame_.backend.mailbox;
    for (int at = begin; at < end; ++at) {
      const Step& step = loaded_.schedule.steps[at];
      if (is_skipped(step)) continue;
      mailbox.rank_state().activity.set(loaded_.activities[at]);
      mailbox.check();
      if (step.is<step::Store>()) prefetch_next_batch();
      if (observer_ != nullptr) {
        run_observed(at);
        continue;
      }
      with_label(step, [&] {
        const int graph_end = loaded_.graph_ends[frame_.mesh.size() == 1 ? 1 : 0][at];
        if (graph_end != 0 && replay(at, graph_end)) {
          at = graph_end - 1;
        } else {
          run_step(at);
        }
      });
    }
  }

  // A step that has no rows to work on is skipped, with three exceptions. The other ranks need this
  // one in an all-to-all. An Accumulate must set its total to the identity. And Reduce::none needs
  // the first micro-batch's value even if that is empty.
  bool is_skipped(const Step& step) const {
    if (!step.per_micro_batch || step.is<step::AllToAll>()) return false;
    const bool accumulates = step.is<step::Accumulate>();
    if (step.expert) return !accumulates && frame_.rows_at(step.expert) == 0;
    if (frame_.micro_batch.rows.count > 0) return false;
    return frame_.micro_batch.index > 0 || (!accumulates && !loaded_.schedule.runs_without_rows);
  }

  PreparedStep& prepared(int at) const {
    const Step& step = loaded_.schedule.steps[at];
    if (step.expert && !step.is<step::Accumulate>())
      return frame_.plan->at_expert(at, frame_.padded_rows_at(step.expert));
    return frame_.plan->steps[step.per_micro_batch && frame_.micro_batch.is_smaller][at];
  }

  void run_step(int at) {
    PreparedStep& step = prepared(at);
    step.thunk(loaded_.schedule.steps[at], frame_);
    step.has_run = true;
  }

  // Runs the compute steps in [begin, end) as one CUDA graph. Returns false, having run nothing, if
  // one of them has never run or the device cannot record them.
  bool replay(int begin, int end) {
    const std::vector<Step>& steps = loaded_.schedule.steps;
    frame_.graph_key.clear();
    for (int at = begin; at < end; ++at) {
      if (is_skipped(steps[at])) continue;
      if (!prepared(at).has_run) return false;
      frame_.graph_key.push_back(&prepared(at));
      const auto buffers = frame_.buffers_of(steps[at]);
      frame_.graph_key.insert(frame_.graph_key.end(), buffers.begin(), buffers.end());
    }
    // The lambda is small enough for std::function to hold without allocating.
    Launch* graph = prepared(begin).graphs.find_or_record(
        frame_.graph_key, frame_.backend.device, [this, begin, end] {
          for (int at = begin; at < end; ++at) {
            if (!is_skipped(loaded_.schedule.steps[at])) run_step(at);
          }
        });
    if (graph != nullptr) graph->run({});
    return graph != nullptr;
  }

  // An observer times the step or reads its results, so this waits for the step to finish.
  void run_observed(int at) {
    const Step& step = loaded_.schedule.steps[at];
    const StepView view{loaded_.schedule, at, frame_.micro_batch.index, frame_.first_row(),
                        [&](int operand) { return read(step, operand); }};
    observer_->before(view);
    with_label(step, [&] {
      if (!prepared(at).has_run) observer_->note_first_run();
      run_step(at);
      frame_.backend.synchronize();
    });
    observer_->after(view);
  }

  Array read(const Step& step, int view) const {
    Extents extents = frame_.call->extents;
    if (step.per_micro_batch) extents.set(Symbol::rows, frame_.micro_batch.rows.count);
    if (step.expert) extents.set(step.expert.route, frame_.padded_rows_at(step.expert));
    const Schedule& schedule = loaded_.schedule;
    Array value = wrap(schedule.views[view].dtype, schedule.shape_of(view, extents), nullptr);
    frame_.backend.mirror(value, frame_.address(view));
    frame_.backend.read_now(value, frame_.address(view));
    return value;
  }

  CallFrame& frame_;
  const LoadedSchedule& loaded_;
  Observer* observer_;
  bool has_prefetched_ = false;
};

// A dead rank's share has other extents than the master's own, and so is prepared anew.
void commit_for_dead_rank(LoadedSchedule& loaded, const command::Call& call, Backend& backend) {
  command::PlanKey key;
  call.fill(key, true);
  Commit(loaded.schedule, key, lay_out(loaded.schedule, key.extents, key.copied), backend.device)
      .run(call, call.dead_rank, loaded.constants, backend, nullptr);
}

}  // namespace

void run_call(LoadedSchedule& loaded, const command::Call& call, CallFrame& frame,
              Observer* observer) {
  const int rank = call.dead_rank != 0 ? call.dead_rank : frame.backend.mailbox.local_rank();
  if (call.sharing && rank >= call.sharing.ranks) return;
  if (call.dead_rank != 0) return commit_for_dead_rank(loaded, call, frame.backend);
  if (call.journals != nullptr)
    return frame.plan->commit->run(call, rank, loaded.constants, frame.backend, observer);
  frame.begin(loaded, call);
  Executor(frame, loaded, observer).run();
}

}  // namespace tutti::detail
