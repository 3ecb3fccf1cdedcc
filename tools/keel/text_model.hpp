#pragma once

#include "data/rows/prompt_file.hpp"
#include "model_argument.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"
#include "run/sample/generator.hpp"

namespace keel {

/// What `keel sample` and `keel chat` both take.
struct WritingArguments {
  std::string folder;
  std::optional<std::string> system;
  std::int64_t max_tokens = 200;
  Sampling sampling{.temperature = 0.8, .top_k = 40};
  std::int64_t seed = 0;
  std::optional<std::int64_t> context;
  std::optional<std::string> precision;
  std::string step;
  std::optional<std::string> base;
  std::vector<std::string> plugins;

  /// DIR, a command's own, and then the others.
  std::vector<Argument> with(std::vector<Argument> const& own);
  void check() const;
};

struct EncodedPrompt {
  Tokens ids;
  bool is_chat = false;
  std::size_t shown = 0;  // how many of the last ids spell a plain prompt's own text
};

struct Answer {
  std::string text;  // valid UTF-8, without what ended it
  std::int64_t tokens = 0;
  bool finished = false;
};

/// A model that writes text on this rank. It loads its weights once it knows how much room it
/// needs.
class TextModel {
 public:
  /// `arguments` must outlive it.
  explicit TextModel(WritingArguments const& arguments);

  std::int64_t context() const { return context_; }
  Tokenizer const& tokenizer() const { return experiment_.tokenizer(); }
  /// Throws if the model has none.
  ChatFormat const& chat_format();
  EncodedPrompt encode(PromptRow const& prompt);

  /// Prints a text as it grows, after a plain prompt. What the last call computed is used again.
  Answer print(EncodedPrompt const& prompt);

  /// Sees each token drawn, and with the last one of a sample its answer. Samples are numbered
  /// through all prompts.
  using Watcher = std::function<void(std::size_t sample, std::optional<Answer>)>;
  /// Loads the weights, with room for at most `batch` samples at once.
  void prepare(std::vector<EncodedPrompt> const& prompts, std::int64_t samples, std::int64_t batch);
  void write(std::vector<EncodedPrompt> const& prompts, std::int64_t samples, Watcher const& watch);

 private:
  void load(std::int64_t most_slots, std::function<Decoding(std::int64_t slots)> const& sizes_for);
  void make_room(std::int64_t length, std::int64_t wanted);
  Generation generation(std::int64_t max_tokens) const;
  std::string answer_in(Tokens const& ids, bool is_chat, bool finished);

  WritingArguments const& arguments_;
  ChosenModel chosen_;
  Experiment experiment_;
  std::int64_t context_ = 0;
  bool caches_ = true;
  Tokens end_tokens_;
  std::optional<ChatFormat> chat_format_;
  std::optional<Compiler> compiler_;
  std::optional<Engine> engine_;
  std::int64_t length_ = 0;  // that the engine has room for
  Tokens cached_;
};

}  // namespace keel
