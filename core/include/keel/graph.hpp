#pragma once

#include <keel/op.hpp>
#include <string>
#include <vector>

namespace keel {

struct ObjectiveDef;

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

/// What the data layer puts into an input. `other` is filled only from a field of its name.
enum class InputRole {
  other,
  ids,
  labels,
  attention_mask,
  token_types,
  positions,
  groups,      // for each token, the entry of its example that it adds to; negative for none
  reference,   // what the reference model makes of Input::source
  batch_mean,  // the mean of Input::source over a step's examples
};

/// Float inputs are fed as fp32, whatever the precision.
struct Input {
  TensorId tensor = 0;
  bool wants_gradient = false;
  InputRole role = InputRole::other;
  TensorId source = -1;
};

struct Parameter {
  TensorId tensor = 0;  // its name is the tensor's
  Role role = Role::matrix;
  Init init;                   // never Init::Kind::model
  int split_hint = -1;         // a dimension, from the node's `split:`
  std::vector<int> even_dims;  // as in ParameterSpec
  std::int64_t rows = 1;       // seen as a matrix
  bool frozen = false;
  std::int64_t experts = 0;  // as in ParameterSpec, like the next
  std::int64_t active_experts = 0;
  std::string transform = {};  // the one that added it, if any; Keel sets this
};

/// Which items count. The marks are int32, and their shape begins that of the items.
struct Count {
  enum class Kind {
    all,
    labels,  // those whose mark is not ignored_label
    mask,    // those whose mark is not 0
  };
  Kind kind = Kind::all;
  TensorId marks = -1;

  bool operator==(Count const&) const = default;
};

/// A factor times the mean, over a whole step, of the counted items of an fp32 tensor.
struct Mean {
  TensorId items = -1;
  Count count;
  double factor = 1;
  /// For a metric of training alone: the largest item, or 0, instead of the mean.
  bool is_largest = false;
};

/// A term of the loss, or a metric: the sum of some means.
struct Measure {
  std::string name;  // empty for a loss that is all one term
  std::vector<Mean> means;
  double weight = 1;                // in the loss
  Better better = Better::unknown;  // as the model file states it, for a metric
  /// For a metric that is another function of its means, such as a ratio.
  double (*combine)(std::vector<double> const& means) = nullptr;
};

/// A model's forward pass over one micro-batch of all ranks, with whole tensors.
struct Graph {
  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  // producers before readers
  std::vector<Input> inputs;
  std::vector<Parameter> parameters;
  std::vector<std::string> units;  // names of the top-level nodes and repetitions
  int layers = 0;
  ObjectiveDef const* task = nullptr;       // the model file's
  ObjectiveDef const* objective = nullptr;  // the run's, once it has been applied
  Value objective_options = {};
  std::vector<Measure> loss;
  std::vector<Measure> metrics;  // computed in evaluation, and reported as valid_<name>
  int logged_metrics = 0;        // so many of the first are computed in training too
  TensorId logits = -1;          // what sampling reads, if the model has it
};

}  // namespace keel
