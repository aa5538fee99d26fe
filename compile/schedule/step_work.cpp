#include "compile/schedule/step_work.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// A scan, with its loop written out.
std::optional<WorkList> unrolled(const Step& step, const Sizes& sizes, std::size_t most) {
  const step::Scan& scan = *step.as<step::Scan>();
  const Schedule& body = scan.body[0];
  const ScanBuffers buffers(step, sizes.extents);
  WorkList list;
  for (int i = 0; i < scan.carries && buffers.steps() == 0; ++i) {
    list.works.emplace_back(copy_work(sizes.in[i].dtype, element_count(sizes.in[i].shape)));
    list.calls.push_back({i, {{i, 0}, {static_cast<int>(sizes.in.size()) + i, 0}}});
  }
  std::vector<WorkList::Call> calls;  // Those of one step, on the body's buffers.
  for (const Step& inner : body.steps) {
    if (inner.is<step::Load>() || buffers.steps() == 0) continue;
    auto own = launches_of(body, inner, sizes.extents, most);
    if (!own) return std::nullopt;
    for (WorkList::Call& call : own->calls) {
      call.work += static_cast<int>(list.works.size());
      for (WorkList::Part& part : call.buffers)
        part.buffer = body.views[inner.view(part.buffer)].buffer;
      calls.push_back(std::move(call));
    }
    std::ranges::move(own->works, std::back_inserter(list.works));
  }
  if (static_cast<std::size_t>(buffers.steps()) > most / (calls.size() + 1)) return std::nullopt;
  for (std::int64_t done = 0; done < buffers.steps(); ++done) {
    for (const WorkList::Call& call : calls) {
      for (WorkList::Part& part : list.calls.emplace_back(call).buffers) {
        const WorkList::Part place = buffers.at(part.buffer, done);
        part = {place.buffer, place.offset + part.offset};
      }
    }
  }
  return list;
}

}  // namespace

Sizes sizes_of(const Schedule& schedule, const Step& step, const Extents& extents) {
  Sizes sizes{{}, {}, extents, step.label};
  for (const int view : step.inputs)
    sizes.in.push_back({schedule.views[view].dtype, schedule.shape_of(view, extents)});
  for (const int view : step.outputs)
    sizes.out.push_back({schedule.views[view].dtype, schedule.shape_of(view, extents)});
  return sizes;
}

bool has_no_work(const Step& step, const Sizes& sizes) {
  const auto is_empty = [](const Sizes::Value& value) { return element_count(value.shape) == 0; };
  const bool has_indices =
      (step.computes<op::Take>() || step.computes<op::ScatterAdd>()) && !is_empty(sizes.in[1]);
  return !has_indices && std::ranges::all_of(sizes.out, is_empty);
}

ScanBuffers::ScanBuffers(const Step& step, const Extents& extents) {
  const step::Scan& scan = *step.as<step::Scan>();
  steps_ = extents[scan.length];
  reverse_ = scan.reverse;
  const Schedule& body = scan.body[0];
  const auto results = static_cast<int>(step.inputs.size());  // Where each kind begins.
  const int spares = results + scan.results;
  int scratch = spares + scan.carries;
  const auto fixed = [&](int buffer, std::size_t stride) {
    places_.push_back({buffer, {buffer, buffer}, stride});
  };
  for (const Buffer& buffer : body.buffers) {
    const int index = buffer.index;
    const std::size_t bytes =
        byte_count(body.views[buffer.view].dtype, body.shape_of(buffer.view, extents));
    if (buffer.kind == BufferKind::workspace) {
      fixed(scratch++, 0);
    } else if (index < scan.carries && buffer.kind == BufferKind::loaded) {
      places_.push_back({index, {spares + index, results + index}, 0});
    } else if (index < scan.carries) {
      const std::array next{results + index, spares + index};
      places_.push_back({next[(steps_ + 1) % 2], next, 0});
    } else if (buffer.kind == BufferKind::loaded) {
      fixed(index, index < scan.carries + scan.sequences ? bytes : 0);
    } else {
      fixed(results + index, bytes);
    }
  }
}

work::Elementwise copy_work(DType dtype, std::int64_t count) {
  return {{count}, 1, {{dtype, work::Elementwise::Load{0, 0, {1}}}}, {0}};
}

work::Elementwise reduce_work(DType dtype, std::int64_t count, ReduceOp reduce_op) {
  using work::Elementwise;
  constexpr std::array fns{Fn::add, Fn::mul, Fn::maximum, Fn::minimum};
  return {{count},
          2,
          {{dtype, Elementwise::Load{0, 0, {1}}},
           {dtype, Elementwise::Load{1, 0, {1}}},
           {dtype, Elementwise::Apply{fns[static_cast<std::size_t>(reduce_op)], {0, 1, 0}}}},
          {2}};
}

std::optional<WorkList> launches_of(const Schedule& schedule, const Step& step,
                                    const Extents& extents, std::size_t most) {
  const Sizes sizes = sizes_of(schedule, step, extents);
  if (step.is<step::Scan>()) return unrolled(step, sizes, most);
  if (has_no_work(step, sizes)) return WorkList();
  if (step.is<step::Store>())
    return WorkList::of(copy_work(sizes.in[0].dtype, element_count(sizes.in[0].shape)), 2);
  auto work = work_of(step.as<step::Compute>()->op, sizes);
  if (auto* list = std::get_if<WorkList>(&work)) return std::move(*list);
  return WorkList::of(std::get<Work>(std::move(work)),
                      static_cast<int>(sizes.in.size() + sizes.out.size()));
}

}  // namespace tutti::detail
