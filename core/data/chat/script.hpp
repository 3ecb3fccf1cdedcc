#pragma once

#include <ctime>
#include <vector>

#include "data/chat.hpp"
#include "data/jinja/template.hpp"

namespace keel {

/// A place in a rendered conversation at which some field of a message stands.
struct Quote {
  std::size_t begin = 0;
  std::size_t end = 0;
  jinja::Source field = jinja::no_source;
  std::size_t message = 0;
};

/// A rendered conversation. All between its quotes is the template's own.
struct Transcript {
  jinja::Text text;
  std::vector<Quote> quotes;

  /// The template's own text before quote `index`, which may be one past the last.
  std::string_view before(std::size_t index) const;
};

/// A conversation as Transformers hands it to a template, with every field traceable.
class Script {
 public:
  /// `variables` are those that the tokenizer gives every conversation.
  Script(Conversation const& conversation, jinja::Template const& layout, Value const& variables,
         std::tm const& today);

  /// The first `count` messages; with `open_answer`, also the header of the assistant's next turn.
  Transcript render(std::size_t count, bool open_answer) const;

  std::size_t size() const { return messages_.size(); }
  bool is_answer(std::size_t message) const { return turns_[message].is_answer; }
  TurnMark mark(std::size_t message) const { return turns_[message].mark; }

  // What the template gets. Each text, key and number has its source.
  jinja::Object const& message(std::size_t index) const { return messages_[index]; }
  /// Null if there is none.
  jinja::Object const* variable(std::string const& name) const;

 private:
  struct Turn {
    bool is_answer = false;
    TurnMark mark = TurnMark::unsaid;
  };
  struct Field {
    std::optional<std::size_t> message = {};  // unset in a variable
    bool names_call = false;                  // the header of the tool's reply may repeat it
  };
  jinja::Source add_field(Field field);
  void add(Value const& message);

  jinja::Template const& layout_;
  std::tm today_;
  jinja::Object::Entries variables_;
  jinja::Object::Items messages_;
  std::vector<Turn> turns_;
  std::vector<Field> fields_;
};

}  // namespace keel
