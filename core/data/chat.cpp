#include "data/chat.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <set>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "data/chat/answers.hpp"
#include "data/chat/omissions.hpp"
#include "data/chat/rewordings.hpp"
#include "data/tokenizer/settings.hpp"
#include "data/unicode.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

constexpr auto default_date = "2024-07-26";

/// What data.chat_format gives a tokenizer whose own template does not open turns that way.
struct PlainTemplate {
  std::string_view name;
  std::string_view opener;
  std::string_view source;
};

constexpr std::array<PlainTemplate, 2> plain_templates = {{
    {"chatml", "<|im_start|>",
     R"({% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }})"
     R"({% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %})"},
    {"llama3", "<|start_header_id|>",
     R"(<|begin_of_text|>{% for m in messages %}{{ '<|start_header_id|>' + m.role )"
     R"(+ '<|end_header_id|>\n\n' + m.content | trim + '<|eot_id|>' }}{% endfor %})"
     R"({% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }})"
     R"({% endif %})"},
}};

std::tm midnight_of(Value const& date) {
  auto const text = date.is_null() ? default_date : date.text();
  std::tm day = {};
  auto const* const end = strptime(text.c_str(), "%Y-%m-%d", &day);
  auto checked = day;
  timegm(&checked);  // moves a day that the month does not have, and works out the weekday
  if (end == nullptr || *end != 0 || text.find('-') != 4 || checked.tm_mday != day.tm_mday) {
    throw InputError(date.position(),
                     fmt::format("data.date is '{:.40}'. Write a day as {}.", text, default_date));
  }
  return checked;
}

/// Short conversations that show how a template ends a turn.
Conversation sample_exchanges(bool content_in_parts) {
  Conversation sample;
  for (auto const* role : {"user", "assistant", "user", "assistant"}) {
    auto const parts = Value::list({Value::map({{"type", "text"}, {"text", "a"}})});
    sample.messages.push_back(message_of(role, content_in_parts ? parts : "a"));
  }
  return sample;
}

Conversation sample_tool_call() {
  return conversation_in(parse_json(R"({"messages": [{"role": "user", "content": "a"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "aaaaaaaaa", "type": "function",
       "function": {"name": "a", "arguments": {"a": "a"}}}]},
      {"role": "tool", "tool_call_id": "aaaaaaaaa", "name": "a", "content": "a"}]})",
                                    "a sample"));
}

}  // namespace

/// One template, with what it gets besides a conversation.
struct ChatFormat::Layout {
  Layout(std::string_view text, Tokenizer const& tokenizer, std::tm const& date)
      : source(text), parsed(text), words(text), today(date) {
    Value::Map all = {{"tools", {}}, {"documents", {}}};
    auto const& tokens = tokenizer.settings().named_tokens;
    all.insert(all.end(), tokens.begin(), tokens.end());
    variables = Value::map(std::move(all));
    for (bool const in_parts : {false, true}) {
      try {
        style = learn_turn_style(script(sample_exchanges(in_parts)), tokenizer);
      } catch (jinja::Fault const&) {
        continue;  // a real conversation will say why, if the template refuses that too
      }
      if (style.closer.empty()) continue;
      content_in_parts = in_parts;
      break;
    }
  }

  Script script(Conversation const& conversation) const {
    return {conversation, parsed, variables, today};
  }

  /// What follows the last field of the sample's last answer; empty if the template refuses.
  std::string last_closer(Conversation const& sample, Tokenizer const& tokenizer) const {
    try {
      auto const played = script(sample);
      auto const whole = played.render(played.size(), false);
      auto const spans = answers_in(whole, played, style, tokenizer);
      if (spans.empty()) return {};
      auto begin = spans.back().begin;
      for (auto const& quote : whole.quotes) {
        if (quote.end <= spans.back().end) begin = std::max(begin, quote.end);
      }
      return std::string(whole.text.view().substr(begin, spans.back().end - begin));
    } catch (jinja::Fault const&) {
      return {};
    }
  }

  LabelledTokens label(Conversation const& conversation, Script const& played,
                       Transcript const& whole, Tokenizer const& tokenizer) const;

  void check_roles(Conversation const& conversation) const {
    std::set<std::string> known = {"system", "developer", "user", "assistant", "tool", "ipython"};
    for (std::size_t i = 0; i < conversation.messages.size(); ++i) {
      auto const& role = conversation.messages[i]["role"].text();
      if (!known.insert(role).second) continue;
      auto const names = [&](char quote) {
        return source.find(quote + role + quote) != source.npos;
      };
      if (!role.empty() && (names('\'') || names('"'))) continue;
      throw InputError(fmt::format(
          "message {} has the role '{:.40}'. Use system, user, assistant or tool.", i + 1, role));
    }
  }

  std::string source;
  jinja::Template parsed;
  TemplateWords words;
  std::tm today;
  Value variables;
  TurnStyle style;
  bool content_in_parts = false;
};

Tokens start_of_text(Tokenizer const& tokenizer, Tokens const& ids) {
  constexpr Token placeholder = -1;
  auto start = tokenizer.frame({placeholder}).ids;
  start.erase(std::find(start.begin(), start.end(), placeholder), start.end());
  if (ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin())) return ids;
  start.insert(start.end(), ids.begin(), ids.end());
  return start;
}

ChatFormat::ChatFormat(Tokenizer tokenizer, Value const& name, Value const& date,
                       Value const& variables)
    : tokenizer_(std::move(tokenizer)), variables_(variables) {
  auto const& settings = tokenizer_.settings();
  if (flag_of(settings.config, "sanitize_control_tokens", false)) {
    throw InputError(
        "the tokenizer's settings ask for \"sanitize_control_tokens\", which Keel does not do. "
        "Remove the key from tokenizer_config.json.");
  }
  std::string_view source = tokenizer_.chat_template();
  bool is_plain = false;
  for (auto const& plain : plain_templates) {
    if (name.is_null() || name.text() != plain.name) continue;
    is_plain = source.find(plain.opener) == std::string_view::npos;
    if (is_plain) source = plain.source;
  }
  if (source.empty()) {
    throw InputError(
        "the tokenizer has no chat template. Set data.chat_format to chatml or llama3.");
  }
  auto const today = midnight_of(date);
  usual_ = with_tools_ = std::make_shared<Layout>(source, tokenizer_, today);
  if (!is_plain && settings.chat_templates.contains("tool_use")) {
    with_tools_ =
        std::make_shared<Layout>(settings.chat_templates.at("tool_use"), tokenizer_, today);
  }
  learn_turn_ends(is_plain);
  check_template_variables(variables);
  for (auto const& [variable, value] : variables.entries()) {
    if (usual_->words.names(variable) || with_tools_->words.names(variable)) continue;
    auto const guess = did_you_mean(variable, usual_->words.all_names());
    if (guess.empty()) continue;
    throw InputError(
        fmt::format("data.chat_template_kwargs has '{}', which the chat template "
                    "never reads.{}",
                    variable, guess));
  }
}

void ChatFormat::learn_turn_ends(bool is_plain) {
  auto const& style = usual_->style;
  // The last answer may have a closer of its own, which is then the one to stop at.
  auto const last = usual_->last_closer(sample_exchanges(usual_->content_in_parts), tokenizer_);
  end_of_turn_ = style.open_ended || last.ends_with(style.closer) ? style.closer : last;

  auto const add_last_token = [&](std::string_view text, bool only_special) {
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (tokenizer_.added_token_length(text.substr(at)) != text.size() - at) continue;
      auto const id = tokenizer_.find(text.substr(at));
      bool const known = id && std::count(turn_ends_.begin(), turn_ends_.end(), *id) > 0;
      if (id && !known && (!only_special || tokenizer_.is_special(*id))) turn_ends_.push_back(*id);
      return;
    }
  };
  add_last_token(end_of_turn_, false);
  if (!is_plain) add_last_token(with_tools_->last_closer(sample_tool_call(), tokenizer_), true);
}

ChatFormat::Layout const& ChatFormat::layout_for(Conversation const& conversation) const {
  auto const& layout = conversation.variables["tools"].is_null() ? *usual_ : *with_tools_;
  layout.check_roles(conversation);
  return layout;
}

Conversation ChatFormat::with_variables(Conversation conversation) const {
  auto variables = variables_.entries();
  std::erase_if(variables,
                [&](auto const& entry) { return has_key(conversation.variables, entry.first); });
  std::ranges::copy(conversation.variables.entries(), std::back_inserter(variables));
  conversation.variables = Value::map(std::move(variables));
  return conversation;
}

LabelledTokens ChatFormat::encode(Conversation const& given, IgnoredFields const& ignored) const {
  jinja::Allowance const allowance;
  Rewordings rewordings(with_variables(given), ignored);
  auto const& layout = layout_for(rewordings.current());
  auto const can_count = [](Value const& message) {
    return message["role"] == "assistant" || mark_of(message) == TurnMark::asked_for;
  };
  if (!given.prompt_messages && !given.awaits_answer &&
      std::ranges::none_of(given.messages, can_count)) {
    throw InputError("\"messages\" has no turn of the assistant, and so nothing to learn.");
  }
  std::vector<Omission> omissions;  // the fewest of any wording
  std::exception_ptr fault;
  bool failed = false;
  // What is ignored may go unused, but a wording that shows more of it is still better.
  std::optional<LabelledTokens> best;
  std::size_t least_lost = 0;
  do {
    auto const& conversation = rewordings.current();
    try {
      auto const script = layout.script(conversation);
      auto const whole = script.render(script.size(), false);
      failed = false;
      auto const lost = omissions_in(whole, conversation, script, layout.words, {}).size();
      if (lost == 0) return layout.label(conversation, script, whole, tokenizer_);
      auto owed = omissions_in(whole, conversation, script, layout.words, ignored);
      if (!owed.empty()) {
        if (omissions.empty() || owed.size() <= omissions.size()) omissions = std::move(owed);
      } else if (!best || lost < least_lost) {
        best = layout.label(conversation, script, whole, tokenizer_);
        least_lost = lost;
      }
    } catch (jinja::Fault const&) {
      if (!fault || !rewordings.is_trial()) fault = std::current_exception();
      failed = true;
    }
  } while (rewordings.advance(layout.content_in_parts, failed));
  if (best) return std::move(*best);
  if (auto const& obstacles = rewordings.obstacles(); !obstacles.empty()) {
    // They are why the template could not show that content.
    std::erase_if(omissions, [](Omission const& each) { return each.name == "content"; });
    omissions.insert(omissions.begin(), obstacles.begin(), obstacles.end());
  }
  if (omissions.empty()) std::rethrow_exception(fault);
  refuse_omissions(omissions, ignored);
}

LabelledTokens ChatFormat::Layout::label(Conversation const& conversation, Script const& played,
                                         Transcript const& whole,
                                         Tokenizer const& tokenizer) const {
  if (conversation.awaits_answer)
    return {tokenizer.encode(played.render(played.size(), true).text.view())};
  auto answers = parsed.has_generation_blocks() ? generation_blocks_in(whole, played)
                                                : answers_in(whole, played, style, tokenizer);
  auto const spans = with_marked_turns(std::move(answers), whole, played, style);
  if (spans.empty() && !conversation.prompt_messages) {
    throw jinja::Fault("the chat template shows nothing of the assistant's turns.");
  }
  std::vector<std::size_t> edges;
  for (auto const& span : spans) edges.insert(edges.end(), {span.begin, span.end});
  auto placed = tokenizer.encode_with_places(whole.text.view(), std::move(edges));

  LabelledTokens tokens{.text = std::string(whole.text.view())};
  tokens.append(placed.ids, false);
  // A token that straddles an edge, as two newlines may, counts with the answer.
  auto const set = [&](TurnMark mark, bool counts) {
    for (std::size_t i = 0; i < spans.size(); ++i) {
      if (spans[i].mark != mark) continue;
      std::fill(tokens.counted.begin() + placed.places[2 * i].ended,
                tokens.counted.begin() + placed.places[2 * i + 1].begun, counts);
    }
  };
  if (conversation.prompt_messages) {
    auto const prompt =
        tokenizer.encode(played.render(*conversation.prompt_messages, true).text.view());
    auto const shared = std::ranges::mismatch(prompt, tokens.ids).in1 - prompt.begin();
    std::fill(tokens.counted.begin() + shared, tokens.counted.end(), true);
    set(TurnMark::left_out, false);
  } else {
    set(TurnMark::unsaid, true);
  }
  set(TurnMark::asked_for, true);
  return tokens;
}

Tokens ChatFormat::prompt(std::vector<Message> const& messages) const {
  Conversation conversation;
  for (auto const& [role, text] : messages) {
    if (find_invalid_utf8(text) != std::string::npos)
      throw InputError("the prompt is not valid UTF-8.");
    auto const parts = Value::list({Value::map({{"type", "text"}, {"text", text}})});
    conversation.messages.push_back(message_of(role, usual_->content_in_parts ? parts : text));
  }
  conversation = with_variables(std::move(conversation));
  auto const& layout = conversation.variables["tools"].is_null() ? *usual_ : *with_tools_;
  return tokenizer_.encode(layout.script(conversation).render(messages.size(), true).text.view());
}

Tokens ChatFormat::prompt(Conversation conversation, IgnoredFields const& ignored) const {
  conversation.awaits_answer = true;
  return encode(conversation, ignored).ids;
}

std::string_view ChatFormat::source() const { return usual_->source; }

}  // namespace keel
