#include "data/chat/template_words.hpp"

#include <algorithm>

#include "data/jinja/strings.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

std::size_t name_length(std::string_view text) {
  auto const in_name = [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  return std::ranges::find_if_not(text, in_name) - text.begin();
}

/// Of the <tag>, [TAG] or /switch that `text` starts with; else 0.
std::size_t markup_length(std::string_view text) {
  constexpr std::size_t longest = 48;
  text = text.substr(0, longest);
  if (text[0] == '/') {
    auto const length = name_length(text.substr(1));
    return length > 0 ? 1 + length : 0;
  }
  if (text[0] != '<' && text[0] != '[') return 0;
  auto const end = text.find_first_of("<>[] \n'\"", 1);
  bool const closes = end != std::string_view::npos && text[end] == (text[0] == '<' ? '>' : ']');
  // Such as [0], which is an index in the template and a reference in a message.
  bool const has_letter =
      std::ranges::any_of(text.substr(1, end - 1), [](char c) { return c > '@'; });
  return closes && has_letter ? end + 1 : 0;
}

}  // namespace

TemplateWords::TemplateWords(std::string_view source) {
  for (auto rest = source; !rest.empty();) {
    auto const markup = markup_length(rest);
    auto const name = name_length(rest);
    if (markup > 0) markup_.emplace(rest.substr(0, markup));
    if (name > 0) names_.emplace(rest.substr(0, name));
    rest.remove_prefix(std::max<std::size_t>(name, 1));
  }
}

std::size_t TemplateWords::own_markup_length(std::string_view text) const {
  auto const length = markup_length(text);
  return length > 0 && markup_.contains(text.substr(0, length)) ? length : 0;
}

std::size_t TemplateWords::substance_of(std::string_view text) const {
  std::size_t bytes = 0;
  for (std::size_t at = 0; at < text.size();) {
    auto const start = at;
    at += own_markup_length(text.substr(at));
    if (at == start && !jinja::is_python_space(next_character(text, at))) bytes += at - start;
  }
  return bytes;
}

std::string_view TemplateWords::after_markup(std::string_view text) const {
  std::size_t end = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (auto const length = own_markup_length(text.substr(at)); length > 0)
      end = std::max(end, at + length);
  }
  return text.substr(end);
}

}  // namespace keel
