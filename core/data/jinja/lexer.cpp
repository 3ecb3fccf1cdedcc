#include "data/jinja/lexer.hpp"

#include <algorithm>
#include <cctype>
#include <keel/error.hpp>

namespace keel::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr auto blanks = " \t\r\n";
constexpr auto npos = std::string_view::npos;
// Also bounds the recursion with which an expression is parsed and worked out.
constexpr std::size_t max_tag_lexemes = 400;
constexpr std::size_t max_template_bytes = 1 << 20;

bool is_name_letter(char letter) {
  return letter == '_' || std::isalnum(static_cast<unsigned char>(letter)) != 0;
}

std::size_t find_tag(std::string_view source, std::size_t at) {
  return std::min(
      {source.find("{{", at), source.find("{%", at), source.find("{#", at), source.size()});
}

std::string read_string(std::string_view source, std::size_t& at) {
  char const quote = source[at++];
  std::string text;
  for (; at < source.size() && source[at] != quote; ++at) {
    if (source[at] != '\\' || at + 1 == source.size()) {
      text += source[at];
      continue;
    }
    auto const escape = std::string_view("nrt\\'\"").find(source[++at]);
    if (escape == npos) fail(std::string("uses the escape \\") + source[at]);
    text += "\n\r\t\\'\""[escape];
  }
  if (at++ == source.size()) fail("has a string that is not closed");
  return text;
}

}  // namespace

void fail(std::string const& what) {
  throw InputError("the chat template " + what +
                   ". Put a simpler chat_template.jinja beside the tokenizer.json.");
}

Lexemes::Lexemes(std::string_view source) {
  if (source.size() > max_template_bytes) fail("is longer than 1 MiB");
  if (source.ends_with('\n')) source.remove_suffix(1);
  for (std::size_t at = 0; at < source.size();) {
    auto const tag = find_tag(source, at);
    auto text = source.substr(at, tag - at);
    auto const opener = source.substr(tag, 3);
    bool const block = !opener.empty() && opener[1] != '{';
    auto const indent = text.find_last_not_of(" \t") + 1;
    if (opener.ends_with('-')) {
      text = text.substr(0, text.find_last_not_of(blanks) + 1);
    } else if (block && (at + indent == 0 || source[at + indent - 1] == '\n')) {
      text = text.substr(0, indent);
    }
    if (!text.empty()) all_.push_back({Kind::text, std::string(text)});
    if (opener.empty()) break;
    if (opener[1] == '#') {
      at = source.find("#}", tag + 2);
      if (at == npos) fail("has a comment that is not closed");
    } else {
      all_.push_back({block ? Kind::statement : Kind::output});
      at = read_tag(source, tag + (opener.ends_with('-') ? 3 : 2), block ? "%}" : "}}");
    }
    bool const strips = source[at - 1] == '-';
    at += 2;
    if (strips) at = std::min(source.find_first_not_of(blanks, at), source.size());
    if (block && at < source.size() && source[at] == '\n') ++at;
  }
  all_.emplace_back();
}

/// Returns where the closer stands.
std::size_t Lexemes::read_tag(std::string_view source, std::size_t at, std::string_view closer) {
  for (std::size_t count = 0; count < max_tag_lexemes; ++count) {
    at = source.find_first_not_of(blanks, at);
    if (at == npos) fail("has a tag that is not closed");
    auto const rest = source.substr(at);
    if (std::size_t const dash = rest[0] == '-' ? 1 : 0; rest.substr(dash).starts_with(closer)) {
      all_.push_back({Kind::close, std::string(closer)});
      return at + dash;
    }
    if (rest[0] == '\'' || rest[0] == '"') {
      all_.push_back({Kind::string, read_string(source, at)});
      continue;
    }
    std::size_t length = std::find_if_not(rest.begin(), rest.end(), is_name_letter) - rest.begin();
    auto kind = std::isdigit(static_cast<unsigned char>(rest[0])) != 0 ? Kind::integer : Kind::name;
    if (length == 0) {
      kind = Kind::symbol;
      length = rest.find_first_of("=!<>") == 0 && rest.substr(1).starts_with('=') ? 2 : 1;
    }
    all_.push_back({kind, std::string(rest.substr(0, length))});
    at += length;
  }
  fail("has a tag that is too long");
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
  fail("has '" + peek().text.substr(0, 40) + "' where Keel cannot read it");
}

}  // namespace keel::jinja
