// The optional header that maps arrays to Eigen matrices and back.
#include "tutti/eigen.hpp"

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

TEST_CASE("a view shares the array's elements, and keeps them alive") {
  Array a = array<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  auto view = as_eigen<float>(a);
  CHECK(view.data() == a.values<float>().data());
  CHECK(view(1, 0) == 4);
  view *= 2;
  view(0, 1) = 0;
  check_near(a, {2, 0, 6, 8, 10, 12});

  Array other = ones<float>({2, 3});
  view = as_eigen<float>(other);  // This copies elements, as it does for any Map.
  check_near(a, {1, 1, 1, 1, 1, 1});
  a = Array();
  CHECK(view.sum() == 6);

  const auto column = as_eigen<std::int32_t>(array<std::int32_t>({3}, {7, 8, 9}).slice(1, 3));
  static_assert(std::is_same_v<decltype(column.data()), const std::int32_t*>);
  CHECK((column.rows() == 2 && column.cols() == 1 && column(1, 0) == 9));
  CHECK(as_eigen<double>(scalar(2.0))(0, 0) == 2);
  CHECK(as_eigen<float>(zeros<float>({0, 3})).cols() == 3);
  CHECK_REFUSED(as_eigen<double>(other), "holds f32");
  check_error([] { as_eigen<float>(zeros<float>({1, 2, 3})); }, {here(), "two axes"});
}

TEST_CASE("a matrix is borrowed, taken over or copied") {
  RowMajorMatrix<double> m(2, 3);
  m << 1, 2, 3, 4, 5, 6;
  const double* elements = m.data();
  CHECK(as_array(m).values<double>().data() == elements);
  const Eigen::MatrixXd column_major = m;
  const Array owner = as_array(std::move(m));
  CHECK(owner.values<double>().data() == elements);
  CHECK(same(owner, array<double>({2, 3}, {1, 2, 3, 4, 5, 6})));
  CHECK(same(to_array(column_major), owner));
  CHECK(same(to_array(column_major.col(1).array() + 1), array<double>({2}, {3, 6})));
  CHECK(same(as_array(Eigen::Vector2f(1, 2)), array<float>({2}, {1, 2})));
  CHECK(as_array(RowMajorMatrix<float>(0, 3)).shape() == Shape{0, 3});
}

TEST_CASE("a team takes a matrix and gives one") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows, 2});
  const Function twice = team.function({.inputs = {x}, .outputs = {2 * x}});
  RowMajorMatrix<double> m(3, 2);
  m << 1, 2, 3, 4, 5, 6;
  const auto result = as_eigen<double>(twice({as_array(m)})[0]);
  CHECK((result - 2 * m).isZero());
}

TEST_CASE("from_memory refuses what cannot be an array") {
  const auto block = std::make_shared<std::array<double, 2>>();
  const std::shared_ptr<void> odd(block, reinterpret_cast<char*>(block.get()) + 1);
  CHECK_REFUSED(from_memory(DType::f64, {1}, odd), "aligned");
  CHECK_REFUSED(from_memory(DType::f64, {1}, nullptr), "null");
  CHECK_THROWS_AS(from_memory(DType::f64, {-2}, block), Error);
}

}  // namespace
}  // namespace tutti::test
