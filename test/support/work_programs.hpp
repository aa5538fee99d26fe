// Builds the cases of elementwise programs.
#pragma once

#include "core/message.hpp"
#include "test/support/work_table.hpp"

namespace tutti::test {

class Builder {
 public:
  using Program = detail::work::Elementwise;
  using Fn = detail::Fn;
  using Number = detail::Number;

  explicit Builder(Shape shape) : program_{std::move(shape), 0, {}, {}} {}

  int load(const Array& array, Shape strides, std::int64_t offset = 0) {
    inputs_.push_back(array);
    return add({array.dtype(), Program::Load{program_.inputs++, offset, std::move(strides)}});
  }
  int dense(const Array& array) { return load(array, detail::dense_strides(program_.shape)); }
  int constant(DType dtype, double value) {
    return add({dtype, *detail::represent(Number(value), dtype)});
  }
  int cast(int a, DType dtype) { return add({dtype, Program::Apply{Fn::cast, {a, 0, 0}}}); }
  int apply(Fn fn, int a, int b = 0, int c = 0) {
    const DType result =
        detail::info(fn).gives_bool ? DType::boolean : dtype(fn == Fn::where ? b : a);
    return add({result, Program::Apply{fn, {a, b, c}}});
  }
  int draw(std::int64_t per_row) { return add({DType::f32, Program::Draw{7, per_row}}); }
  int reduce(detail::ReduceOp op, int a) { return add({DType::f32, Program::Reduce{op, a}}); }

  DType dtype(int value) const { return program_.values[value].dtype; }
  int size() const { return static_cast<int>(program_.values.size()); }

  WorkCase& finish(WorkTable& t, const std::string& name, std::vector<int> outputs,
                   Tolerance tolerance = {}) const {
    WorkCase c{
        detail::cat("elementwise ", name, " ", program_.shape), program_, inputs_, {}, tolerance};
    for (const int v : outputs)
      c.outputs.push_back({dtype(v), detail::element_count(program_.shape)});
    std::get<Program>(c.work).outputs = std::move(outputs);
    return t.cases.emplace_back(std::move(c));
  }

  // The last `sums` outputs are summed over the axes from `first` to before `end`.
  void finish_with_sum(WorkTable& t, const std::string& name, std::vector<int> outputs, int end,
                       Tolerance tolerance = {}, int sums = 1, int first = 0) const {
    WorkCase& c = finish(t, detail::cat(name, ", summed from ", first, " to ", end),
                         std::move(outputs), tolerance);
    reduce_last(c, Program::Form::sums, sums, first, end);
  }
  // The last `per_row` outputs have one element for each row.
  void finish_with_rows(WorkTable& t, const std::string& name, std::vector<int> outputs,
                        int per_row, Tolerance tolerance = {}) const {
    const auto rank = static_cast<int>(program_.shape.size());
    reduce_last(finish(t, name, std::move(outputs), tolerance), Program::Form::rows, per_row,
                rank - 1, rank);
  }

 private:
  static void reduce_last(WorkCase& c, Program::Form form, int outputs, int first, int end) {
    auto& program = std::get<Program>(c.work);
    const std::span axes(program.shape);
    program.form = form;
    program.reduced_outputs = outputs;
    program.lines = {detail::element_count(axes.first(first)),
                     detail::element_count(axes.first(end).subspan(first)),
                     detail::element_count(axes.subspan(end))};
    for (auto& output : std::span(c.outputs).last(outputs))
      output.count = program.lines.outer * program.lines.inner;
  }

  int add(Program::Value value) {
    program_.values.push_back(std::move(value));
    return size() - 1;
  }

  Program program_;
  std::vector<Array> inputs_;
};

// A view of a larger array of small whole numbers: some axes permuted, broadcast, reversed or
// stepped.
int random_load(WorkTable& t, Builder& b, const Shape& shape, DType dtype);

}  // namespace tutti::test
