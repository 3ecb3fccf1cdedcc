#include "data/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/core.h>
#include <pcre2.h>

#include <array>
#include <new>

#include "data/tokenizer/description.hpp"

namespace keel {
namespace {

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

struct Pattern::Compiled {
  Position where;
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code{nullptr, pcre2_code_free};
};

Pattern::Pattern(std::string_view expression, Position const& where) {
  auto const source = with_unicode_spaces(expression);
  auto compiled = std::make_shared<Compiled>();
  compiled->where = where;
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled->code.reset(pcre2_compile(
      reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr));
  if (!compiled->code) {
    throw InputError(where, fmt::format("cannot compile the pattern {:.200}: {}.", expression,
                                        pcre_message(error)));
  }
  // Where this fails, matching is just slower.
  pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE);
  compiled_ = std::move(compiled);
}

Pattern Pattern::of_step(Value const& step) {
  auto const& pattern = field_of(step, "pattern");
  return {pattern["String"].is_null() ? field_of(pattern, "Regex").text()
                                      : escaped(pattern["String"].text()),
          step.position()};
}

Pattern::Search::Search(Pattern const& pattern)
    : pattern_(pattern), match_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {
  if (!match_) throw std::bad_alloc();
}

std::string_view Pattern::Search::find(std::string_view text, std::size_t from) const {
  if (from >= text.size()) return {};
  auto const& compiled = *pattern_.compiled_;
  auto* const match = static_cast<pcre2_match_data*>(match_.get());
  auto const attempt = [&](std::uint32_t options) {
    return pcre2_match(compiled.code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                       from, options | PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match, nullptr);
  };
  int result = attempt(0);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = attempt(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return {};
  if (result < 0) {
    throw InputError(
        compiled.where,
        fmt::format("the tokenizer's pattern gave up on this text: {}.", pcre_message(result)));
  }
  auto const* const range = pcre2_get_ovector_pointer(match);
  // With \K, a match may start before `from`, or after its own end.
  if (range[0] < from || range[1] <= range[0]) return {};
  return text.substr(range[0], range[1] - range[0]);
}

}  // namespace keel
