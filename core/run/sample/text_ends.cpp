#include "run/sample/text_ends.hpp"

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

}  // namespace keel
