#include "reference_optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace keel::test {
namespace {

using Values = std::vector<double>;

Value or_else(Value const& given, Value const& otherwise) {
  return given.is_null() ? otherwise : given;
}

Values transposed(Values const& x, std::size_t rows) {
  Values y(x.size());
  auto const columns = x.size() / rows;
  for (std::size_t i = 0; i < x.size(); ++i) y[i % columns * rows + i / columns] = x[i];
  return y;
}

Values product(Values const& a, Values const& b, std::size_t rows) {
  auto const inner = a.size() / rows;
  auto const columns = b.size() / inner;
  Values c(rows * columns);
  for (std::size_t i = 0; i < c.size(); ++i) {
    for (std::size_t k = 0; k < inner; ++k) {
      c[i] += a[i / columns * inner + k] * b[k * columns + i % columns];
    }
  }
  return c;
}

Values newton_schulz(Values x, std::size_t rows, std::int64_t steps) {
  double squares = 0;
  for (double const value : x) squares += value * value;
  for (double& value : x) value /= std::max(std::sqrt(squares), 1e-7);
  for (std::int64_t step = 0; step < steps; ++step) {
    auto const gram = product(x, transposed(x, rows), rows);
    auto const cube = product(gram, x, rows);
    auto const fifth = product(gram, cube, rows);
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = 3.4445 * x[i] - 4.7750 * cube[i] + 2.0315 * fifth[i];
    }
  }
  return x;
}

void muon_step(ReferenceOptimizer& self, Values const& gradient, double lr) {
  double const mu = or_else(self.options["momentum"], 0.95).number();
  bool const nesterov = or_else(self.options["nesterov"], true).boolean();
  Values direction;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    self.first[i] = mu * self.first[i] + (1 - mu) * gradient[i];
    direction.push_back(nesterov ? (1 - mu) * gradient[i] + mu * self.first[i] : self.first[i]);
  }
  direction = newton_schulz(direction, self.rows, or_else(self.options["ns_steps"], 5).integer());
  auto const rows = static_cast<double>(self.rows);
  double const columns = static_cast<double>(gradient.size()) / rows;
  double const scale = self.options["scale"] == Value("original")
                           ? std::sqrt(std::max(1.0, rows / columns))
                           : 0.2 * std::sqrt(std::max(rows, columns));
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    self.weight[i] = self.weight[i] * (1 - lr * self.weight_decay) - lr * scale * direction[i];
  }
}

}  // namespace

void ReferenceOptimizer::step(Values const& gradient, double lr) {
  first.resize(weight.size());
  second.resize(weight.size());
  ++updates;
  if (name == "muon") return muon_step(*this, gradient, lr);

  double const mu = or_else(options["momentum"], 0.9).number();
  bool const nesterov = or_else(options["nesterov"], false).boolean();
  auto const betas = or_else(options["betas"], Value::list({0.9, 0.999}));
  double const beta1 = betas.items()[0].number();
  double const beta2 = betas.items()[1].number();
  double const eps = or_else(options["eps"], 1e-8).number();
  for (std::size_t i = 0; i < weight.size(); ++i) {
    double const g = gradient[i] + (name == "adamw" ? 0 : weight_decay * weight[i]);
    if (name == "sgd") {
      weight[i] -= lr * g;
    } else if (name == "momentum") {
      first[i] = mu * first[i] + g;
      weight[i] -= lr * (nesterov ? g + mu * first[i] : first[i]);
    } else if (name == "adam" || name == "adamw") {
      if (name == "adamw") weight[i] *= 1 - lr * weight_decay;
      first[i] = beta1 * first[i] + (1 - beta1) * g;
      second[i] = beta2 * second[i] + (1 - beta2) * g * g;
      double const mean = first[i] / (1 - std::pow(beta1, updates));
      double const square = second[i] / (1 - std::pow(beta2, updates));
      weight[i] -= lr * mean / (std::sqrt(square) + eps);
    } else {
      throw std::invalid_argument("no reference for the optimizer " + name);
    }
  }
}

}  // namespace keel::test
