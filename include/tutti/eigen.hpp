// Arrays as Eigen matrices, and Eigen matrices as arrays, without copying. This header is optional:
// it needs Eigen 3.4 or later on the include path, so tutti.hpp does not include it.
#pragma once

#include <Eigen/Core>
#include <memory>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

#include "tutti/array.hpp"
#include "tutti/error.hpp"

namespace tutti {

// The Eigen matrix that lies in memory as an Array does. Eigen's default is column-major.
template <class T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace detail {

template <class T>
using EigenMap =
    Eigen::Map<std::conditional_t<std::is_const_v<T>, const RowMajorMatrix<std::remove_const_t<T>>,
                                  RowMajorMatrix<std::remove_const_t<T>>>>;

template <class Matrix>
Shape shape_of_matrix(const Matrix& matrix) {
  if constexpr (Matrix::IsVectorAtCompileTime) return {matrix.size()};
  return {matrix.rows(), matrix.cols()};
}

template <class Matrix>
Array array_over_matrix(Matrix& matrix, const std::shared_ptr<void>& owner) {
  static_assert(Matrix::IsRowMajor || Matrix::IsVectorAtCompileTime,
                "an Array is row-major: use tutti::RowMajorMatrix, or copy with tutti::to_array");
  return from_memory(dtype_of<typename Matrix::Scalar>(), shape_of_matrix(matrix),
                     std::shared_ptr<void>(owner, matrix.data()));
}

}  // namespace detail

// An Eigen::Map that keeps its array alive, so that `auto m = as_eigen<float>(f({x})[0])` is safe.
// It is read-only if T is const. Assigning to it writes the array's elements.
template <class T>
class EigenView : public detail::EigenMap<T> {
  using Base = detail::EigenMap<T>;

 public:
  EigenView(const Values<T>& values, const Shape& shape, std::source_location where)
      : Base(values.data(), extent_of(shape, 0, where), extent_of(shape, 1, where)),
        values_(values) {}
  EigenView(const EigenView&) = default;

  using Base::operator=;
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it copies each element onto itself.
  EigenView& operator=(const EigenView& other) {
    Base::operator=(other);
    return *this;
  }

 private:
  static Eigen::Index extent_of(const Shape& shape, std::size_t axis, std::source_location where) {
    if (shape.size() > 2) {
      const std::string path = where.file_name();
      throw Error(path.substr(path.rfind('/') + 1) + ":" + std::to_string(where.line()) +
                  ": as_eigen: a matrix has two axes, but this array has " +
                  std::to_string(shape.size()) + "; slice or reshape it");
    }
    return axis < shape.size() ? shape[axis] : 1;
  }

  Values<T> values_;
};

// Returns a view of the array's elements. One axis gives a column, and none a 1 x 1 matrix. Throws
// Error if there are more than two, or if T is not the dtype.
template <class T>
EigenView<T> as_eigen(Array& array, std::source_location where = std::source_location::current()) {
  return {array.values<T>(), array.shape(), where};
}
template <class T>
EigenView<const T> as_eigen(const Array& array,
                            std::source_location where = std::source_location::current()) {
  return {array.values<T>(), array.shape(), where};
}

// Returns an array over the elements of a row-major matrix, or of a vector, which gives one axis.
// The matrix must outlive the array and its copies, and must not be resized meanwhile.
template <class Matrix>
Array as_array(Eigen::PlainObjectBase<Matrix>& matrix) {
  return detail::array_over_matrix(matrix.derived(), nullptr);
}
// The same, but the array takes the matrix over: `as_array(std::move(matrix))`.
template <class Matrix>
Array as_array(Eigen::PlainObjectBase<Matrix>&& matrix) {
  const auto owner = std::make_shared<Matrix>(std::move(matrix.derived()));
  return detail::array_over_matrix(*owner, owner);
}

// Evaluates any matrix or expression, such as a column-major one, into a new array.
template <class Expression>
Array to_array(const Eigen::DenseBase<Expression>& expression) {
  using T = typename Expression::Scalar;
  Array result = zeros<T>({expression.rows(), expression.cols()});
  as_eigen<T>(result) = expression.derived().matrix();
  return result.reshape(detail::shape_of_matrix(expression));
}

}  // namespace tutti
