#include "data/chat/answers.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "data/unicode.hpp"

namespace keel {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr auto digits = "0123456789";

bool is_blank(std::string_view text) { return before_white_space(text) == 0; }

std::string_view stripped(std::string_view text) {
  text.remove_prefix(after_white_space(text));
  return text.substr(0, before_white_space(text));
}

struct Agreement {
  std::size_t length = 0;
  bool whole = false;  // all that was expected is there
};

/// How far `text` goes on as expected, whatever numbers the turns have. Where the two part, as
/// <think> and <tool_call> do, the whole word or tag is left out.
Agreement agreement(std::string_view expected, std::string_view text) {
  std::size_t at = 0;
  while (!expected.empty() && at < text.size()) {
    auto const theirs = std::min(expected.find_first_not_of(digits), expected.size());
    auto const ours = std::min(text.find_first_not_of(digits, at), text.size()) - at;
    bool const numbers = theirs > 0 && ours > 0;
    if (!numbers && expected[0] != text[at]) break;
    expected.remove_prefix(numbers ? theirs : 1);
    at += numbers ? ours : 1;
  }
  if (expected.empty() || at == text.size()) return {at, expected.empty()};
  auto const starts_word = [&] {
    return text[at] == '<' || text[at] == '[' ||
           std::string_view(">] \n").find(text[at - 1]) != npos;
  };
  while (at > 0 && !starts_word()) --at;
  return {at, false};
}

/// Where the added token or tag that `text` starts with ends, after any white space; else 0.
std::size_t end_of_first_tag(std::string_view text, Tokenizer const& tokenizer) {
  auto const start = after_white_space(text);
  auto const rest = text.substr(start);
  if (auto const length = tokenizer.added_token_length(rest); length > 0) return start + length;
  if (!rest.starts_with('<') && !rest.starts_with('[')) return 0;
  auto const close = rest.substr(0, rest.find('\n')).find(rest[0] == '<' ? '>' : ']');
  return close != npos ? start + close + 1 : 0;
}

/// A template may refuse a part of a conversation that it takes whole.
std::optional<Transcript> try_render(Script const& script, std::size_t count, bool open_answer) {
  try {
    return script.render(count, open_answer);
  } catch (jinja::Fault const&) {
    return std::nullopt;
  }
}

std::string without_numbers(std::string_view text) {
  std::string shape(text);
  std::erase_if(shape, [](char letter) { return letter >= '0' && letter <= '9'; });
  return shape;
}

/// Where a turn starts and ends shows in what the template writes when the conversation stops
/// there. Turns with the same text around them share that rendering, which keeps the time linear.
class AnswerFinder {
 public:
  AnswerFinder(Transcript const& whole, Script const& script, TurnStyle const& style,
               Tokenizer const& tokenizer)
      : whole_(whole), script_(script), style_(style), tokenizer_(tokenizer) {}

  std::vector<AnswerSpan> find() && {
    auto const& quotes = whole_.quotes;
    for (std::size_t first = 0, past = 0; first < quotes.size(); first = past) {
      auto const message = quotes[first].message;
      while (past < quotes.size() && quotes[past].message == message) ++past;
      if (script_.is_answer(message)) {
        add(quotes[first].begin - whole_.before(first).size() + header_length(first, message),
            quotes[past - 1].end + closer_length(past), message);
      }
      auto const next = past < quotes.size() ? quotes[past].message : script_.size();
      if (next == message + 2 && script_.is_answer(message + 1)) add_empty(past, message + 1);
    }
    return std::move(spans_);
  }

 private:
  void add(std::size_t begin, std::size_t end, std::size_t message) {
    if (!spans_.empty()) begin = std::max(begin, spans_.back().end);
    if (begin < end) spans_.push_back({begin, end, script_.mark(message)});
  }

  /// An answer of which the template shows no field still has its closer.
  void add_empty(std::size_t next_quote, std::size_t message) {
    auto const gap = whole_.before(next_quote);
    auto const header = agreement(prompt_end(gap, message), gap);
    auto const closer = gap.find(style_.closer, header.length);
    if (!header.whole || header.length == 0 || closer == npos) return;
    auto const start = whole_.quotes[next_quote - 1].end;
    add(start + header.length, start + closer + style_.closer.size(), message);
  }

  /// What follows the last quote in a prompt for this message.
  std::string const& prompt_end(std::string_view gap, std::size_t message) {
    auto const [known, fresh] = prompt_ends_.try_emplace(without_numbers(gap), gap);
    if (auto const prompt = fresh ? try_render(script_, message, true) : std::nullopt) {
      known->second = prompt->before(prompt->quotes.size());
    }
    return known->second;
  }

  std::size_t header_length(std::size_t quote, std::size_t message) {
    auto const gap = whole_.before(quote);
    bool const resumes = quote > 0 && whole_.quotes[quote - 1].message > message;
    if (resumes) return gap.size();
    auto const length = agreement(prompt_end(gap, message), gap).length;
    return length + agreement(style_.header, gap.substr(length)).length;
  }

  /// What follows a quote if its message is the last.
  std::string const& turn_end(std::string_view gap, Quote const& quote) {
    auto const [known, fresh] = turn_ends_.try_emplace(without_numbers(gap));
    if (auto start = fresh ? try_render(script_, quote.message + 1, false) : std::nullopt) {
      std::erase_if(start->quotes, [&](Quote const& each) {
        return each.begin == each.end && each.field != quote.field;
      });
      for (std::size_t i = 0; i < start->quotes.size(); ++i) {
        if (start->quotes[i].field == quote.field) known->second = start->before(i + 1);
      }
    }
    return known->second;
  }

  std::size_t closer_length(std::size_t next_quote) {
    auto const gap = whole_.before(next_quote);
    auto const& quote = whole_.quotes[next_quote - 1];
    auto const closer = is_blank(style_.closer) ? npos : gap.find(style_.closer);
    if (closer != npos && is_blank(gap.substr(0, closer))) return closer + style_.closer.size();
    bool const is_last = quote.message + 1 == script_.size();
    auto const own = is_last ? gap.size() : agreement(turn_end(gap, quote), gap).length;
    if (closer <= own) return closer + style_.closer.size();
    if (style_.open_ended) return own + end_of_first_tag(gap.substr(own), tokenizer_);
    auto const visible = before_white_space(gap.substr(0, own));
    bool const closes_with_space = !style_.closer.empty() && is_blank(style_.closer);
    return closes_with_space || visible == 0 ? own : visible;
  }

  Transcript const& whole_;
  Script const& script_;
  TurnStyle const& style_;
  Tokenizer const& tokenizer_;
  std::map<std::string, std::string> prompt_ends_;
  std::map<std::string, std::string> turn_ends_;
  std::vector<AnswerSpan> spans_;
};

}  // namespace

TurnStyle learn_turn_style(Script const& sample, Tokenizer const& tokenizer) {
  auto const whole = sample.render(4, false);
  auto const& quotes = whole.quotes;
  auto const quote_from = [&](std::size_t message) -> std::size_t {
    return std::find_if(quotes.begin(), quotes.end(),
                        [&](Quote const& quote) { return quote.message >= message; }) -
           quotes.begin();
  };
  if (quote_from(1) == quote_from(2) || quote_from(2) == quotes.size()) return {};
  auto const between = whole.before(quote_from(2));
  auto const at_end = whole.before(quotes.size());

  TurnStyle style{.open_ended = at_end.empty()};
  auto const shared = agreement(at_end, between);
  auto length = shared.length;
  // At the very end a template may add more than a closer, or another one.
  if (!shared.whole || style.open_ended) {
    auto const tag = end_of_first_tag(between, tokenizer);
    length = tag > 0 ? tag : std::max(length, after_white_space(between));
  }
  auto const closer = between.substr(0, length);
  style.closer = is_blank(closer) ? closer : stripped(closer);

  auto const prompt = sample.render(1, true);
  if (prompt.text.view() == sample.render(1, false).text.view()) {
    auto const gap = whole.before(quote_from(1));
    style.header = gap.substr(agreement(prompt.before(prompt.quotes.size()), gap).length);
  }
  return style;
}

std::vector<AnswerSpan> answers_in(Transcript const& whole, Script const& script,
                                   TurnStyle const& style, Tokenizer const& tokenizer) {
  return AnswerFinder(whole, script, style, tokenizer).find();
}

std::vector<AnswerSpan> generation_blocks_in(Transcript const& whole, Script const& script) {
  std::vector<AnswerSpan> spans;
  auto block = jinja::no_block;
  for (auto const& run : whole.text.runs()) {
    if (run.block == jinja::no_block || run.begin == run.end) continue;
    if (run.block != block || spans.back().end != run.begin) spans.push_back({run.begin});
    spans.back().end = run.end;
    block = run.block;
  }
  // A block belongs to the answer that it quotes, or else to the one beside it.
  auto const& quotes = whole.quotes;
  auto next = quotes.begin();
  for (auto& span : spans) {
    while (next != quotes.end() && next->begin < span.begin) ++next;
    bool const next_answers = next != quotes.end() && script.is_answer(next->message);
    bool const last_answers = next != quotes.begin() && script.is_answer(std::prev(next)->message);
    if (next_answers && (next->end <= span.end || !last_answers)) {
      span.mark = script.mark(next->message);
    } else if (last_answers) {
      span.mark = script.mark(std::prev(next)->message);
    }
  }
  return spans;
}

std::vector<AnswerSpan> with_marked_turns(std::vector<AnswerSpan> answers, Transcript const& whole,
                                          Script const& script, TurnStyle const& style) {
  auto const& quotes = whole.quotes;
  for (std::size_t first = 0, past = 0; first < quotes.size(); first = past) {
    auto const message = quotes[first].message;
    while (past < quotes.size() && quotes[past].message == message) ++past;
    if (script.is_answer(message) || script.mark(message) == TurnMark::unsaid) continue;
    auto const gap = whole.before(past);
    auto const closer = style.open_ended ? npos : gap.find(style.closer);
    auto const closed = closer == npos ? 0 : closer + style.closer.size();
    answers.push_back({quotes[first].begin, quotes[past - 1].end + closed, script.mark(message)});
  }
  std::ranges::stable_sort(answers, {}, &AnswerSpan::begin);
  for (std::size_t i = 1; i < answers.size(); ++i) {
    answers[i - 1].end = std::min(answers[i - 1].end, answers[i].begin);
  }
  return answers;
}

}  // namespace keel
