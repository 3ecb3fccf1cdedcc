#pragma once

#include <keel/rewriter.hpp>

namespace keel {

class LossBuilder;

/// An fp32 tensor, usually with a value for each example. Arithmetic on it adds nodes.
struct Formula {
  LossBuilder* loss = nullptr;
  TensorId tensor = -1;
};

/// Gives a model an objective's loss. New nodes stand in the unit of the model's own.
class LossBuilder : public GraphRewriter {
 public:
  /// Builds the model that an option names, for the same batch.
  using ModelLoader = std::function<Graph(std::string const& option)>;
  LossBuilder(Graph& graph, Catalog const& catalog, ModelLoader load = {},
              std::vector<std::string> classes = {});

  Value const& options() const { return graph().objective_options; }
  /// The names of the classes; empty if they are only numbered.
  std::vector<std::string> const& classes() const { return classes_; }
  /// The term of the task, such as each token's cross-entropy. Other terms stay beside it.
  Mean& term() const { return graph().loss[term_].means.front(); }

  /// The first output of a primitive op.
  TensorId apply(std::string const& op, std::vector<TensorId> inputs, Value::Map attrs = {});
  /// A new input with a float for each token.
  TensorId token_input(std::string const& name);
  /// The input with one number for each example, which is added when it is first asked for.
  Formula input(std::string const& name, DType dtype = DType::f32);
  /// A new input that takes each Document's `groups`.
  TensorId groups();

  /// One for each entry of an fp32 tensor [batch, entries].
  std::vector<Formula> entries(TensorId tensor);
  /// Such a tensor as the model named by the option `reference` makes it, or else the weights that
  /// training starts from. Keel computes it once for each example. A loss may have one.
  TensorId reference(TensorId tensor);
  /// The mean over all of a step's examples, without a gradient. Unless `value` is an input, it
  /// takes a forward pass before the step.
  Formula batch_mean(Formula value);

  struct OtherModel {
    TensorId logits = -1;
    Mean term;
  };
  /// Runs the model that an option names on the same inputs, with frozen weights. Its layers
  /// are spread among the trained model's, and it must have the same task and tokenizer.
  /// If the option is unset, it is the model as training starts, and shares its frozen weights.
  OtherModel add_model(std::string const& option);

  /// Its mean over the examples takes the place of the task's term.
  void minimize(Formula value) { term() = {value.tensor}; }
  /// A metric that each training step logs too.
  void report(Measure metric);
  void report(std::string const& name, Formula value, Better better = Better::unknown) {
    report({name, {{value.tensor}}, 1, better});
  }

 private:
  TensorId derived_input(TensorId source, char const* suffix, InputRole role);

  ModelLoader load_;
  std::vector<std::string> classes_;
  int term_;
  Node beside_;
};

/// Begins the names of another model's tensors, before its option and a dot.
constexpr char const* other_model_prefix = "objective.";

/// Applies an op of one input, by its name.
inline Formula apply(std::string const& op, Formula x) {
  return {x.loss, x.loss->apply(op, {x.tensor})};
}
Formula operator+(Formula x, Formula y);
Formula operator*(Formula x, Formula y);
Formula operator*(double factor, Formula x);
Formula operator+(Formula x, double number);
inline Formula operator-(Formula x) { return -1 * x; }
inline Formula operator-(Formula x, Formula y) { return x + -y; }
inline Formula operator-(Formula x, double number) { return x + -number; }
inline Formula operator-(double number, Formula x) { return -x + number; }

}  // namespace keel
