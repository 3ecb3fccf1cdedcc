#pragma once

#include <keel/graph.hpp>
#include <keel/objective.hpp>
#include <optional>
#include <string>
#include <vector>

namespace keel {

/// Integers, or the bits of floats.
using Words = std::vector<std::int32_t>;

/// One input of a model, as data sees it.
struct ModelInput {
  using Use = InputRole;
  std::string name;
  Use use = Use::other;
  bool integer = false;
  bool sequence = false;  // its shape starts with the sequence
  Shape shape;            // of one example
  /// Its integers lie below this: the rows of the table that it indexes, or the number of classes.
  std::optional<std::int64_t> limit;

  bool accepts(double value) const;
  /// Why it does not accept a value, as in "is 7, but ...".
  std::string objection(double value) const;
  std::int32_t to_word(double value) const;
  /// Elements for each position of a sequence.
  std::int64_t width() const { return elements(shape) / shape[0]; }
};

struct ModelInputs {
  explicit ModelInputs(Graph const& graph);

  /// Both are null if the model takes no text.
  ObjectiveDef const* task = nullptr;
  ObjectiveDef const* reader = nullptr;  // the objective that reads the rows
  Value options;                         // the reader's
  std::vector<ModelInput> all;
  std::int64_t seq = 0;  // 0 if no input is a sequence
  bool labelled = true;  // false for predicting, when no data has to give labels

  /// An index into `all`, or -1.
  int find(ModelInput::Use use) const;
  /// The labels that follow from a language model's ids where data gives none, or -1.
  int derived_labels() const;
  /// Whether some input takes one class for each example.
  bool takes_class() const;
  /// How many of an example's labels count. A causal model predicts no first token.
  std::int64_t counted_labels(ModelInput const& input, Words const& labels) const;
  /// Whether data has to give it, as opposed to its following from the ids.
  bool required(ModelInput const& input) const;
  bool is_language_model() const { return task != nullptr && task->labels_are_tokens; }
  bool is_causal() const { return task != nullptr && task->causal; }
  bool takes_streams() const { return reader != nullptr && reader->is_text; }
  /// data.seq_len.
  std::int64_t document_length() const {
    return seq / (reader != nullptr ? reader->documents_with(options) : 1);
  }
  /// Whether examples are prompts, for the model to complete.
  bool takes_prompts() const { return reader != nullptr && reader->sample; }
  /// Why an example of this shape cannot feed an input; empty if it can, once cut or padded.
  std::string misfit(ModelInput const& input, Shape const& given) const;
  /// Differs if the same data would be prepared otherwise.
  std::string signature() const;
};

/// For each input its values, unpadded and with labels aligned; nothing where data gave none.
/// A row of several documents has one more entry: where each but the first starts. A prompt
/// has another after that, which holds its row.
using Example = std::vector<std::optional<Words>>;

}  // namespace keel
