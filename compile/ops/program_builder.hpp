// Builds an elementwise program together with its buffers, for an op whose work is a WorkList.
#pragma once

#include "ir/work.hpp"

namespace tutti::detail {

class ProgramBuilder {
 public:
  using Part = WorkList::Part;

  // The program computes in `dtype`.
  ProgramBuilder(DType dtype, Shape shape) : work{std::move(shape), 0, {}, {}}, dtype_(dtype) {}

  // Each of these returns the index of a value.
  int load(Part part) { return load(part, dense_strides(work.shape)); }
  int load(Part part, Shape strides) { return load(part, std::move(strides), dtype_); }
  int load(Part part, Shape strides, DType stored) {
    buffers.push_back(part);
    return cast(add(stored, work::Elementwise::Load{work.inputs++, 0, std::move(strides)}), dtype_);
  }
  int load_sum(Part part, Part other, bool without_other) {
    const int value = load(part);
    return without_other ? value : (*this)(Fn::add, value, load(other));
  }
  int number(double value) { return add(dtype_, Number(value)); }
  int cast(int value, DType to) {
    return work.values[value].dtype == to ? value
                                          : add(to, work::Elementwise::Apply{Fn::cast, {value}});
  }
  int over_row(ReduceOp op, int value) { return add(dtype_, work::Elementwise::Reduce{op, value}); }
  int operator()(Fn fn, int a, int b = 0, int c = 0) {
    return add(info(fn).gives_bool ? DType::boolean : dtype_,
               work::Elementwise::Apply{fn, {a, b, c}});
  }

  // These come after every load, and in this order.
  void store(int value, Part part) {
    work.outputs.push_back(value);
    buffers.push_back(part);
  }
  void store_reduced(int value, Part part) {
    store(value, part);
    ++work.reduced_outputs;
  }

  work::Elementwise work;
  std::vector<Part> buffers;

 private:
  int add(DType dtype, decltype(work::Elementwise::Value::source) source) {
    work.values.push_back({dtype, std::move(source)});
    return static_cast<int>(work.values.size()) - 1;
  }

  DType dtype_;
};

}  // namespace tutti::detail
