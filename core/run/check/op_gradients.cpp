#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <set>

#include "device/device.hpp"
#include "device/runtime.hpp"
#include "graph/queries.hpp"
#include "ops/builtin.hpp"
#include "run/check/check.hpp"

namespace keel {
namespace {

/// Differences in fp32 are no finer than this, once an op has a kink as ReLU does.
constexpr double gradient_tolerance = 1e-2;
constexpr int directions = 6;

/// A whole tensor on the host. The floats of an int32 tensor hold its bits.
struct HostTensor {
  TensorType type;
  std::vector<float> values;
};
using HostTensors = std::vector<HostTensor>;

HostTensor zeros(TensorType const& type) {
  return {type, std::vector<float>((bytes(type) + 3) / 4)};
}

bool all_finite(HostTensors const& tensors) {
  return std::ranges::all_of(tensors, [](HostTensor const& tensor) {
    return tensor.type.dtype != DType::f32 ||
           std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); });
  });
}

double dot(HostTensor const& a, HostTensor const& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.values.size(); ++i) {
    sum += static_cast<double>(a.values[i]) * b.values[i];
  }
  return sum;
}

/// One node's kernels, run by themselves on made-up inputs.
class OpCheck {
 public:
  OpCheck(Catalog const& catalog, Graph const& graph, Node const& node)
      : catalog_(catalog), node_(node), site_(site_of(graph, node)) {}

  /// Equal for nodes that need only one check between them.
  std::string key() const {
    auto key = node_.op->name + to_string(node_.attrs);
    for (auto const& type : site_.inputs) key += to_string(type.dtype) + to_string(type.shape);
    return key;
  }

  std::string first_fault() {
    draw_inputs(false);
    // It may take a logarithm or a root.
    if (!all_finite(outputs_)) draw_inputs(true);
    if (!all_finite(outputs_)) return "its output is not finite for random inputs.";
    for (auto const& gradient : node_.op->gradients(site_)) {
      if (auto fault = check(gradient); !fault.empty()) return fault;
    }
    return {};
  }

 private:
  /// Integers are 0 or 1, which will do as indices, labels and masks alike.
  HostTensor random(TensorType const& type) {
    auto tensor = zeros(type);
    bool const matrix = type.leading == 0 && type.shape.size() > 1;
    std::normal_distribution<float> normal(0, matrix ? 1 / std::sqrt(type.shape.back()) : 1);
    for (float& value : tensor.values) {
      value = normal(engine_);
      std::int32_t const integer = value > 0 ? 1 : 0;
      if (type.dtype == DType::i32) std::memcpy(&value, &integer, sizeof value);
    }
    return tensor;
  }

  void draw_inputs(bool positive) {
    inputs_.clear();
    for (auto const& type : site_.inputs) {
      auto& input = inputs_.emplace_back(random(type));
      if (!positive || type.dtype == DType::i32) continue;
      for (float& value : input.values) value = 0.5F + 0.4F * std::tanh(value);
    }
    outputs_ = forward(inputs_);
  }

  HostTensors launch(std::string const& kernel, ScratchRule const& scratch,
                     HostTensors const& inputs, HostTensors outputs, bool accumulate) const {
    std::int64_t end = 0;
    auto const take = [&](std::int64_t size) {
      ArenaRange const range{Space::device, end, size};
      end += aligned(size);
      return range;
    };
    auto const state = take(sizeof(StepState));
    auto const workspace = take(scratch ? scratch(site_, this_target()) : 0);
    std::vector<ArenaRange> ranges;
    for (auto const& input : inputs) ranges.push_back(take(bytes(input.type)));
    for (auto const& output : outputs) ranges.push_back(take(bytes(output.type)));

    auto const device = make_device({.device_bytes = end});
    StepState const start;
    device->write(state, &start);
    std::vector<TensorRef> refs;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      bool const is_output = i >= inputs.size();
      auto const& tensor = is_output ? outputs[i - inputs.size()] : inputs[i];
      auto const& shape = tensor.type.shape;
      device->write(ranges[i], tensor.values.data());
      refs.push_back({device->address(ranges[i]), tensor.type, Shape(shape.size()), shape,
                      is_output && accumulate});
    }
    Launch call{.inputs = std::span(refs).first(inputs.size()),
                .outputs = std::span(refs).last(outputs.size()),
                .attrs = node_.attrs,
                .scratch = {device->address(workspace), static_cast<std::size_t>(workspace.bytes)},
                .step = {.step = 1, .examples = INT32_MAX},
                .state = reinterpret_cast<StepState*>(device->address(state))};
    device->launch(catalog_.kernels.at(kernel), call);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      device->read(ranges[inputs.size() + i], outputs[i].values.data());
    }
    return outputs;
  }

  HostTensors forward(HostTensors const& inputs) const {
    HostTensors outputs;
    for (auto const& type : site_.outputs) outputs.push_back(zeros(type));
    return launch(node_.op->name, node_.op->scratch, inputs, std::move(outputs), false);
  }

  /// The sum of the outputs weighted by `seeds`, with one input moved along a direction.
  double moved(Gradient const& gradient, HostTensors const& seeds, int input,
               HostTensor const& direction, float length) const {
    auto inputs = inputs_;
    for (std::size_t i = 0; i < direction.values.size(); ++i) {
      inputs[input].values[i] += length * direction.values[i];
    }
    auto const outputs = forward(inputs);
    double sum = 0;
    for (std::size_t i = 0; i < seeds.size(); ++i) sum += dot(seeds[i], outputs[gradient.from[i]]);
    return sum;
  }

  /// Long steps suffer from curvature and short ones from rounding, so the best of three counts.
  double relative_error(Gradient const& gradient, HostTensors const& seeds, int input,
                        HostTensor const& claimed) {
    double best = INFINITY;
    for (float const length : {1e-3F, 1e-2F, 1e-4F}) {
      double errors = 0;
      double slopes = 0;
      for (int i = 0; i < directions; ++i) {
        auto const direction = random(site_.inputs[input]);
        double const slope = (moved(gradient, seeds, input, direction, length) -
                              moved(gradient, seeds, input, direction, -length)) /
                             (2.0 * length);
        errors += std::pow(dot(claimed, direction) - slope, 2);
        slopes += slope * slope;
      }
      best = std::min(best, errors == 0 ? 0 : std::sqrt(errors / slopes));
      if (best <= gradient_tolerance) break;
    }
    return best;
  }

  std::string check(Gradient const& gradient) {
    HostTensors seeds;
    for (int const output : gradient.from) seeds.push_back(random(site_.outputs[output]));
    auto operands = seeds;
    for (int const input : gradient.saved_inputs) operands.push_back(inputs_[input]);
    for (int const output : gradient.saved_outputs) operands.push_back(outputs_[output]);

    // The outputs start as rubbish, as they do in an arena.
    HostTensors before;
    for (int const input : gradient.of) before.push_back(random(site_.inputs[input]));
    auto const claimed = gradient.kernel.empty()
                             ? HostTensors(gradient.of.size(), seeds[0])
                             : launch(gradient.kernel, gradient.scratch, operands, before, false);
    for (std::size_t i = 0; i < claimed.size(); ++i) {
      double const error = relative_error(gradient, seeds, gradient.of[i], claimed[i]);
      if (error <= gradient_tolerance) continue;
      return fmt::format(
          "the gradient of its input {} is {:.3g}% away from finite differences, where {:g}% is "
          "allowed. Look at the kernel '{}'.",
          gradient.of[i], 100 * error, 100 * gradient_tolerance,
          gradient.kernel.empty() ? node_.op->name : gradient.kernel);
    }
    if (gradient.kernel.empty() || !gradient.accumulates) return {};

    auto rest = launch(gradient.kernel, gradient.scratch, operands, before, true);
    for (std::size_t i = 0; i < rest.size(); ++i) {
      double const size = dot(rest[i], rest[i]);
      for (std::size_t j = 0; j < rest[i].values.size(); ++j) {
        rest[i].values[j] -= before[i].values[j] + claimed[i].values[j];
      }
      if (dot(rest[i], rest[i]) <= 1e-8 * size) continue;
      return fmt::format(
          "the kernel '{}' is declared to accumulate, but does not add to the gradient of input {} "
          "when TensorRef::accumulate is set.",
          gradient.kernel, gradient.of[i]);
    }
    return {};
  }

  Catalog const& catalog_;
  Node const& node_;
  OpSite site_;
  std::mt19937 engine_;
  HostTensors inputs_;
  HostTensors outputs_;
};

}  // namespace

std::string check_plugin_ops(Experiment const& experiment, CheckLog const& log) {
  Catalog builtin;
  add_builtin_ops(builtin);
  auto spec = plain_spec(experiment);
  spec.train.precision = DType::f32;
  spec.train.same_bits = false;
  spec.train.micro_batch = std::min<std::int64_t>(spec.train.batch, 2);
  auto const graph = experiment.job(spec, 1, this_target()).graph;

  std::set<std::string> seen;
  for (auto const& node : graph.nodes) {
    if (builtin.ops.contains(node.op->name) || !node.op->gradients) continue;
    OpCheck check(experiment.catalog(), graph, node);
    if (!seen.insert(check.key()).second) continue;
    auto const where = fmt::format("op '{}' at {}: ", node.op->name, node.name);
    if (auto const fault = check.first_fault(); !fault.empty()) return where + fault;
    log(where + "gradients match finite differences");
  }
  return {};
}

}  // namespace keel
