#pragma once

#include <keel/op.hpp>
#include <string>
#include <utility>
#include <vector>

namespace keel {

struct Tensor {
  std::string name;
  TensorType type;
};

struct Node {
  std::string name;  // unique; also keys its random stream
  OpDef const* op = nullptr;
  Value attrs;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  std::vector<std::string> tags;  // its own and its enclosing blocks'
  int unit = 0;                   // index into Graph::units, never falling along Graph::nodes
  int layer = -1;                 // which top-level block or repetition it is in, if any
};

/// Float inputs are fed as fp32, whatever the precision.
struct Input {
  TensorId tensor = 0;
  bool wants_gradient = false;
};

struct Parameter {
  TensorId tensor = 0;  // its name is the tensor's
  Role role = Role::matrix;
  Init init;                   // never Init::Kind::model
  int split_hint = -1;         // a dimension, from the node's `split:`
  std::vector<int> even_dims;  // as in ParameterSpec
  std::int64_t rows = 1;       // seen as a matrix
  bool frozen = false;
};

/// How data is turned into inputs.
enum class Task { generic, causal_lm, masked_lm, classification };

/// A model's forward pass over one micro-batch of all ranks, with whole tensors.
struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  // producers before readers
  std::vector<Input> inputs;
  std::vector<Parameter> parameters;
  std::vector<std::string> units;  // names of the top-level nodes and repetitions
  int layers = 0;
  Task task = Task::generic;
  /// One value for each item, batch first. The step's loss is their mean over the counted items.
  TensorId loss = -1;
  /// Like `loss`, but computed only in evaluation, where each is reported as valid_<name>.
  std::vector<std::pair<std::string, TensorId>> metrics;
  TensorId logits = -1;  // what sampling reads, if the model has it
};

}  // namespace keel
