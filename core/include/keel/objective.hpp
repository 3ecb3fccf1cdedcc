#pragma once

#include <functional>
#include <keel/options.hpp>
#include <span>
#include <string>
#include <vector>

namespace keel {

class DataRow;
class ExampleBuilder;  // <keel/examples.hpp>, like the next
struct Masking;
class LossBuilder;  // <keel/loss.hpp>
struct DefaultRates;
struct RolloutGroup;  // <keel/rollouts.hpp>

/// What the model writes for each prompt.
struct RolloutSettings {
  int samples = 1;
  std::int64_t max_tokens = 1;
  double temperature = 1;  // Keel divides Graph::logits by it, for sampling and for `loss`
};

/// What a run learns. It builds on a model file's `task`, or is a task itself.
struct ObjectiveDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  /// The task that the model must have, which stands in for an unset `read` or `rate`.
  std::string task = {};
  std::vector<std::string> models = {};  // the options that name a model, as model.from does

  /// Turns a row into examples; threads call it at once. A task without it takes no text, and its
  /// rows give each input under its name.
  std::function<void(ExampleBuilder&)> read = {};
  std::vector<std::string> fields = {};  // that `read` knows, for data.columns
  int documents = 1;                     // in one example, each of up to data.seq_len tokens
  int trained_documents = 0;  // if set, those after so many serve only LossBuilder::batch_mean
  /// Whether a row is plain text, which is cut into windows instead of being read. `ids` names the
  /// model's input of tokens. If set, the objective takes text files and token files too.
  std::function<bool(DataRow const&, std::string const& ids)> is_text = {};

  /// If set, the objective learns from the model's own completions, and `read` adds prompts.
  std::function<RolloutSettings(Value const& options)> sample = {};
  std::string rewards = {};  // the option that lists what scores those
  /// Makes a step's scored completions, those of all ranks, into what `loss` takes.
  std::function<void(std::span<RolloutGroup> groups, Value const& options)> learn = {};

  /// Default: the model file's loss and metrics, as they are.
  std::function<void(LossBuilder&)> loss = {};
  /// For a pretrained model, whose `adapters` or whose own weights are trained.
  std::function<double(DefaultRates const&, bool adapters)> rate = {};
  double warmup = 0.05;  // with that rate, as a share of the steps

  // These count only for a task.

  std::string head = {};  // the value of a model file's parameter `head` that gives it this task
  bool labels_are_tokens = false;  // they follow from the ids, where data gives none
  bool causal = false;             // a position's label is the next token, so it can write text
  bool has_classes = false;        // an example's label is one of some, which the data may name
  /// If it has several classes instead: the fields that may list them, in order or as a set.
  std::vector<std::string> class_lists = {};
  std::vector<std::string> class_sets = {};
  std::function<void(Masking const&)> hide = {};  // changes an example each time that it is drawn
  /// The columns that `keel predict` writes for one row; their values are null if it has no logits.
  /// "scores" is a list with an item for each of `classes`.
  std::function<Value::Map(std::span<float const> logits, Value::List const& classes)> predict = {};
  std::string peft_task = {};  // an adapter's task_type
  /// Transformers finds the token to score by the padding, so an export has to name the pad token.
  bool exports_pad_token = false;

  std::string file = {};  // set by Keel, so that cached rows do not outlive the code that read them

  int documents_with(Value const& chosen) const {
    return sample ? sample(chosen).samples : documents;
  }
};

}  // namespace keel
