#include "run/sample/text_ends.hpp"

#include <algorithm>

#include "base/values.hpp"
#include "run/experiment/model_source.hpp"
#include "spec/json.hpp"

namespace keel {

Tokens end_tokens(ModelSource const& model, Tokenizer const& tokenizer) {
  Tokens ends;
  if (auto const eos = tokenizer.special("eos")) ends.push_back(*eos);
  auto const config = model.hub_files.find("generation_config.json");
  if (config == model.hub_files.end()) return ends;
  for (auto const& id : items_of(parse_json(config->second, config->first)["eos_token_id"]))
    ends.push_back(static_cast<Token>(id.integer()));
  return ends;
}

bool ends_turn(Tokens const& written, ChatFormat const& chat, Tokenizer const& tokenizer) {
  auto const end = chat.end_of_turn();
  auto const last = std::span(written).last(std::min(written.size(), end.size()));
  return std::ranges::count(chat.turn_ends(), written.back()) > 0 ||
         (!end.empty() && tokenizer.decode(last).ends_with(end));
}

std::string text_of(Tokens ids, Tokenizer const& tokenizer, SpecialTokens special) {
  if (special == SpecialTokens::hidden)
    std::erase_if(ids, [&](Token id) { return tokenizer.is_special(id); });
  return tokenizer.decode(ids);
}

std::string finished_text(Tokens ids, Tokens const& ends, ChatFormat const* chat,
                          Tokenizer const& tokenizer, SpecialTokens special) {
  auto const is_last_among = [&](Tokens const& tokens) {
    return std::ranges::count(tokens, ids.back()) > 0;
  };
  if (is_last_among(ends) || (chat != nullptr && is_last_among(chat->turn_ends()))) ids.pop_back();
  auto text = text_of(std::move(ids), tokenizer, special);
  if (chat == nullptr) return text;
  auto end = std::string(chat->end_of_turn());
  if (special == SpecialTokens::hidden) end = text_of(tokenizer.encode(end), tokenizer, special);
  if (text.ends_with(end)) text.resize(text.size() - end.size());
  return text;
}

}  // namespace keel
