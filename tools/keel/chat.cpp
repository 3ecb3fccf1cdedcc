#include <unistd.h>

#include <iostream>

#include "data/unicode.hpp"
#include "run/messages.hpp"
#include "text_model.hpp"

namespace keel {
namespace {

/// The messages so far, after any system prompt.
class Dialogue {
 public:
  Dialogue(TextModel& model, WritingArguments const& arguments)
      : model_(model), arguments_(arguments) {}

  void clear() { turns_.clear(); }

  /// A message that the model cannot take leaves the others as they are.
  void answer(std::string const& message) {
    auto turns = turns_;
    turns.push_back(message_of("user", message));
    auto prompt = encode(turns);
    // Past its context, the model would lose the system prompt, and run all again for each token.
    auto const room = model_.context() - std::min(arguments_.max_tokens, model_.context() / 4);
    while (std::ssize(prompt.ids) > room && turns.size() > 1) {
      turns.erase(turns.begin(), turns.begin() + 2);
      prompt = encode(turns);
    }
    if (turns.size() <= turns_.size())
      inform(World::self(), "(the oldest turns no longer fit, and are forgotten)");
    auto const said = model_.print(prompt);
    if (!said.finished)
      inform(World::self(), fmt::format("(cut at --max-tokens {})", arguments_.max_tokens));
    turns.push_back(message_of("assistant", said.text));
    turns_ = std::move(turns);
  }

 private:
  EncodedPrompt encode(Value::List turns) {
    if (arguments_.system) turns.insert(turns.begin(), message_of("system", *arguments_.system));
    return model_.encode({.where = {"the conversation"}, .conversation = Conversation{turns}});
  }

  TextModel& model_;
  WritingArguments const& arguments_;
  Value::List turns_;
};

class Chat : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override { return writing_.with({}); }

  int run(World const& world) override {
    world.together([&] {
      if (world.rank() == 0) chat();
    });
    return 0;
  }

 private:
  /// A line that ends with a backslash goes on in the next.
  std::optional<std::string> next_message() const {
    std::string message;
    for (std::string line;; message.back() = '\n') {
      if (is_typed_) std::cerr << (message.empty() ? "\n> " : "  ") << std::flush;
      if (!std::getline(std::cin, line)) break;
      if (line.ends_with('\r')) line.pop_back();
      message += line;
      if (!line.ends_with('\\')) return message;
    }
    return message.empty() ? std::nullopt : std::optional(message);
  }

  void chat() const {
    writing_.check();
    TextModel model(writing_);
    model.chat_format();  // so that nobody types to a model that cannot chat
    Dialogue dialogue(model, writing_);
    if (is_typed_)
      inform(World::self(), "/clear starts anew, \\ continues a line, and /exit or Ctrl-D ends.");
    while (auto const message = next_message()) {
      if (find_invalid_utf8(*message) != std::string::npos) {
        warn(World::self(), "that line is left out, since it is not UTF-8.");
      } else if (*message == "/exit") {
        return;
      } else if (*message == "/clear") {
        dialogue.clear();
      } else if (after_white_space(*message) < message->size()) {
        answer(dialogue, *message);
      }
    }
    if (is_typed_) std::cerr << '\n';
  }

  void answer(Dialogue& dialogue, std::string const& message) const {
    try {
      dialogue.answer(message);
    } catch (InputError const& error) {
      if (!is_typed_) throw;
      warn(World::self(), error.what());
    }
  }

  WritingArguments writing_{.max_tokens = 1000};
  bool is_typed_ = isatty(STDIN_FILENO) != 0;
};

Registration<Chat> const chat_command{"chat", "Talk with a model in the terminal"};

}  // namespace
}  // namespace keel
