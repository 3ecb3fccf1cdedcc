#include <keel/loss.hpp>

namespace keel {

Formula operator+(Formula x, Formula y) {
  return {x.loss, x.loss->apply("add", {x.tensor, y.tensor})};
}

Formula operator*(Formula x, Formula y) {
  return {x.loss, x.loss->apply("multiply", {x.tensor, y.tensor})};
}

Formula operator*(double factor, Formula x) {
  return {x.loss, x.loss->apply("scale", {x.tensor}, {{"factor", factor}})};
}

Formula operator+(Formula x, double number) {
  return x + Formula{x.loss, x.loss->apply("constant", {}, {{"value", Value::list({number})}})};
}

std::vector<Formula> LossBuilder::entries(TensorId tensor) {
  std::vector<Formula> all;
  while (std::ssize(all) < type(tensor).shape.at(1))
    all.push_back({this, apply("select", {tensor}, {{"axis", 1}, {"index", std::ssize(all)}})});
  return all;
}

}  // namespace keel
