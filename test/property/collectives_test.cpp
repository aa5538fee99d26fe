// Random sequences of collectives, on random dtypes and ragged shapes, against plain loops.
#include <algorithm>
#include <array>

#include "test/property/cases.hpp"

namespace tutti::test {
namespace {

double folded(Reduce op, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  if (op == Reduce::max) return std::max(a, b);
  if (op == Reduce::min) return std::min(a, b);
  return op == Reduce::prod ? a * b : a + b;
}

// Two variables of [n, columns] on a team, beside what each rank should hold.
class Model {
 public:
  Model(Team& team, std::uint64_t seed) : team_(team), dice_(seed) {
    for (Variable& variable : variables_) {
      variable.dtype = static_cast<DType>(dice_.between(0, 5));
      variable.columns = dice_.among(std::array{1, 3, 17, 1100});
      const Array initial = random_value(variable, 2);
      list_.push_back(shared("v", initial, {Dim("n"), variable.columns}));
      variable.copies.assign(team.size(), doubles(initial));
    }
  }

  void step() {
    switch (dice_.between(0, 6)) {
      case 0: set(dice_.between(0, team_.size() - 1), dice_.between(0, 4)); break;
      case 1: broadcast_value(); break;
      case 2:
        team_.broadcast(list_);
        for (Variable& v : variables_) v.copies.assign(team_.size(), Doubles(v.copies[0]));
        break;
      case 3: scatter(); break;
      case 4:
        if (variables_[0].joined().size() + variables_[1].joined().size() > 100'000) break;
        team_.all_gather(list_);
        for (Variable& v : variables_) v.copies.assign(team_.size(), v.joined());
        break;
      default: reduce();
    }
    verify();
  }

 private:
  struct Variable {
    Doubles joined() const {
      Doubles all;
      for (const Doubles& copy : copies) all.insert(all.end(), copy.begin(), copy.end());
      return all;
    }
    bool is_float() const { return dtype == DType::f32 || dtype == DType::f64; }

    DType dtype{};
    std::int64_t columns = 0;
    std::vector<Doubles> copies;
  };

  // Small whole numbers, so that sums and products are exact, and a NaN now and then.
  Array random_value(const Variable& variable, std::int64_t length) {
    Array value = zeros<double>({length, variable.columns});
    for (double& element : value.values<double>()) {
      element = variable.is_float() && dice_.one_in(50) ? NAN : dice_.between(-3, 3);
    }
    return value.astype(variable.dtype);
  }

  std::vector<Array> random_values(std::int64_t length) {
    return {random_value(variables_[0], length), random_value(variables_[1], length)};
  }

  void set(int rank, std::int64_t length) {
    const auto values = random_values(length);
    team_.set(list_, values, rank);
    for (int i = 0; i < 2; ++i) variables_[i].copies[rank] = doubles(values[i]);
  }

  void broadcast_value() {
    const auto values = random_values(dice_.between(0, 4));
    team_.broadcast(list_, values);
    for (int i = 0; i < 2; ++i) variables_[i].copies.assign(team_.size(), doubles(values[i]));
  }

  void scatter() {
    const auto values = random_values(5);
    std::vector<std::int64_t> indices(dice_.between(0, 11));
    for (std::int64_t& index : indices) index = dice_.between(0, 4);
    team_.scatter(list_, values, indices);
    for (int i = 0; i < 2; ++i) {
      auto next = indices.begin();
      for (int rank = 0; rank < team_.size(); ++rank) {
        Doubles& copy = variables_[i].copies[rank] = {};
        const std::int64_t ranks_left = team_.size() - rank;
        for (std::int64_t count = (indices.end() - next + ranks_left - 1) / ranks_left; count > 0;
             --count, ++next) {
          for (const double element : doubles(values[i].slice(*next, *next + 1)))
            copy.push_back(element);
        }
      }
    }
  }

  void reduce() {
    const std::int64_t length = dice_.between(0, 4);
    for (int rank = 0; rank < team_.size(); ++rank) set(rank, length);
    const auto op = static_cast<Reduce>(dice_.between(0, 4));
    const bool to_all = dice_.one_in(2);
    const std::string error =
        error_of([&] { to_all ? team_.all_reduce(list_, op) : void(team_.reduce(list_, op)); });
    const bool allowed = std::ranges::all_of(variables_, [&](const Variable& v) {
      if (op == Reduce::avg) return v.is_float();
      return op == Reduce::max || op == Reduce::min ||
             (v.dtype != DType::boolean && v.dtype != DType::u8);
    });
    REQUIRE_MESSAGE(error.empty() == allowed, error);
    if (!allowed) return;
    for (Variable& v : variables_) {
      Doubles& total = v.copies[0];
      for (std::size_t i = 0; i < total.size(); ++i) {
        for (int rank = 1; rank < team_.size(); ++rank)
          total[i] = folded(op, total[i], v.copies[rank][i]);
        if (op == Reduce::avg) total[i] /= team_.size();
      }
      if (to_all) v.copies.assign(team_.size(), Doubles(total));
    }
  }

  void verify() {
    const auto shapes = team_.shapes(list_);
    const auto joined = team_.gather(list_, Join::concat);
    const int rank = dice_.between(0, team_.size() - 1);
    const auto one = team_.get(list_, rank);
    for (int i = 0; i < 2; ++i) {
      const Variable& v = variables_[i];
      CHECK(joined[i].dtype() == v.dtype);
      REQUIRE(near(doubles(joined[i]), v.joined(), 1e-6));
      CHECK(near(doubles(one[i]), v.copies[rank], 1e-6));
      for (int r = 0; r < team_.size(); ++r)
        CHECK(shapes[i][r] == Shape{std::ssize(v.copies[r]) / v.columns, v.columns});
      if (std::ranges::count(shapes[i], shapes[i][0]) == team_.size()) {
        CHECK(team_.gather(list_[i]).shape() == Shape{team_.size(), shapes[i][0][0], v.columns});
      } else {
        check_error([&] { team_.gather(list_[i]); }, {"'v'", "concat"});
        check_error([&] { team_.all_reduce(list_[i], Reduce::max); }, {"'v'", "not equal"});
      }
    }
  }

  Team& team_;
  Dice dice_;
  std::array<Variable, 2> variables_;
  std::vector<Shared> list_;
};

}  // namespace

TEST_CASE("every collective matches plain loops, for any dtype and ragged shapes") {
  for (int workers = 1; workers <= (device() == DeviceKind::cuda ? 3 : 7); ++workers) {
    Team team = team_of(workers);
    for (int seed = 0; seed < case_count(20, 8); ++seed) {
      INFO(workers, " workers, seed ", seed);
      Model model(team, 100 * seed + workers);
      for (int step = 0; step < 8; ++step) model.step();
    }
  }
}

}  // namespace tutti::test
