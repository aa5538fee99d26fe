#include "worker/run/commit.hpp"

#include <algorithm>
#include <map>

#include "compile/schedule/step_work.hpp"
#include "core/fast_paths.hpp"
#include "worker/run/blocked_update.hpp"

namespace tutti::detail {

// Carries out an op::ReplaceRows. To do that twice does no harm, so it needs no journal.
class Commit::RowReplacer {
 public:
  explicit RowReplacer(const Sizes& sizes)
      : indices_(wrap(DType::i64, sizes.in[1].shape, nullptr)),
        element_bytes_(static_cast<std::int64_t>(size_of(sizes.out[0].dtype))),
        row_bytes_(static_cast<std::int64_t>(row_bytes(sizes.out[0].dtype, sizes.out[0].shape))) {
    runs_.reserve(indices_.size());
  }

  std::int64_t count() const { return indices_.size(); }

  // Does a share of the indices. On the CPU it can keep within some of the table's elements.
  void run(std::span<void* const> buffers, Backend& backend, Share own,
           std::optional<Share> within) {
    backend.mirror(indices_, buffers[1]);
    backend.read_now(indices_, buffers[1]);
    const auto indices = indices_.values<std::int64_t>();
    auto* const table = static_cast<std::byte*>(buffers[3]);
    auto* const rows = static_cast<std::byte*>(buffers[2]);
    runs_.clear();
    for (std::int64_t at = own.first; at < own.first + own.count; ++at) {
      if (at > 0 && indices[at] == indices[at - 1]) continue;
      if (!within) {
        runs_.push_back({at, indices[at], 1});
        continue;
      }
      const std::int64_t row = indices[at] * row_bytes_;
      const std::int64_t begin = std::max(row, within->first * element_bytes_);
      const std::int64_t end =
          std::min(row + row_bytes_, (within->first + within->count) * element_bytes_);
      if (begin < end)
        copy_bytes(table + begin, rows + at * row_bytes_ + (begin - row), end - begin);
    }
    backend.device.copy_rows(table, rows, runs_, row_bytes_);
  }

 private:
  Array indices_;
  std::int64_t element_bytes_, row_bytes_;
  std::vector<RowRun> runs_;
};

// Where one of a step's views lies.
struct Commit::Operand {
  std::byte* address(const command::Call& call, std::span<std::byte* const> constants,
                     Backend& backend) const {
    switch (kind) {
      case BufferKind::workspace: return backend.address(call.workspace) + offset;
      case BufferKind::constant: return constants[index] + offset;
      case BufferKind::update: return backend.address(call.updates[index]) + offset;
      case BufferKind::result: return call.results[index] + offset;
      default:
        return backend.address(call.sources[index].handle) + call.sources[index].offset + offset;
    }
  }

  BufferKind kind;
  int index;
  std::size_t offset;
};

struct Commit::PreparedStep {
  int at;
  std::vector<Operand> operands{};
  // It is empty if the step is among those that run together.
  std::variant<std::monostate, std::unique_ptr<Launch>, BlockedUpdate, RowReplacer> work{};
  int whole_table = -1;   // For a RowReplacer: the step, if any, that first updates all the rows.
  bool is_table = false;  // It is a RowReplacer, or such a step.
  std::optional<Share> written{};  // The elements that this rank's blocks covered in the last run.
};

Commit::Commit(const Schedule& schedule, const command::PlanKey& key, const WorkspaceLayout& layout,
               Device& device)
    : schedule_(schedule) {
  addresses_.reserve(work::Elementwise::most_buffers);
  std::vector<work::Elementwise> joined;
  std::map<int, int> writers;  // By view: an index into `steps_`.
  for (int at = schedule.commit_begin(); at < std::ssize(schedule.steps); ++at) {
    const Step& step = schedule.steps[at];
    PreparedStep& prepared = steps_.emplace_back(PreparedStep{at});
    for (std::size_t i = 0; i < step.inputs.size() + step.outputs.size(); ++i) {
      const int view = step.view(static_cast<int>(i));
      const int id = schedule.views[view].buffer;
      const Buffer& buffer = schedule.buffers[id];
      const bool is_copy = buffer.kind == BufferKind::loaded && key.copied[buffer.index];
      prepared.operands.push_back({is_copy ? BufferKind::workspace : buffer.kind, buffer.index,
                                   layout.offsets[id] + schedule.offset_of(view, key.extents)});
    }
    const Sizes sizes = sizes_of(schedule, step, key.extents);
    if (step.computes<op::ReplaceRows>()) {
      prepared.work.emplace<RowReplacer>(sizes);
      prepared.is_table = true;
      if (const auto found = writers.find(step.inputs[0]); found != writers.end())
        steps_[prepared.whole_table = found->second].is_table = true;
      continue;
    }
    for (const int view : step.outputs) writers[view] = at - schedule.commit_begin();
    const Work work = std::get<Work>(work_of(step.as<step::Compute>()->op, sizes));
    if (device.is_cpu()) {
      prepared.work.emplace<BlockedUpdate>(std::get<work::Elementwise>(work), device);
    } else if (is_enabled(FastPath::multi_tensor)) {
      joined.push_back(std::get<work::Elementwise>(work));
    } else {
      prepared.work.emplace<std::unique_ptr<Launch>>(device.prepare(work));
    }
  }
  if (!joined.empty()) together_ = device.prepare_together(joined);
}

Commit::~Commit() = default;

void Commit::run(const command::Call& call, int local_rank, std::span<std::byte* const> constants,
                 Backend& backend, Observer* observer) {
  const auto add_addresses = [&](const std::vector<Operand>& operands) {
    for (const Operand& operand : operands)
      addresses_.push_back(operand.address(call, constants, backend));
  };
  bool has_run_together = false;
  std::int64_t blocks_before = 0;  // Of all the ranks.
  std::int64_t own_before = 0;
  for (auto& [at, operands, work, whole_table, is_table, written] : steps_) {
    // The ranks that write one buffer. Any other sharded update has only its own shard in view.
    const int parts = call.sharing                           ? call.sharing.ranks
                      : is_table && schedule_.shards_updates ? backend.mailbox.team_size()
                                                             : 1;
    const Step& step = schedule_.steps[at];
    backend.mailbox.rank_state().activity.set(Activity::pack(step.label));
    const StepView view{schedule_, at, 0, 0, {}};
    if (observer != nullptr) observer->before(view);
    addresses_.clear();
    if (together_ && !std::exchange(has_run_together, true)) {
      for (const PreparedStep& each : steps_) {
        if (std::holds_alternative<std::monostate>(each.work)) add_addresses(each.operands);
      }
      together_->run(addresses_);
      addresses_.clear();
    }
    add_addresses(operands);
    if (auto* update = std::get_if<BlockedUpdate>(&work)) {
      // The ranks take turns to get the blocks that are left over, or a small variable's only one.
      const auto part = static_cast<int>((local_rank + parts - blocks_before % parts) % parts);
      const Share own = share_of(update->blocks(), parts, part);
      update->run(addresses_, own, call.journals[local_rank], own_before);
      blocks_before += update->blocks();
      own_before += own.count;
      if (is_table) written = update->elements(own);
    } else if (auto* replacer = std::get_if<RowReplacer>(&work)) {
      // No barrier comes after the whole table's update, so a rank keeps to what it wrote there.
      const auto within = whole_table >= 0 ? steps_[whole_table].written : std::nullopt;
      const std::int64_t count = replacer->count();
      replacer->run(addresses_, backend,
                    within ? Share{0, count} : share_of(count, parts, local_rank % parts), within);
    } else if (auto* launch = std::get_if<std::unique_ptr<Launch>>(&work)) {
      (*launch)->run(addresses_);
    }
    if (observer == nullptr) continue;
    backend.device.wait([] {});
    observer->after(view);
  }
  backend.device.wait([] {});
}

}  // namespace tutti::detail
