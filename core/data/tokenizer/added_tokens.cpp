#include "data/tokenizer/added_tokens.hpp"

#include "data/unicode.hpp"

namespace keel {
namespace {

bool is_word_character(char32_t character) {
  return character == '_' || is_letter_or_number(character) || is_mark(character);
}

bool stands_alone(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin == 0 || !is_word_character(previous_character(text, begin))) &&
         (end == text.size() || !is_word_character(next_character(text, end)));
}

}  // namespace

void AddedTokenFinder::add(AddedToken token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(token.content[0]));
  std::size_t node = 0;
  for (unsigned char const byte : token.content) {
    node = children_.try_emplace(node * 256 + byte, token_at_.size()).first->second;
    if (node == token_at_.size()) token_at_.push_back(-1);
  }
  token_at_[node] = static_cast<int>(tokens_.size());
  tokens_.push_back(std::move(token));
}

AddedToken const* AddedTokenFinder::longest_at(std::string_view text, std::size_t at) const {
  AddedToken const* longest = nullptr;
  std::size_t node = 0;
  for (unsigned char const byte : text.substr(at)) {
    auto const child = children_.find(node * 256 + byte);
    if (child == children_.end()) break;
    node = child->second;
    if (token_at_[node] >= 0) longest = &tokens_[token_at_[node]];
  }
  return longest;
}

AddedTokenFinder::Found AddedTokenFinder::find(std::string_view text, std::size_t from) const {
  for (auto at = empty() ? text.size() : from; at < text.size(); ++at) {
    if (!first_bytes_[static_cast<unsigned char>(text[at])]) continue;
    auto const* const token = longest_at(text, at);
    if (token == nullptr) continue;
    Found found{at, at + token->content.size(), token->id};
    if (token->single_word && !stands_alone(text, found.begin, found.end)) {
      at = found.end - 1;
      continue;
    }
    for (auto edge = found.begin; token->strips_left && edge > from; found.begin = edge) {
      if (!is_white_space(previous_character(text, edge))) break;
    }
    for (auto edge = found.end; token->strips_right && edge < text.size(); found.end = edge) {
      if (!is_white_space(next_character(text, edge))) break;
    }
    return found;
  }
  return {text.size(), text.size(), no_token};
}

}  // namespace keel
