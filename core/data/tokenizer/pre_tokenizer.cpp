#include "data/tokenizer/pre_tokenizer.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <array>
#include <new>

#include "data/tokenizer/description.hpp"

namespace keel {
namespace {

constexpr auto gpt2_words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Every ASCII symbol counts as punctuation.
constexpr auto bert_words = R"([\p{P}!-/:-@\[-`{-~]|[^\s\p{P}!-/:-@\[-`{-~]+)";

/// PCRE2 counts U+180E as white space and the reference's engine does not, so spell \s out.
std::string with_unicode_spaces(std::string_view pattern) {
  std::string const spaces = R"(\t-\r\x{85}\p{Z})";
  std::string out;
  bool in_class = false;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] != '\\') {
      if (pattern[at] == '[' || pattern[at] == ']') in_class = pattern[at] == '[';
      out += pattern[at];
      continue;
    }
    auto const escape = pattern.substr(at++, 2);
    if (escape == "\\s") {
      out += in_class ? spaces : "[" + spaces + "]";
    } else if (escape == "\\S" && !in_class) {
      out += "[^" + spaces + "]";
    } else {
      out += escape;
    }
  }
  return out;
}

std::string escaped(std::string_view literal) {
  std::string out;
  for (char const byte : literal) {
    out += byte & 0x80 ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<int>(byte));
  }
  return out;
}

std::string pcre_message(int code) {
  std::array<PCRE2_UCHAR, 200> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<char const*>(message.data());
}

}  // namespace

class PreTokenizer::Pattern {
 public:
  Pattern(std::string_view pattern, Position where) : where_(std::move(where)) {
    auto const source = with_unicode_spaces(pattern);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                              &error, &offset, nullptr));
    if (!code_) {
      throw InputError(where_, fmt::format("cannot compile the pattern {:.200}: {}.", pattern,
                                           pcre_message(error)));
    }
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // where it fails, matching is just slower
  }

  std::vector<std::string_view> cut(std::vector<std::string_view> const& words,
                                    Step const& step) const {
    std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> const match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!match) throw std::bad_alloc();
    auto const* const range = pcre2_get_ovector_pointer(match.get());
    std::vector<std::string_view> parts;
    for (auto const word : words) {
      std::size_t at = 0;
      while (at < word.size() && find(word, at, match.get()) && range[1] > at && range[0] >= at) {
        if (step.keep_gaps && range[0] > at) parts.push_back(word.substr(at, range[0] - at));
        if (step.keep_matches) parts.push_back(word.substr(range[0], range[1] - range[0]));
        at = range[1];
      }
      if (step.keep_gaps && at < word.size()) parts.push_back(word.substr(at));
    }
    return parts;
  }

 private:
  bool find(std::string_view text, std::size_t from, pcre2_match_data* match) const {
    auto const attempt = [&](std::uint32_t options) {
      return pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                         options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, nullptr);
    };
    int result = attempt(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = attempt(PCRE2_NO_JIT);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      throw InputError(where_, fmt::format("the pre_tokenizer's pattern gave up on this text: {}.",
                                           pcre_message(result)));
    }
    return result >= 0;
  }

  Position where_;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code_{nullptr, pcre2_code_free};
};

PreTokenizer::PreTokenizer(Value const& stage) {
  for (auto const& step : stage_steps(stage, "pretokenizers")) add(step);
}

void PreTokenizer::add(Value const& step) {
  auto const& type = type_of(step);
  auto const pattern = [&](char const* source) {
    return std::make_shared<Pattern>(source, step.position());
  };
  if (byte_level_) {
    refuse_step(step, "the pre_tokenizer " + type + " after ByteLevel",
                "ByteLevel as the last step");
  } else if (type == "ByteLevel") {
    byte_level_ = true;
    if (flag_of(step, "add_prefix_space", true)) steps_.emplace_back();
    if (flag_of(step, "use_regex", true)) steps_.push_back({pattern(gpt2_words)});
  } else if (type == "Digits") {
    steps_.push_back({pattern(flag_of(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+")});
  } else if (type == "BertPreTokenizer") {
    steps_.push_back({.pattern = pattern(bert_words), .keep_gaps = false});
  } else if (type == "WhitespaceSplit") {
    steps_.push_back({.pattern = pattern("\\S+"), .keep_gaps = false});
  } else if (type == "Split") {
    add_split(step);
  } else {
    refuse_step(step, "the pre_tokenizer " + type,
                "ByteLevel, Split, Digits, WhitespaceSplit and BertPreTokenizer");
  }
}

void PreTokenizer::add_split(Value const& step) {
  auto const& behavior = field_of(step, "behavior").text();
  if (behavior != "Isolated" && behavior != "Removed") {
    refuse_step(step, "Split with the behavior " + behavior, "Isolated and Removed");
  }
  auto const& pattern = field_of(step, "pattern");
  auto const source = pattern["String"].is_null() ? field_of(pattern, "Regex").text()
                                                  : escaped(pattern["String"].text());
  bool const inverted = flag_of(step, "invert", false);
  steps_.push_back({.pattern = std::make_shared<Pattern>(source, step.position()),
                    .keep_matches = behavior == "Isolated" || inverted,
                    .keep_gaps = behavior == "Isolated" || !inverted});
}

CutText PreTokenizer::apply(std::string_view text) const {
  CutText words;
  if (!text.empty()) words.views.push_back(text);
  for (auto const& step : steps_) {
    if (step.pattern) {
      words.views = step.pattern->cut(words.views, step);
      continue;
    }
    for (auto& word : words.views) {
      if (!word.starts_with(' ')) word = words.changed.emplace_back(" " + std::string(word));
    }
  }
  return words;
}

}  // namespace keel
