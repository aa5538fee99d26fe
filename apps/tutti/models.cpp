#include "models.hpp"

#include <map>

#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app {
namespace {

Expr logreg(const nn::Module& net, const Expr& x, std::int64_t classes) {
  return nn::linear(net["fc1"], flatten(x, 1), classes);
}

Expr mlp(const nn::Module& net, const Expr& x, std::int64_t classes) {
  Expr hidden = relu(nn::linear(net["fc1"], flatten(x, 1), 256));
  hidden = relu(nn::linear(net["fc2"], hidden, 256));
  return nn::linear(net["fc3"], hidden, classes);
}

const std::map<std::string, Model> models{{"logreg", logreg}, {"mlp", mlp}};

}  // namespace

Model find_model(const std::string& name) {
  const auto found = models.find(name);
  if (found == models.end()) fail("unknown model '", name, "'; choose from ", model_names());
  return found->second;
}

std::string model_names() { return names_in(models); }

}  // namespace tutti::app
