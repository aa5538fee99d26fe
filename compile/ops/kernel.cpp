// The user's own C++ as an op.
#include "compile/ops/build.hpp"
#include "compile/registry.hpp"

namespace tutti::detail {

void op::UserKernel::infer(Inference& node) const {
  if (dims.empty()) refuse("it needs at least one result");
  for (std::size_t i = 0; i < dims.size(); ++i) node.result(dtypes[i], dims[i]);
  // The user's code expects each row to be contiguous along its axis.
  for (const Expr& input : node.inputs()) {
    const RowLayout& layout = type_of(input).rows;
    if (layout && layout.most_inner != without_rows(input.dims()[layout.axis])) node.mixes_rows();
  }
  // Its inputs and results must all have the batch's rows, or all those of one expert.
  std::vector<Dims> with_rows = dims;
  for (const Expr& input : node.inputs()) with_rows.push_back(input.dims());
  std::erase_if(with_rows, [](const Dims& each) { return rows_in(each) == 0; });
  for (const Dims& other : with_rows) {
    if (expert_in(other) == expert_in(with_rows[0])) continue;
    refuse("it has both ", with_rows[0], " and ", other, ", whose rows differ; at a place of an ",
           "all_to_all, take the result's first axis from the input's dims()");
  }
  node.set_rows_outermost();
}

Exprs op::UserKernel::gradient(const Backward& node) const {
  const Exprs gradients = kernel_info(id).gradient(node.in, node.out, node.out_gradients);
  if (gradients.size() != node.in.size()) {
    refuse("it returned ", counted(gradients.size(), "expression"), " for ",
           counted(node.in.size(), "input"), "; return an empty Expr for one that has no gradient");
  }
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (is_empty(gradients[i])) continue;
    if (gradients[i].dtype() != node.in[i].dtype() || gradients[i].dims() != node.in[i].dims()) {
      refuse("it returned ", describe(gradients[i]), " for the input ", describe(node.in[i]),
             "; their types must be equal");
    }
  }
  return gradients;
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

namespace {

template <class Arrays>
auto& at(Arrays& arrays, int index, const char* kind) {
  if (index < 0 || index >= std::ssize(arrays)) {
    fail("there is no ", kind, ' ', index, ": the kernel has ", counted(arrays.size(), kind));
  }
  return arrays[index];
}

}  // namespace

const Array& KernelCall::input(int index) const { return at(inputs_, index, "input"); }

Array& KernelCall::output(int index) { return at(outputs_, index, "output"); }

Expr Kernel::operator()(std::vector<Expr> inputs, Type result, std::source_location where) const {
  return apply(std::move(inputs), {std::move(result)}, where)[0];
}

std::vector<Expr> Kernel::apply(std::vector<Expr> inputs, std::vector<Type> results,
                                std::source_location where) const {
  const LocationScope location(id_ < 0 ? "kernel" : kernel_info(id_).name.c_str(), where);
  kernel_info(id_);  // Refuses an empty Kernel.
  op::UserKernel op{id_, {}, {}};
  op.payload = payload_;
  for (Type& result : results) {
    op.dtypes.push_back(result.dtype);
    op.dims.push_back(std::move(result.dims));
  }
  return make_all(std::move(op), std::move(inputs));
}

}  // namespace tutti
