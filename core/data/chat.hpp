#pragma once

#include <keel/value.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/rows/field_names.hpp"
#include "data/tokenizer/tokenizer.hpp"

namespace keel {

struct Message {
  std::string role;
  std::string content;
};

inline Value message_of(std::string const& role, Value content) {
  return Value::map({{"role", role}, {"content", std::move(content)}});
}

/// All of a row that a chat template sees.
struct Conversation {
  Value::List messages;  // maps, with every field that the row gave them
  Value variables = {};  // a map: "tools", "documents" and the row's "chat_template_kwargs"
  /// Set if the first so many messages are a prompt and the rest its completion.
  std::optional<std::size_t> prompt_messages = {};
  bool awaits_answer = false;  // it is all a prompt, after which the assistant's header comes
};

/// From a row with "messages", or with lists as its "prompt" and "completion". Leaves out the marks
/// that are ignored. Throws an InputError without a position if they are no conversation.
Conversation conversation_in(Value const& row, IgnoredFields const& ignored = {});

/// What a message's marks say of its part in the loss.
enum class TurnMark { unsaid, left_out, asked_for };
TurnMark mark_of(Value const& message);

/// Throws an InputError for a variable that is an option of Transformers instead.
void check_template_variables(Value const& variables);

struct LabelledTokens {
  Tokens ids;
  std::vector<bool> counted;  // in the loss
  std::string text = {};      // of a conversation, as it was laid out

  void append(Tokens const& more, bool count) {
    ids.insert(ids.end(), more.begin(), more.end());
    counted.resize(ids.size(), count);
  }
};

/// `ids` after what the tokenizer puts before a text, such as Llama 3's first token, unless they
/// start with that already.
Tokens start_of_text(Tokenizer const& tokenizer, Tokens const& ids);

/// Lays conversations out by the tokenizer's own template, as Transformers does. Threads may share
/// one.
class ChatFormat {
 public:
  /// `name` is data.chat_format: null, or the plain template for a tokenizer whose own is not of
  /// that format. `date` is data.date, or null for its default. `variables` is
  /// data.chat_template_kwargs.
  ChatFormat(Tokenizer tokenizer, Value const& name, Value const& date = {},
             Value const& variables = {});

  /// What counts is the completion; else the template's `generation` blocks; else each of the
  /// assistant's turns, with the token that ends it. A turn's marks overrule that. Throws an
  /// InputError if the template leaves out something that is not ignored.
  LabelledTokens encode(Conversation const& given, IgnoredFields const& ignored = {}) const;
  /// The conversation, and the header after which the assistant answers.
  Tokens prompt(std::vector<Message> const& messages) const;
  /// The same for messages with all their fields, and tools. It refuses what `encode` does.
  Tokens prompt(Conversation conversation, IgnoredFields const& ignored) const;
  /// Empty if the template puts nothing after an answer.
  std::string_view end_of_turn() const { return end_of_turn_; }
  /// The ids at which generation has to stop: after an answer, and after a tool call. Empty if no
  /// single token ends a turn.
  Tokens turn_ends() const { return turn_ends_; }
  /// The template in use.
  std::string_view source() const;

  /// All that the plain templates add to the messages is made of these.
  static constexpr char const* own_characters = "<|im_start|>begin_of_text header_id assistant\n";

 private:
  struct Layout;
  Layout const& layout_for(Conversation const& conversation) const;
  Conversation with_variables(Conversation conversation) const;
  void learn_turn_ends(bool is_plain);

  Tokenizer tokenizer_;
  std::shared_ptr<Layout const> usual_;
  std::shared_ptr<Layout const> with_tools_;
  Value variables_;
  std::string end_of_turn_;
  Tokens turn_ends_;
};

}  // namespace keel
