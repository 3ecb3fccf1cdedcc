#pragma once

#include <keel/rewriter.hpp>

namespace keel {

/// Gives a model an objective's loss. New nodes stand in the unit of the model's own.
class LossBuilder : public GraphRewriter {
 public:
  LossBuilder(Graph& graph, Catalog const& catalog);

  Value const& options() const { return graph().objective_options; }
  /// The term of the task, such as each token's cross-entropy. Other terms stay beside it.
  Mean& term() const { return graph().loss[term_].means.front(); }

  /// The first output of a primitive op.
  TensorId apply(std::string const& op, std::vector<TensorId> inputs, Value::Map attrs = {});
  /// A new input with a float for each token.
  TensorId token_input(std::string const& name);

 private:
  int term_;
  Node beside_;
};

}  // namespace keel
