#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <random>
#include <set>
#include <sstream>

#include "test/ops/op_cases.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

OpCases whole_table() {
  OpCases table;
  add_elementwise_cases(table);
  add_axis_cases(table);
  add_layer_cases(table);
  add_linear_algebra_cases(table);
  add_movement_cases(table);
  add_math_cases(table);
  add_ordering_cases(table);
  add_sequence_cases(table);
  add_subscript_cases(table);
  add_transformer_cases(table);
  add_window_cases(table);
  return table;
}

// The rows whose names contain TUTTI_TEST_OP, which by default are all.
OpCases op_cases() {
  OpCases table = whole_table();
  if (const char* wanted = std::getenv("TUTTI_TEST_OP"))
    std::erase_if(table, [&](const OpCase& c) { return c.name.find(wanted) == std::string::npos; });
  return table;
}

bool is_float(DType dtype) { return std::ranges::count(floats, dtype) != 0; }
bool has_batch(const OpInput& in) { return !in.shape.empty() && in.shape[0] == batch; }

Array array_of(const Tensor& x, DType dtype) {
  const Array exact = array<double>(x.shape, x.data);
  return (is_float(dtype) ? exact : exact.astype(DType::i64)).astype(dtype);  // Integers wrap.
}

// A case in one dtype, with seeded inputs.
struct Instance {
  Instance(const OpCase& c, DType dtype, bool sliced) {
    sliced = sliced || c.needs_rows;
    std::mt19937_64 random(7);
    for (const OpInput& in : c.inputs) {
      const DType type = in.dtype.value_or(dtype);
      Shape shape = in.shape;
      if (has_batch(in)) shape[0] = batch_size;
      std::vector<Dim> dims(shape.begin(), shape.end());
      if (has_batch(in) && sliced) dims[0] = rows;
      if (in.named_axis && sliced) dims[*in.named_axis] = Dim("n");
      inputs.push_back(input("x" + std::to_string(inputs.size()), {type, dims}));

      std::uniform_real_distribution<double> draw(in.low, in.high);
      if (type == DType::u8) draw = decltype(draw)(std::max(in.low, 0.0), in.high);
      if (type == DType::boolean) draw = decltype(draw)(0, 1);
      const Tensor drawn = tabulate(shape, [&](const Index&) {
        return is_float(type) ? draw(random) : std::round(draw(random));
      });
      values.push_back(tensor_of(array_of(drawn, type)));
    }
    result = c.build(inputs);
  }

  std::vector<Array> arguments(Tensors at) const {
    std::vector<Array> arrays(at.size());
    for (std::size_t i = 0; i < at.size(); ++i) arrays[i] = array_of(at[i], inputs[i].dtype());
    return arrays;
  }
  std::vector<Array> evaluate(Team& team, Exprs outputs) const {
    return team.function({.inputs = inputs, .outputs = {outputs.begin(), outputs.end()}})(
        arguments(values));
  }
  std::vector<std::size_t> float_inputs() const {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_float(inputs[i].dtype())) found.push_back(i);
    }
    return found;
  }
  std::vector<Expr> gradients(const Expr& scalar) const {
    std::vector<Expr> wanted;
    for (const std::size_t i : float_inputs()) wanted.push_back(inputs[i]);
    return grad(scalar, wanted);
  }

  std::vector<Expr> inputs;
  std::vector<Tensor> values;
  Expr result;
};

// "" if every element is within `tolerance * (1 + |expected|)`.
std::string mismatch(const Array& got, const Array& expected, double tolerance) {
  const Tensor a = tensor_of(got);
  const Tensor b = tensor_of(expected);
  const auto close = [&](double x, double y) {
    return std::abs(x - y) <= tolerance * (1 + std::abs(y));
  };
  if (got.dtype() == expected.dtype() && a.shape == b.shape &&
      std::ranges::equal(a.data, b.data, close))
    return "";
  std::ostringstream out;
  out << "got " << got << "\nexpected " << expected;
  return out.str();
}

// The gradient of `f` with respect to input `which`, by a central difference of fourth order.
Array finite_difference(std::vector<Tensor> at, std::size_t which,
                        const std::function<double(Tensors)>& f) {
  constexpr double step = 1e-5;
  Tensor gradient = at[which];
  for (std::size_t i = 0; i < gradient.data.size(); ++i) {
    const double centre = at[which].data[i];
    const auto moved = [&](int steps) { return at[which].data[i] = centre + steps * step, f(at); };
    gradient.data[i] = (8 * (moved(1) - moved(-1)) - (moved(2) - moved(-2))) / (12 * step);
    at[which].data[i] = centre;
  }
  return array_of(gradient, DType::f64);
}

// The sine weights each element differently, so a gradient that lands in the wrong place shows.
Expr score(const Expr& y) { return sum(sin(y)); }
double score(const Tensor& y) {
  double total = 0;
  for (const double value : y.data) total += std::sin(value);
  return total;
}

bool has_gradient(const OpCase& c) {
  return c.differentiable && std::ranges::count(c.dtypes, DType::f64) != 0 &&
         c.result(DType::f64) == DType::f64;
}

// Calls `body(team, sliced)` for each way to run the case, and reports an error as its failure.
class Teams {
 public:
  void each_way(const OpCase& c, const std::function<void(Team&, bool)>& body) {
    const auto attempt = [&](Team& team, bool sliced, const std::string& way) {
      INFO(c.name, ", ", way);
      CHECK_NOTHROW(body(team, sliced));
    };
    attempt(one_, false, "with fixed extents");
    if (std::ranges::none_of(c.inputs, has_batch)) return;
    attempt(one_, true, "with rows on 1 worker");
    attempt(three_, true, "with rows on 3 workers");
  }

  Team reference = tutti::fork({.workers = 1, .device = DeviceKind::reference});

 private:
  Team one_ = team_of(1);
  Team three_ = team_of(3);
};

TEST_CASE("the table has every function that ops.hpp declares") {
  std::set<std::string> covered;
  for (const OpCase& c : whole_table()) covered.insert(c.name.substr(0, c.name.find(',')));
  std::set<std::string> declared;
  std::ifstream header(OPS_HEADER);
  for (std::string line; std::getline(header, line);) {
    // A declaration starts a line with its result type, then has its name and a parenthesis.
    const std::size_t name = line.find(' ') + 1;
    const std::size_t end = line.find_first_of(" (", name);
    if (end == std::string::npos || line[end] != '(' || std::isalpha(line[0]) == 0) continue;
    declared.insert(line.substr(name, end - name));
  }
  for (const std::string& name : declared) CHECK_MESSAGE(covered.contains(name), name);
  for (const std::string& name : covered) CHECK_MESSAGE(declared.contains(name), name);
}

TEST_CASE("every op matches plain loops and the reference device") {
  Teams teams;
  for (const OpCase& c : op_cases()) {
    for (const DType dtype : c.dtypes) {
      INFO(Type{dtype, {}});
      const DType result = c.result(dtype);
      const double tolerance = result == DType::f32 ? 2e-6 : result == DType::f64 ? 1e-14 : 0;
      teams.each_way(c, [&](Team& team, bool sliced) {
        const Instance x(c, dtype, sliced);
        const Array got = x.evaluate(team, {x.result})[0];
        CHECK(mismatch(got, array_of(c.expect(x.values), result), tolerance) == "");
        CHECK(mismatch(got, x.evaluate(teams.reference, {x.result})[0], tolerance) == "");
      });
    }
  }
}

// The axes that have one length in a case go together, so each length is made zero in turn.
TEST_CASE("with a zero extent on any axis, every op gives the reference's answer, or a refusal") {
  Teams teams;
  int answered = 0;
  for (const OpCase& whole : op_cases()) {
    std::set<std::int64_t> lengths;
    for (const OpInput& in : whole.inputs) lengths.insert(in.shape.begin(), in.shape.end());
    for (const std::int64_t length : lengths) {
      OpCase c = whole;
      for (OpInput& in : c.inputs) std::ranges::replace(in.shape, length, 0);
      INFO("without the axes of length ", length);
      const auto outcome = [&](Team& team, bool sliced) -> std::vector<Array> {
        try {
          const Instance x(
              c, std::ranges::count(c.dtypes, DType::f32) != 0 ? DType::f32 : c.dtypes[0], sliced);
          std::vector<Expr> outputs;
          if (has_gradient(c)) outputs = x.gradients(score(x.result));
          outputs.push_back(x.result);
          for (Expr& output : outputs) {
            if (is_float(output.dtype()))
              output = where(isnan(output), -7, clip(output, -1e9, 1e9));
          }
          return x.evaluate(team, outputs);
        } catch (const WorkerLost&) {
          throw;
        } catch (const Error&) {
          return {};
        }
      };
      teams.each_way(c, [&](Team& team, bool sliced) {
        const std::vector<Array> got = outcome(team, sliced);
        const std::vector<Array> want = outcome(teams.reference, sliced);
        REQUIRE(got.size() == want.size());
        for (std::size_t i = 0; i < got.size(); ++i) CHECK(mismatch(got[i], want[i], 1e-4) == "");
        answered += got.empty() ? 0 : 1;
      });
    }
  }
  CHECK(answered > (op_cases().size() == whole_table().size() ? 300 : 0));
}

TEST_CASE("every gradient matches finite differences of the plain loops") {
  Teams teams;
  for (const OpCase& c : op_cases()) {
    if (!has_gradient(c)) continue;
    const Instance fixed(c, DType::f64, false);
    std::vector<Array> expected;
    for (const std::size_t i : fixed.float_inputs()) {
      expected.push_back(
          finite_difference(fixed.values, i, [&](Tensors at) { return score(c.expect(at)); }));
    }
    teams.each_way(c, [&](Team& team, bool sliced) {
      for (const DType dtype : floats) {
        const Instance x(c, dtype, sliced);
        const auto got = x.evaluate(team, x.gradients(score(x.result)));
        for (std::size_t i = 0; i < got.size(); ++i) {
          INFO(Type{dtype, {}}, ", gradient ", i);
          CHECK(mismatch(got[i].astype(DType::f64), expected[i],
                         dtype == DType::f64 ? 1e-8 : 1e-4) == "");
        }
      }
    });
  }
}

TEST_CASE("every second derivative matches finite differences of the first") {
  const auto score_of_gradients = [](const Instance& x) {
    const std::vector<Expr> gradients = x.gradients(score(x.result));
    Expr total = score(gradients[0]);
    for (std::size_t i = 1; i < gradients.size(); ++i) total = total + score(gradients[i]);
    return total;
  };
  Teams teams;
  for (const OpCase& c : op_cases()) {
    if (!has_gradient(c)) continue;
    INFO(c.name);
    const Instance fixed(c, DType::f64, false);

    const Function f =
        teams.reference.function({.inputs = fixed.inputs, .outputs = {score_of_gradients(fixed)}});
    std::vector<Array> expected;
    for (const std::size_t i : fixed.float_inputs()) {
      expected.push_back(finite_difference(
          fixed.values, i, [&](Tensors at) { return f(fixed.arguments(at))[0].item<double>(); }));
    }
    teams.each_way(c, [&](Team& team, bool sliced) {
      const Instance x(c, DType::f64, sliced);
      const auto got = x.evaluate(team, x.gradients(score_of_gradients(x)));
      for (std::size_t i = 0; i < got.size(); ++i) CHECK(mismatch(got[i], expected[i], 1e-6) == "");
    });
  }
}

}  // namespace
}  // namespace tutti::test
