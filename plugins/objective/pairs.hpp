#pragma once

#include <algorithm>
#include <array>

#include "chats.hpp"

// Rows that have a prompt, a chosen answer and a rejected one.
namespace keel::objectives {

using Pair = std::array<Document, 2>;  // the chosen first

/// Where the answer begins.
inline std::int64_t start_of(Document const& document) {
  return std::ranges::find(document.counted, true) - document.counted.begin();
}

/// A text is the assistant's one turn.
inline Value::List answer_in(DataRow const& row, std::string const& field) {
  if (holds_messages(row, field)) return messages_in(row, field);
  return {message("assistant", row.text(field))};
}

/// As in TRL, the prompt is what the two have in common, and a last space goes to the answers.
inline Pair pair_of_texts(ExampleBuilder& examples, std::string const& chosen,
                          std::string const& rejected) {
  auto common =
      static_cast<std::size_t>(std::ranges::mismatch(chosen, rejected).in1 - chosen.begin());
  bool const is_whole = common == std::min(chosen.size(), rejected.size());
  if (common > 0 && (is_whole || chosen[common - 1] == ' ')) --common;
  while (common > 0 && (chosen[common] & 0xC0) == 0x80) --common;  // inside a character
  auto const prompt = chosen.substr(0, common);
  return {examples.answer(prompt, chosen.substr(common)),
          examples.answer(prompt, rejected.substr(common))};
}

inline Pair pair_of_chats(ExampleBuilder& examples, Value::List const& chosen,
                          Value::List const& rejected) {
  auto const most = std::min(std::ssize(chosen), std::ssize(rejected)) - 1;
  auto const common = std::min(std::ranges::mismatch(chosen, rejected).in1 - chosen.begin(), most);
  if (common == 0) return {examples.chat(chosen), examples.chat(rejected)};
  Value::List const prompt(chosen.begin(), chosen.begin() + common);
  return {examples.chat(prompt, {chosen.begin() + common, chosen.end()}),
          examples.chat(prompt, {rejected.begin() + common, rejected.end()})};
}

inline Pair documents_of_pair(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (!row.has("chosen") || !row.has("rejected"))
    examples.refuse_form(R"("chosen" and "rejected", and perhaps their "prompt")");
  auto const answering = [&](Value::List const& prompt) {
    return Pair{examples.chat(prompt, answer_in(row, "chosen")),
                examples.chat(prompt, answer_in(row, "rejected"))};
  };
  bool const are_chats = holds_messages(row, "chosen");
  if (are_chats) {
    // Whole conversations often come with their prompt, or a copy of the chosen one, beside them.
    auto const chosen = answer_in(row, "chosen");
    bool const is_whole = chosen[0].kind() != Value::Kind::map || chosen[0]["role"] != "assistant";
    if (is_whole && !holds_messages(row, "prompt"))
      return pair_of_chats(examples, chosen, answer_in(row, "rejected"));
  }
  if (holds_messages(row, "prompt")) return answering(messages_in(row, "prompt"));
  if (row.has("prompt")) {
    auto const& prompt = row.text("prompt");
    if (are_chats) return answering({message("user", prompt)});
    return {examples.answer(prompt, row.text("chosen")),
            examples.answer(prompt, row.text("rejected"))};
  }
  if (row.has("instruction")) return answering(alpaca_prompt(row));
  for (auto const* field : {"conversations", "messages"}) {
    if (row.has(field)) return answering(messages_in(row, field));
  }
  if (are_chats)
    return pair_of_chats(examples, answer_in(row, "chosen"), answer_in(row, "rejected"));
  return pair_of_texts(examples, row.text("chosen"), row.text("rejected"));
}

/// A row with one answer, in which only that counts; nothing if it has no such form.
inline std::optional<Document> last_answer_in(ExampleBuilder& examples) {
  auto const& row = examples.row();
  if (row.has("prompt") && row.has("completion")) {
    if (holds_messages(row, "prompt"))
      return examples.chat(messages_in(row, "prompt"), answer_in(row, "completion"));
    auto const& prompt = row.text("prompt");
    if (holds_messages(row, "completion"))
      return examples.chat({message("user", prompt)}, answer_in(row, "completion"));
    return examples.answer(prompt, row.text("completion"));
  }
  if (row.has("instruction")) return examples.chat(alpaca_prompt(row), answer_in(row, "output"));
  for (auto const* field : {"messages", "conversations"}) {
    if (!row.has(field)) continue;
    auto const turns = messages_in(row, field);
    if (turns.size() < 2) return examples.chat(turns);
    return examples.chat({turns.begin(), turns.end() - 1}, {turns.back()});
  }
  return std::nullopt;
}

/// Nothing if the row has been left out.
inline std::optional<Pair> pair_in(ExampleBuilder& examples) {
  auto pair = documents_of_pair(examples);
  if (pair[0].ids == pair[1].ids) {
    examples.leave_out("have equal answers");
    return std::nullopt;
  }
  // Where one answer's first token merges with the prompt's last, both answers begin there.
  auto const start = std::min(start_of(pair[0]), start_of(pair[1]));
  for (auto& document : pair) {
    auto const own = start_of(document);
    if (own < std::ssize(document.ids))
      std::fill(document.counted.begin() + start, document.counted.begin() + own, true);
  }
  return pair;
}

inline std::vector<std::string> pair_fields() {
  return with_chat_fields({"chosen", "rejected", "prompt"});
}

}  // namespace keel::objectives
