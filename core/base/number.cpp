#include "base/number.hpp"

#include <charconv>
#include <optional>

namespace keel {
namespace {

template <class Number, class... Base>
std::optional<Number> parse_all(std::string_view text, Base... base) {
  Number number{};
  auto const [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace

Value parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  auto const is_digit = [&](std::size_t i) {
    return i < text.size() && text[i] >= '0' && text[i] <= '9';
  };
  std::string digits;
  for (std::size_t i = 0; i < text.size(); ++i) {
    bool const separator = text[i] == '_' && i > 0 && is_digit(i - 1) && is_digit(i + 1);
    if (!separator) digits += text[i];
  }
  if (auto const integer = parse_all<std::int64_t>(digits)) return *integer;
  if (digits.starts_with("0x") && !digits.starts_with("0x-")) {
    if (auto const integer = parse_all<std::int64_t>(digits.substr(2), 16)) return *integer;
  }
  // from_chars would also take "inf" and "nan".
  if (digits.find_first_not_of("0123456789+-.eE") != std::string::npos) return {};
  auto const number = parse_all<double>(digits);
  return number ? Value(*number) : Value();
}

}  // namespace keel
