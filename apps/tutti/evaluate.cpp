#include "evaluate.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::app {

Array predict_all(Trainer& trainer, const Split& data, std::int64_t batch_size) {
  Array classes = zeros<std::int64_t>({data.size()});
  for (std::int64_t first = 0; first < data.size(); first += batch_size) {
    const Array part = trainer.predict(data, {first, std::min(first + batch_size, data.size())});
    std::ranges::copy(part.values<std::int64_t>(), classes.values<std::int64_t>().data() + first);
  }
  return classes;
}

double accuracy(const Array& predicted, const Array& labels) {
  const auto guesses = predicted.values<std::int64_t>();
  const double correct =
      std::inner_product(guesses.begin(), guesses.end(), labels.values<std::int64_t>().data(), 0.0,
                         std::plus(), std::equal_to());
  return correct / static_cast<double>(labels.size());
}

}  // namespace tutti::app
