#pragma once

#include <keel/data_row.hpp>
#include <keel/model_inputs.hpp>
#include <keel/random.hpp>
#include <map>

namespace keel {

/// Tokens that attend to each other. Each list that is not empty has an item for each token.
struct Document {
  Words ids;
  std::vector<bool> counted = {};  // whether the token is to be predicted; default: all are
  Words types = {};
  Words groups = {};            // for an input of that role
  std::int64_t cut_tokens = 0;  // that it has lost

  /// Keeps the first tokens.
  void cut(std::int64_t length);
};

/// What an objective has at hand while it reads one row. Errors get the row's position. A field
/// that is neither read nor found among the tokens makes Keel refuse the row.
class ExampleBuilder {
 public:
  using Numbers = std::map<std::string, std::vector<double>>;  // by the name of an input

  virtual ~ExampleBuilder() = default;
  virtual DataRow const& row() const = 0;
  virtual ModelInputs const& inputs() const = 0;
  virtual bool ignores(std::string const& field) const = 0;  // by data.ignore
  /// For the row after this one, or the first. Whatever is added there is dropped.
  virtual ExampleBuilder& next() = 0;
  /// The tokenizer's "pad", "eos", "bos" or "mask".
  virtual std::optional<std::int32_t> special_token(std::string const& role) const = 0;

  /// One text or a pair inside the tokenizer's template, and cut so that this fits.
  virtual Document text(std::string const& first, std::string const* second = nullptr) = 0;
  /// Likewise a text that comes split into words. Each word's first token has the word's number as
  /// its group, and the others have ignored_label.
  virtual Document words(std::vector<std::string> const& words) = 0;
  /// The numbers of the classes that a field lists by name or by number.
  virtual Words classes(std::string const& field) = 0;
  /// The answer counts, and ends with the end-of-text token.
  virtual Document answer(std::string const& prompt, std::string answer) = 0;
  /// Through the chat template, with the row's system prompt, tools and marks. What counts is the
  /// answer, if there is one, and else the assistant's turns.
  virtual Document chat(Value::List messages, Value::List const& answer = {}) = 0;
  /// The inputs that the row gives under their own names.
  virtual Example numbers() = 0;

  /// An input that these leave open, and that does not follow from the ids, is read from the row.
  virtual void add(std::vector<Document> documents, Numbers const& numbers = {}) = 0;
  /// For an objective that samples: a text, or a list of messages for the chat template. It is
  /// never cut, and the whole row is kept for the rewards.
  virtual void add_prompt(Value const& prompt) = 0;
  virtual void add_inputs(Example example) = 0;
  /// Has the row counted and named as left out. `reason` goes on from "such rows", as in "are
  /// empty".
  virtual void leave_out(std::string const& reason) = 0;
  /// `forms` lists those that the objective takes, as in `"text" and "label"`.
  [[noreturn]] virtual void refuse_form(std::string const& forms) const = 0;
};

/// Whether a field holds messages, as opposed to a text.
bool holds_messages(DataRow const& row, std::string const& name);
/// A field's messages, each with a "role" even if it is written as ShareGPT does.
Value::List messages_in(DataRow const& row, std::string const& field);

/// Whether a list has a 0 or a 1 for each class, and cannot be a list of classes' numbers.
bool is_multi_hot(RowField const& list);

/// An example as it is drawn. The labels start as the ids, but for those that may not count.
struct Masking {
  Words& ids;
  Words& labels;
  RandomStream random;
  std::function<bool(std::int32_t id)> is_special;
  std::int32_t mask_token = 0;
  std::int64_t vocabulary = 1;
};

}  // namespace keel
