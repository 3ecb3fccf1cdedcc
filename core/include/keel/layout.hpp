#pragma once

#include <functional>
#include <keel/op.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace keel {

/// An input or a parameter of the model.
struct LayoutTensor {
  std::string name;
  TensorType type;
  bool is_parameter = false;
  int split_hint = -1;         // the dimension that the model file suggests, if any
  std::vector<int> even_dims;  // dimensions that only a whole divisor may split, such as heads
  std::int64_t experts = 0;    // if positive, dimension 0 counts separate matrices
};

/// A top-level node or one repetition of a block: pipeline cuts fall between these.
struct LayoutUnit {
  std::string name;
  double flops = 0;  // of the forward pass
  double input_gradient_flops = 0;
  double weight_gradient_flops = 0;
};

struct LayoutProblem {
  Value options;  // `degree` included
  int degree = 1;
  int micro_batches = 1;
  std::vector<LayoutTensor> tensors;
  std::vector<LayoutUnit> units;
};

/// How buckets of parameters are stored over an axis that splits the batch.
struct BucketStorage {
  bool shard_state = false;
  bool shard_gradients = false;   // needs shard_state
  bool shard_parameters = false;  // needs shard_gradients
  bool overlap = true;            // collectives run under computation
  std::int64_t bucket_bytes = std::int64_t{32} << 20;
};

/// Backward has two halves. Other stages wait only for the first, so the second can run later.
enum class Phase { forward, input_gradient, weight_gradient };

/// The forward or backward pass of one chunk on one micro-batch.
struct Segment {
  int chunk = 0;
  int micro_batch = 0;
  bool backward = false;
  std::optional<Phase> half = {};  // of backward; unset, it runs both
};

/// Chunk `c` runs on stage `c % degree`.
struct Stages {
  std::vector<int> chunk_of_unit;           // from 0, never falling, leaving none out
  std::vector<std::vector<Segment>> order;  // for each stage
};

/// A layout's decisions for its own mesh axis. The core infers the rest.
struct AxisLayout {
  std::map<std::string, Placement> placements = {};  // of inputs and parameters, by name
  /// Partial sums over tokens end up split on this leading dimension, instead of replicated.
  int scatter_dim = -1;
  /// Ways to split an op that take precedence over its own. Nothing but `keel check` tests them.
  std::function<std::vector<Split>(std::string const& op, OpSite const&)> splits = {};
  std::optional<BucketStorage> storage = {};  // at most one axis says
  std::optional<Stages> stages = {};          // likewise, and then nothing else
  /// Parameters that this axis leaves whole are sharded over it too, as another's `storage` says.
  bool joins_storage = false;
};

/// One of several mesh axes that a layout makes of its ranks.
struct SubAxis {
  std::string name;
  Value options;  // what `arrange` gets for it, `degree` included
};

struct TuningProblem {
  int degree = 1;
  int ranks_per_node = 1;
};

struct LayoutDef {
  std::string name;  // also its axis's name, and its key under `parallel`
  std::string summary = {};
  Options options = {};  // the core adds `degree`
  /// Axes of greater depth lie further in, so their ranks are neighbours. Keel's own are
  /// pipeline 10, data 20 and tensor 30.
  int depth = 30;
  bool splits_batch = false;      // each rank on the axis gets its own examples
  bool fills_a_pipeline = false;  // by default, make at least `degree` micro-batches
  std::function<AxisLayout(LayoutProblem const&)> arrange = {};
  /// The ranks on the axis take turns at the tokens of each example, and share weights' gradients.
  bool splits_tokens = false;
  /// Makes several axes of its ranks, the outermost first. Their degrees must multiply to its own.
  std::function<std::vector<SubAxis>(Value const& options)> divide = {};
  /// Its units also end inside a layer, wherever no more tensors cross than between two layers.
  bool cuts_inside_layers = false;
  /// Every job has it, and its degree defaults to the ranks that are left. One layout may say so.
  bool takes_leftover_ranks = false;
  /// `recompute.partition: true` means this axis. One layout may say so.
  bool partitions_by_default = false;
  /// Maps of its options for `keel tune` to try at a degree. Unset, the spec's axis stays as it is.
  std::function<std::vector<Value>(TuningProblem const&)> choices = {};
};

}  // namespace keel
