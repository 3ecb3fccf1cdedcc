#include "data/jinja/lexer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "data/jinja/limits.hpp"
#include "data/unicode.hpp"

namespace keel::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr auto npos = std::string_view::npos;
// Also bounds the recursion with which an expression is worked out.
constexpr std::size_t max_tag_lexemes = 1000;
constexpr std::size_t max_template_bytes = 1 << 20;

bool is_ascii_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_name_letter(char letter) {
  return letter == '_' || std::isalnum(static_cast<unsigned char>(letter)) != 0;
}

/// With \n for every line end, and without a last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string text;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Scanner {
 public:
  explicit Scanner(std::string_view source) : source_(source) {}

  std::vector<Lexeme> scan() && {
    while (at_ < source_.size()) {
      auto tag = source_.find('{', at_);
      while (tag != npos && source_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
        tag = source_.find('{', tag + 1);
      }
      read_text_and_tag(std::min(tag, source_.size()));
    }
    add(Kind::end);
    return std::move(all_);
  }

 private:
  std::string_view rest() const { return source_.substr(at_); }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void add(Kind kind, std::string_view text = {}) {
    all_.push_back({kind, std::string(text), line()});
  }

  [[noreturn]] void refuse(std::string const& what) {
    fail(fmt::format("{} on line {}", what, line()));
  }

  /// Takes the text before the tag at `tag`, and the tag's opener.
  void read_text(std::size_t tag) {
    auto text = source_.substr(at_, tag - at_);
    auto const opener = source_.substr(tag, 3);
    if (opener.ends_with('-')) {
      text = text.substr(0, before_white_space(text));
    } else if (!opener.empty() && opener[1] != '{' && !opener.ends_with('+')) {
      auto const last_line = text.rfind('\n') + 1;
      bool const starts_line = at_ + last_line == 0 || source_[at_ + last_line - 1] == '\n';
      if (starts_line && before_white_space(text) <= last_line) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Kind::text, text);
    bool const signed_opener = opener.ends_with('-') || opener.ends_with('+');
    at_ = std::min(source_.size(), tag + (signed_opener ? 3 : 2));
  }

  void read_text_and_tag(std::size_t tag) {
    read_text(tag);
    if (tag == source_.size()) return;
    char const kind = source_[tag + 1];
    if (kind == '#') {
      auto const end = source_.find("#}", at_);
      if (end == npos) refuse("has a comment that is not closed");
      at_ = end > at_ && (source_[end - 1] == '-' || source_[end - 1] == '+') ? end - 1 : end;
      accept_closer("#}", true);
    } else if (kind == '%' && accept_word_and_closer("raw", false)) {
      read_raw();
    } else {
      add(kind == '%' ? Kind::statement : Kind::output);
      read_tag(kind == '%' ? "%}" : "}}");
    }
  }

  bool accept_closer(std::string_view closer, bool trims_line) {
    bool const strips = rest().starts_with('-');
    bool const keeps = rest().starts_with('+') && trims_line;
    std::size_t const sign = strips || keeps ? 1 : 0;
    if (!rest().substr(sign).starts_with(closer)) return false;
    at_ += sign + closer.size();
    if (strips) at_ += after_white_space(rest());
    if (trims_line && !keeps && rest().starts_with('\n')) ++at_;
    return true;
  }

  bool accept_word_and_closer(std::string_view word, bool trims_line) {
    auto const start = at_;
    at_ += after_white_space(rest());
    if (rest().starts_with(word)) {
      at_ += word.size();
      at_ += after_white_space(rest());
      if (accept_closer("%}", trims_line)) return true;
    }
    at_ = start;
    return false;
  }

  void read_raw() {
    auto const start = at_;
    for (auto tag = source_.find("{%", start); tag != npos; tag = source_.find("{%", tag + 2)) {
      at_ = tag + (source_.substr(tag + 2, 1).find_first_of("-+") == 0 ? 3 : 2);
      if (!accept_word_and_closer("endraw", true)) continue;
      auto const end = std::exchange(at_, start);
      read_text(tag);
      at_ = end;
      return;
    }
    refuse("has a raw block that is not closed");
  }

  void read_tag(std::string_view closer) {
    int open_braces = 0;
    for (std::size_t count = 0; count < max_tag_lexemes; ++count) {
      at_ += after_white_space(rest());
      if (rest().empty()) refuse("has a tag that is not closed");
      if (open_braces <= 0 && accept_closer(closer, closer == "%}"))
        return add(Kind::close, closer);
      char const first = rest()[0];
      open_braces += first == '{' ? 1 : first == '}' ? -1 : 0;
      if (first == '\'' || first == '"') {
        read_string();
      } else if (is_ascii_digit(first)) {
        read_number();
      } else {
        read_name_or_symbol();
      }
    }
    refuse("has a tag that is too long");
  }

  void read_name_or_symbol() {
    auto const text = rest();
    std::size_t length = std::find_if_not(text.begin(), text.end(), is_name_letter) - text.begin();
    auto const kind = length > 0 ? Kind::name : Kind::symbol;
    if (length == 0) next_character(text, length);
    for (auto const* pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (text.starts_with(pair)) length = 2;
    }
    add(kind, text.substr(0, length));
    at_ += length;
  }

  void read_number() {
    bool const is_index = source_[at_ - 1] == '.';  // as in messages.0.role
    std::string digits;
    auto const read_digits_after = [&](std::string_view lead) {
      auto const end = at_ + lead.size();
      if (!rest().starts_with(lead) || end >= source_.size() || !is_ascii_digit(source_[end]))
        return false;
      digits += lead;
      for (at_ = end; at_ < source_.size() && (is_ascii_digit(source_[at_]) || source_[at_] == '_');
           ++at_) {
        if (source_[at_] != '_') digits += source_[at_];
      }
      return true;
    };
    read_digits_after("");
    bool real = false;
    for (auto const* lead : {".", "e", "e-", "e+", "E", "E-", "E+"}) {
      real |= !is_index && read_digits_after(lead);
    }
    add(real ? Kind::real : Kind::integer, digits);
  }

  void read_string() {
    char const quote = source_[at_++];
    std::string text;
    while (at_ < source_.size() && source_[at_] != quote) {
      char const letter = source_[at_++];
      if (letter == '\\' && at_ < source_.size()) {
        read_escape(text);
      } else {
        text += letter;
      }
    }
    if (at_ == source_.size()) refuse("has a string that is not closed");
    ++at_;
    add(Kind::string, text);
  }

  /// Python's. One that it does not know keeps its backslash.
  void read_escape(std::string& text) {
    char const letter = source_[at_];
    bool const octal = letter >= '0' && letter <= '7';
    if (auto const known = std::string_view("nrtabfv\\'\"\n").find(letter); known != npos) {
      if (letter != '\n') text += "\n\r\t\a\b\f\v\\'\""[known];
      ++at_;
    } else if (octal || letter == 'x' || letter == 'u' || letter == 'U') {
      std::size_t const length = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
      auto const digits = rest().substr(octal ? 0 : 1, length);
      std::uint32_t code = 0;
      auto const* const end =
          std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr;
      bool const is_character = code < 0x110000 && (code < 0xD800 || code > 0xDFFF);
      if (!is_character || (!octal && std::cmp_less(end - digits.begin(), length))) {
        refuse("has an escape that is no character");
      }
      append_utf8(text, code);
      at_ = end - source_.begin();
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      refuse("has an escape that Keel cannot read");
    } else {
      text += '\\';
    }
  }

  std::string_view source_;
  std::size_t at_ = 0;
  std::size_t counted_ = 0;
  int line_ = 1;
  std::vector<Lexeme> all_;
};

}  // namespace

Lexemes::Lexemes(std::string_view source) {
  if (source.size() > max_template_bytes) fail("is longer than 1 MiB");
  if (find_invalid_utf8(source) != npos) fail("is not valid UTF-8");
  all_ = Scanner(with_plain_line_ends(source)).scan();
}

Lexeme const& Lexemes::peek(std::size_t ahead) const {
  return all_[std::min(next_ + ahead, all_.size() - 1)];
}

Lexeme const& Lexemes::take() {
  if (peek().kind == Kind::end) unexpected();
  return all_[next_++];
}

bool Lexemes::at(std::string_view word, std::size_t ahead) const {
  auto const& next = peek(ahead);
  return (next.kind == Kind::name || next.kind == Kind::symbol) && next.text == word;
}

bool Lexemes::accept(std::string_view word) {
  if (!at(word)) return false;
  ++next_;
  return true;
}

void Lexemes::expect(std::string_view word) {
  if (!accept(word)) unexpected();
}

std::string const& Lexemes::expect(Kind kind) {
  if (peek().kind != kind) unexpected();
  return take().text;
}

void Lexemes::unexpected() const {
  if (peek().kind == Kind::end) fail("ends inside a block");
  auto const start = std::string_view(peek().text).substr(0, 40);
  fail(fmt::format("has '{}' on line {}, where Keel cannot read it",
                   start.substr(0, whole_characters(start)), peek().line));
}

}  // namespace keel::jinja
