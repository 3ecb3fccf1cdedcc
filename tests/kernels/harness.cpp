#include "harness.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "device/runtime.hpp"
#include "graph/op_node.hpp"
#include "reference.hpp"
#include "spec/yaml.hpp"

namespace keel::test {
namespace {

class Recorder : public NodeBuilder {
 public:
  Recorder(OpCase const& node, DType precision, Catalog const& catalog)
      : catalog_(catalog),
        precision_(precision),
        positive_(node.positive),
        attrs_(
            resolve(catalog.ops.at(node.op).options, parse_yaml(node.options, "case"), node.op)) {
    for (auto const& input : node.inputs) {
      bool const is_int = input.type.dtype == DType::i32;
      inputs_.push_back(is_int ? add(input)
                               : add_random({precision, input.type.shape, input.type.leading}));
    }
  }

  std::vector<TensorId> const& inputs() const override { return inputs_; }
  Value const& attrs() const override { return attrs_; }
  TensorType type(TensorId tensor) const override { return tensors_[tensor].type; }
  DType precision() const override { return precision_; }
  TensorId parameter(ParameterSpec const& spec) override {
    return add_random({precision_, spec.shape});
  }

  std::vector<TensorId> emit(std::string const& op, std::vector<TensorId> inputs,
                             Value attrs) override {
    Primitive node{&catalog_.ops.at(op), {.attrs = attrs}};
    for (auto const input : inputs) {
      node.inputs.push_back(tensors_[input]);
      node.site.inputs.push_back(type(input));
    }
    node.site.attrs = with_named_operands(*node.op, node.site);
    node.site.outputs = node.op->infer(node.site);
    std::vector<TensorId> outputs;
    for (auto const& output : node.site.outputs) outputs.push_back(add_random(output));
    // Later nodes may take them as indices.
    if (node.op->choice) tensors_[outputs[0]] = reference(op, node.site, node.inputs)[0];
    nodes.push_back(node);
    return outputs;
  }

  std::vector<Primitive> nodes;

 private:
  TensorId add(Array const& array) {
    tensors_.push_back(array);
    return static_cast<TensorId>(tensors_.size()) - 1;
  }
  TensorId add_random(TensorType const& of) {
    auto array = random_array(of, tensors_.size(), 1.5);
    for (auto& value : array.values) value = positive_ ? std::max(std::abs(value), 0.5) : value;
    return add(array);
  }

  Catalog const& catalog_;
  DType precision_;
  bool positive_;
  Value attrs_;
  Arrays tensors_;
  std::vector<TensorId> inputs_;
};

std::vector<Gradient> gradients_of(Primitive const& node) {
  return node.op->gradients ? node.op->gradients(node.site) : std::vector<Gradient>{};
}

/// The coarsest dtype's, since a result is no better than what was saved for it.
double tolerance_of(Primitive const& node) {
  double most = 0;
  for (auto const& type : node.site.inputs) most = std::max(most, tolerance(type.dtype));
  for (auto const& type : node.site.outputs) most = std::max(most, tolerance(type.dtype));
  return most;
}

/// Random, but for outputs that are only statistics and for elements that are not finite.
Arrays output_gradients(Primitive const& node, Arrays const& outputs) {
  Arrays all(node.site.outputs.begin(), node.site.outputs.end());
  for (auto const& gradient : gradients_of(node)) {
    for (int const i : gradient.from) {
      all[i] = random_array(outputs[i].type, 100 + i);
      for (Index j = 0; j < all[i].size(); ++j) {
        if (std::isinf(outputs[i].values[j])) all[i].values[j] = 0;
      }
    }
  }
  return all;
}

/// The slope of Σ d_outputs × reference along a direction of one input.
double finite_difference(Primitive const& node, Arrays const& d_outputs, int input,
                         Array const& direction) {
  constexpr double step = 1e-6;
  double slope = 0;
  for (double const sign : {1, -1}) {
    auto moved = node.inputs;
    for (Index i = 0; i < direction.size(); ++i)
      moved[input].values[i] += sign * step * direction.values[i];
    auto const outputs = reference(node.op->name, node.site, moved);
    for (std::size_t o = 0; o < outputs.size(); ++o) {
      for (Index i = 0; i < outputs[o].size(); ++i) {
        if (d_outputs[o].values[i] != 0)
          slope += sign * d_outputs[o].values[i] * outputs[o].values[i] / (2 * step);
      }
    }
  }
  return slope;
}

/// Along a random direction, a gradient's error shows at about the size of its norm.
void check_gradient(Primitive const& node, Arrays const& d_outputs, int input,
                    Array const& gradient) {
  INFO("the gradient of input ", input);
  for (std::uint64_t const seed : {200, 201}) {
    auto const direction = random_array({DType::f32, gradient.type.shape}, seed);
    double slope = 0;
    for (Index i = 0; i < gradient.size(); ++i) slope += gradient.values[i] * direction.values[i];
    CHECK(std::abs(slope - finite_difference(node, d_outputs, input, direction)) <=
          3 * tolerance_of(node) * norm(gradient));
  }
}

void check_same_bits(KernelCall const& call, Arrays const& expected) {
  auto const results = run(call);
  for (std::size_t i = 0; i < results.size(); ++i) CHECK(same_bits(results[i], expected[i]));
}

/// At other addresses, and in each declared place.
void check_places(KernelCall call, std::vector<InPlace> const& in_place) {
  auto const plain = run(call);
  call.shift = 8;
  check_same_bits(call, plain);
  for (auto const& pair : in_place) {
    if (bytes(call.inputs[pair.input].type) != bytes(call.outputs[pair.output].type)) continue;
    INFO("output ", pair.output, " in the place of input ", pair.input);
    call.in_place = {pair};
    check_same_bits(call, plain);
  }
}

void check_accumulation(KernelCall call) {
  INFO("accumulating");
  auto expected = run(call);
  call.accumulate = true;
  for (auto& output : call.outputs) output = random_array(output.type, 300);
  auto const results = run(call);
  for (std::size_t o = 0; o < results.size(); ++o) {
    for (Index i = 0; i < results[o].size(); ++i)
      expected[o].values[i] += call.outputs[o].values[i];
    check_close(results[o], expected[o], tolerance(results[o].type.dtype));
  }
}

/// The index in the whole tensor of a window's element.
Index whole_index(Array const& window, Index i) {
  auto at = coordinates(i, window.type.shape);
  for (std::size_t dim = 0; dim < at.size(); ++dim) at[dim] += window.offset[dim];
  return flat_index(at, window.whole);
}

Arrays windows(Arrays arrays, std::vector<Placement> const& placements, int rank, int degree) {
  REQUIRE(arrays.size() == placements.size());
  for (std::size_t a = 0; a < arrays.size(); ++a) {
    if (!placements[a].is_split()) continue;
    auto const whole = arrays[a];
    auto& part = arrays[a];
    int const dim = placements[a].dim;
    auto const start = [&](Index of) {
      return whole.dim(dim) / degree * of + std::min(of, whole.dim(dim) % degree);
    };
    part.offset[dim] = start(rank);
    part.type.shape[dim] = start(rank + 1) - start(rank);
    part.values.resize(elements(part.type.shape));
    for (Index i = 0; i < part.size(); ++i) part.values[i] = whole.values[whole_index(part, i)];
  }
  return arrays;
}

/// Windows land in their places, and whole tensors add up.
void merge(Array const& part, Array& total, bool exponentials) {
  for (Index i = 0; i < part.size(); ++i) {
    double& value = total.values[whole_index(part, i)];
    value = exponentials ? std::log(std::exp(value) + std::exp(part.values[i]))
                         : value + part.values[i];
  }
}

struct Results {
  Arrays outputs;
  std::map<int, Array> gradients;
};

void check_split(Primitive const& node, Split const& split, int degree, Arrays const& d_outputs,
                 Results const& whole) {
  Results merged;
  for (std::size_t i = 0; i < whole.outputs.size(); ++i) {
    merged.outputs.emplace_back(whole.outputs[i].type,
                                split.outputs[i] == Placement::log_partial() ? -INFINITY : 0);
  }
  for (auto const& entry : whole.gradients)
    merged.gradients[entry.first] = Array(entry.second.type);

  for (int rank = 0; rank < degree; ++rank) {
    auto local = node;
    local.inputs = windows(node.inputs, split.inputs, rank, degree);
    auto const outputs = windows(whole.outputs, split.outputs, rank, degree);
    for (std::size_t i = 0; i < local.inputs.size(); ++i)
      local.site.inputs[i] = local.inputs[i].type;
    for (std::size_t i = 0; i < outputs.size(); ++i) local.site.outputs[i] = outputs[i].type;
    auto call = forward_call(local);
    call.outputs = outputs;
    auto const parts = run(call);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      merge(parts[i], merged.outputs[i], split.outputs[i] == Placement::log_partial());
    }
    auto const incoming = windows(d_outputs, split.outputs, rank, degree);
    for (auto const& gradient : gradients_of(node)) {
      auto const results = gradient.kernel.empty()
                               ? Arrays{incoming[gradient.from[0]]}
                               : run(gradient_call(local, gradient, outputs, incoming));
      for (std::size_t i = 0; i < results.size(); ++i)
        merge(results[i], merged.gradients[gradient.of[i]], false);
    }
  }
  for (std::size_t i = 0; i < merged.outputs.size(); ++i)
    check_close(merged.outputs[i], whole.outputs[i], tolerance_of(node));
  for (auto const& entry : whole.gradients)
    check_close(merged.gradients[entry.first], entry.second, tolerance_of(node));
}

}  // namespace

Array floats(Shape const& shape, int leading) { return Array({DType::f32, shape, leading}); }

Array ints(Shape const& shape, std::vector<int> const& values) {
  Array array({DType::i32, shape, static_cast<int>(shape.size())});
  for (Index i = 0; i < array.size(); ++i) array.values[i] = values[i % values.size()];
  return array;
}

std::vector<Primitive> build(OpCase const& node, DType precision, Catalog const& catalog) {
  Recorder recorder(node, precision, catalog);
  if (auto const& rule = catalog.ops.at(node.op).build) {
    rule(recorder);
  } else {
    recorder.emit(node.op, recorder.inputs(), recorder.attrs());
  }
  return recorder.nodes;
}

KernelCall forward_call(Primitive const& node) {
  return {.kernel = builtins().kernels.at(node.op->name),
          .attrs = node.site.attrs,
          .inputs = node.inputs,
          .outputs = {node.site.outputs.begin(), node.site.outputs.end()},
          .scratch_bytes = node.op->scratch ? node.op->scratch(node.site, this_target()) : 0};
}

KernelCall gradient_call(Primitive const& node, Gradient const& gradient, Arrays const& outputs,
                         Arrays const& d_outputs) {
  KernelCall call{.kernel = builtins().kernels.at(gradient.kernel), .attrs = node.site.attrs};
  for (int const i : gradient.from) call.inputs.push_back(d_outputs[i]);
  for (int const i : gradient.saved_inputs) call.inputs.push_back(node.inputs[i]);
  for (int const i : gradient.saved_outputs) call.inputs.push_back(outputs[i]);
  for (int const i : gradient.of) {
    call.outputs.push_back(node.inputs[i]);
    if (gradient.fp32) call.outputs.back().type.dtype = DType::f32;
  }
  if (gradient.scratch) call.scratch_bytes = gradient.scratch(node.site, this_target());
  return call;
}

std::map<int, Array> backward(Primitive const& node, Arrays const& outputs,
                              Arrays const& d_outputs) {
  std::map<int, Array> all;
  for (auto const& gradient : gradients_of(node)) {
    auto const results = gradient.kernel.empty()
                             ? Arrays{d_outputs[gradient.from[0]]}
                             : run(gradient_call(node, gradient, outputs, d_outputs));
    for (std::size_t i = 0; i < results.size(); ++i) all[gradient.of[i]] = results[i];
  }
  return all;
}

/// One unit in the last place for 16 bits, and room for the order of long sums in fp32.
double tolerance(DType dtype) {
  if (dtype == DType::bf16) return 0x1p-7;
  return dtype == DType::f16 ? 0x1p-10 : 2e-6;
}

void check_close(Array const& result, Array const& truth, double share) {
  CHECK(distance(result, truth) <= share * norm(truth));
}

void check_primitive(Primitive const& node) {
  INFO("primitive ", node.op->name);
  Results whole{run(forward_call(node))};
  auto const truth = reference(node.op->name, node.site, node.inputs);
  for (std::size_t i = 0; i < truth.size(); ++i)
    check_close(whole.outputs[i], truth[i], tolerance(truth[i].type.dtype));
  check_places(forward_call(node), node.op->in_place);

  auto const d_outputs = output_gradients(node, whole.outputs);
  whole.gradients = backward(node, whole.outputs, d_outputs);
  for (auto const& entry : whole.gradients)
    check_gradient(node, d_outputs, entry.first, entry.second);
  for (auto const& gradient : gradients_of(node)) {
    if (gradient.kernel.empty()) continue;
    INFO("kernel ", gradient.kernel);
    auto const call = gradient_call(node, gradient, whole.outputs, d_outputs);
    check_places(call, gradient.in_place);
    if (gradient.accumulates) check_accumulation(call);
  }

  REQUIRE(static_cast<bool>(node.op->splits));
  // Splits differ in indices, not in rounding, so 16 bits need only one degree.
  for (int degree = tolerance_of(node) > tolerance(DType::f32) ? 3 : 2; degree <= 3; ++degree) {
    for (auto const& split : node.op->splits(node.site, degree)) {
      INFO("over ", degree, " ranks from ", to_string(split.inputs[0]), " to ",
           to_string(split.outputs[0]));
      check_split(node, split, degree, d_outputs, whole);
    }
  }
}

}  // namespace keel::test
