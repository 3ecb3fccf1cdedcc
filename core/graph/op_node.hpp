#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/draft.hpp"
#include "graph/expression.hpp"
#include "spec/catalog.hpp"

namespace keel {

/// Where a node of a model file lands in the graph, and what it inherits from the blocks around it.
struct Surroundings {
  std::string path;            // "layers.3.mlp"
  std::string parameter_path;  // the same, without the numbers of shared repetitions
  std::vector<std::string> tags;
  Init init;
  int unit = -1;
};

struct OpNode {
  Value definition;
  Surroundings place;
  std::vector<TensorId> inputs;
  /// The tensor that an option such as `weight` names.
  std::function<TensorId(Value const&)> tensor_named;
};

struct OpContext {
  Catalog const& catalog;
  Names const& names;
  std::int64_t batch = 1;
  DType precision = DType::f32;
};

/// The site's attrs, with names for the optional inputs that it was given by position.
Value with_named_operands(OpDef const& op, OpSite const& site);

/// Adds a node's parameters and primitive nodes. Returns the tensors that its name stands for.
std::vector<TensorId> add_op_node(Draft& draft, OpNode const& node, OpContext const& context);

/// Reads {normal: STD}, {uniform: BOUND} or {constant: VALUE}.
Init read_init(Value const& setting, Names const& names);

}  // namespace keel
