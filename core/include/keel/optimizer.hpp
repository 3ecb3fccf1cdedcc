#pragma once

#include <functional>
#include <keel/format.hpp>
#include <keel/launch.hpp>
#include <keel/options.hpp>
#include <string>
#include <vector>

namespace keel {

/// State that an optimizer keeps for each parameter. It starts at zero.
struct Slot {
  std::string name;
  DType dtype = DType::f32;
  Shape shape = {};  // for whole matrices only; empty: the parameter's own
  /// How it is stored under `optimizer.state: int8`. Kernels find the outcome in its type.
  Encoding encoding = Encoding::plain;

  Format format() const { return {dtype, encoding}; }
};

struct ParameterInfo {
  std::string name;
  Shape shape;  // whole, and factored as in [heads, head_dim, hidden]
  Role role = Role::matrix;
  std::int64_t rows = 0;  // seen as a matrix
  std::int64_t columns = 0;
};

/// What a spec gets if it states no rate or schedule. These are Adam's rates for a model of up to
/// 200M parameters; Keel lowers them for larger ones.
struct DefaultRates {
  double from_scratch = 1e-3;
  double pretrained = 2e-5;  // all weights of a pretrained model
  double adapters = 5e-4;
  double classifier = 1e-4;  // a pretrained model with a classifier's head
  bool decay = true;         // false for an optimizer that needs no falling rate
};

/// What the compiler knows of an optimizer. <keel/update_rule.hpp> makes one from an update rule.
///
/// The kernels get as attrs the optimizer's options, with `lr_ratio`, `weight_decay` and `sparse`
/// (see OpDef::sparse_input) set for the parameter. Tensors are flat runs of one parameter, or
/// [rows, columns] for whole matrices.
///   update:  inputs {gradient, sums, scalars if any};
///            outputs {fp32 weight, slots..., 16-bit weight if any}
///   measure: inputs {gradient, fp32 weight, slots...}; outputs {sums}, always accumulated
///   advance: inputs {sums}; outputs {scalars}
/// `sums` is fp64 and may be empty. The true gradient is gradient × StepState's unscale × clip.
struct OptimizerDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  double default_weight_decay = 0;
  std::function<std::vector<Slot>(ParameterInfo const&, Value const& options)> slots = {};
  Kernel update = {};
  /// How many sums over a whole parameter `update` needs. The core completes them across ranks.
  int sums = 0;
  Kernel measure = {};
  /// If set, the optimizer gets the parameters that this accepts, each whole, and `fallback`
  /// gets the others, with the options that the two have in common.
  std::function<bool(ParameterInfo const&)> whole_matrices = {};
  std::string fallback = {};
  /// Bytes for any of its kernels, given the number of elements that it is handed.
  std::function<std::int64_t(ParameterInfo const&, std::int64_t elements, Target const&)> scratch =
      {};
  /// How many fp64 numbers it keeps for each parameter from step to step. They start at zero, and
  /// `advance` changes them once a step, between `measure` and `update`.
  int scalars = 0;
  Kernel advance = {};
  /// The fp32 slot, if any, that holds the weights to evaluate and export, such as an average. It
  /// starts as a copy of the weight. Not for whole matrices.
  std::string evaluated_slot = {};
  /// `update` treats each element by itself, so one call may span parameters with equal attrs.
  bool elementwise = false;
  /// Of the matrix products in one update of a whole matrix, for its predicted time.
  std::function<double(ParameterInfo const&, Value const& options)> flops = {};
  DefaultRates default_rates = {};
  /// Whether it leaves alone the rows of a `sparse` parameter that no token touched.
  std::function<bool(Value const& options)> lazy = {};
};

}  // namespace keel
