#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace keel::jinja {

struct Lexeme {
  enum class Kind { text, output, statement, close, name, string, integer, real, symbol, end };
  Kind kind = Kind::end;
  std::string text = {};
  int line = 0;
};

/// A template's text and tags as one sequence, with white space already stripped.
class Lexemes {
 public:
  explicit Lexemes(std::string_view source);

  Lexeme const& peek(std::size_t ahead = 0) const;
  Lexeme const& take();
  /// Whether that name or symbol comes next.
  bool at(std::string_view word, std::size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string const& expect(Lexeme::Kind kind);
  [[noreturn]] void unexpected() const;

 private:
  std::vector<Lexeme> all_;
  std::size_t next_ = 0;
};

}  // namespace keel::jinja
