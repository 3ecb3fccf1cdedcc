#include "data/chat.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "data/jinja/template.hpp"

namespace keel {

struct ChatFormat::Markers {
  std::string_view name;
  std::string_view start_of_turn;
  std::string_view assistant_header;
  std::string_view end_of_turn;
  std::string_view plain_template;

  bool used_by(std::string_view source) const { return source.find(start_of_turn) != source.npos; }
};

Tokens start_of_text(Tokenizer const& tokenizer, Tokens const& ids) {
  constexpr Token placeholder = -1;
  auto start = tokenizer.frame({placeholder}).ids;
  start.erase(std::find(start.begin(), start.end(), placeholder), start.end());
  if (ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin())) return ids;
  start.insert(start.end(), ids.begin(), ids.end());
  return start;
}

ChatFormat::ChatFormat(Tokenizer tokenizer, Value const& name, Value const& /*date*/)
    : tokenizer_(std::move(tokenizer)) {
  static constexpr std::array<Markers, 2> formats = {{
      {"chatml", "<|im_start|>", "<|im_start|>assistant\n", "<|im_end|>",
       R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }})"
       R"({% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})"},
      {"llama3", "<|start_header_id|>", "<|start_header_id|>assistant<|end_header_id|>\n\n",
       "<|eot_id|>",
       R"(<|begin_of_text|>{% for m in messages %}{{ '<|start_header_id|>' + m.role )"
       R"(+ '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }}{% endfor %})"
       R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }})"
       R"({% endif %})"},
  }};
  auto const& own = tokenizer_.chat_template();

  for (auto const& format : formats) {
    if (name.is_null() ? format.used_by(own) : name.text() == format.name) markers_ = &format;
  }
  if (markers_ == nullptr) {
    throw InputError(fmt::format("{}. Set data.chat_format to chatml or llama3.",
                                 own.empty()
                                     ? "the tokenizer has no chat template"
                                     : "the tokenizer's chat template is of an unknown format"));
  }
  template_ = std::make_shared<Template>(source());
  for (std::string const role : {"bos", "eos", "pad"}) {
    if (auto const id = tokenizer_.special(role)) {
      variables_ = variables_.with(role + "_token", tokenizer_.decode(Tokens{*id}));
    }
  }
}

std::string ChatFormat::render(std::vector<Message> const& messages, bool open_answer) const {
  Value::List turns;
  for (auto const& [role, content] : messages) {
    turns.push_back(Value::map({{"role", role}, {"content", content}}));
  }
  return template_->render(variables_.with("messages", Value::list(std::move(turns)))
                               .with("add_generation_prompt", open_answer)
                               .with("tools", {})
                               .with("documents", {}));
}

LabelledTokens ChatFormat::encode(std::vector<Message> const& messages) const {
  auto const rendered = render(messages, false);
  std::string_view const text = rendered;
  LabelledTokens tokens;
  tokens.append(tokenizer_.encode(text), false);
  // A token that straddles a boundary, as two newlines may, belongs to what follows it.
  auto const tokens_before = [&](std::size_t offset) {
    auto const start = tokenizer_.encode(text.substr(0, offset));
    return std::mismatch(start.begin(), start.end(), tokens.ids.begin(), tokens.ids.end()).first -
           start.begin();
  };
  auto const& header = markers_->assistant_header;
  if (text.find(header) == std::string_view::npos) {
    throw InputError(fmt::format(
        "the chat template does not start the assistant's turn as {} does.", markers_->name));
  }
  for (auto at = text.find(header); at != std::string_view::npos; at = text.find(header, at)) {
    auto const first = tokens_before(at + header.size());
    at = std::min(text.find(end_of_turn(), at), text.size());
    auto const last = std::max(first, tokens_before(at + end_of_turn().size()));
    std::fill(tokens.counted.begin() + first, tokens.counted.begin() + last, true);
  }
  return tokens;
}

Conversation conversation_in(Value const& row) {
  if (!row["messages"].is_null()) return {row["messages"].items()};
  Conversation conversation{row["prompt"].items(), {}, row["prompt"].items().size()};
  for (auto const& message : row["completion"].items()) conversation.messages.push_back(message);
  return conversation;
}

LabelledTokens ChatFormat::encode(Conversation const& conversation) const {
  std::vector<Message> messages;
  for (auto const& message : conversation.messages) {
    messages.push_back({message["role"].text(), message["content"].text()});
  }
  auto tokens = encode(messages);
  if (!conversation.prompt_messages) return tokens;
  messages.resize(*conversation.prompt_messages);
  auto const start = prompt(messages);
  auto const shared =
      std::mismatch(start.begin(), start.end(), tokens.ids.begin(), tokens.ids.end()).first -
      start.begin();
  tokens.counted.assign(shared, false);
  tokens.counted.resize(tokens.ids.size(), true);
  return tokens;
}

Tokens ChatFormat::turn_ends() const {
  auto const id = tokenizer_.find(end_of_turn());
  return id ? Tokens{*id} : Tokens();
}

Tokens ChatFormat::prompt(std::vector<Message> const& messages) const {
  return tokenizer_.encode(render(messages, true));
}

std::string_view ChatFormat::source() const {
  std::string_view const own = tokenizer_.chat_template();
  return markers_->used_by(own) ? own : markers_->plain_template;
}

std::string_view ChatFormat::end_of_turn() const { return markers_->end_of_turn; }

}  // namespace keel
