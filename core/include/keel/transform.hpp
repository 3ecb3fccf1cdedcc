#pragma once

#include <functional>
#include <keel/options.hpp>
#include <keel/rewriter.hpp>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace keel {

/// One use of a transform.
struct TransformSite {
  Value options;
  /// Those of GraphRewriter::adaptable_weights that the patterns in an option name, by Keel's names
  /// or Transformers'; if it is unset, those inside layers. Refuses a pattern that names none.
  std::function<std::map<TensorId, Parameter>(std::string const& option)> weights_named_by;
  /// Whether a parameter starts anew, as a new head does, and so has to stay trainable.
  std::function<bool(Parameter const&)> is_fresh;
};

/// A parameter of the graph that a transform was given, on its way into an export.
struct MergeSite {
  Value options;
  std::string name;
  std::int64_t rows = 1;  // seen as a matrix; those of all experts
  std::int64_t columns = 1;
  /// All of a parameter that the transform added; empty if there is none of that name.
  std::function<std::vector<float>(std::string const& name)> trained;
};

/// Changes one row to what the model must hold if it is to do the same without the transform.
using RowMerge = std::function<void(std::int64_t row, std::span<float> values)>;

/// Rewrites a model's graph before it is planned. Its name is a key of the spec's `model`. A run
/// records it, and applies it again wherever its checkpoints are used.
struct TransformDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  /// Must give the same parameters for any batch, length and precision.
  std::function<void(GraphRewriter&, TransformSite const&)> apply = {};
  /// Gives null for a parameter that stays as it is. Without this, a run cannot be exported.
  std::function<RowMerge(MergeSite const&)> merge = {};
  /// Transforms are applied by rising `order`, then by name, and merged in reverse. LoRA's is -10.
  int order = 0;
  /// The options that trained parameters do not depend on, so that a later run may change them.
  std::vector<std::string> training_options = {};
  /// The spec gives the value of its one option in place of a map, and the sites get that value.
  bool takes_plain_value = false;
};

}  // namespace keel
