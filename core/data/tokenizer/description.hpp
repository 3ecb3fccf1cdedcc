#pragma once

#include <keel/value.hpp>
#include <string>
#include <vector>

#include "data/tokenizer/vocabulary.hpp"

namespace keel {

struct MergeRule {
  Token left = no_token;
  Token right = no_token;
  Token merged = no_token;
};

/// A tokenizer.json, with its large tables apart from the rest.
struct TokenizerDescription {
  Value settings;
  Vocabulary vocabulary;
  std::vector<MergeRule> merges;  // best first
  std::vector<double> scores;     // of a Unigram model, by id
};

TokenizerDescription parse_tokenizer_json(std::string_view text, std::string const& origin);

/// The steps of one stage, such as "normalizer", with each Sequence unpacked from its `list` key.
std::vector<Value> stage_steps(Value const& stage, std::string const& list);

/// Older files do not name their model's type.
std::string model_type(Value const& model);

/// A step's "type".
std::string const& type_of(Value const& step);
/// A step's field, which has to be there.
Value const& field_of(Value const& step, std::string const& key);
bool flag_of(Value const& step, std::string const& key, bool fallback);
Token token_of(Value const& id);

[[noreturn]] void refuse_step(Value const& step, std::string const& what,
                              std::string const& supported);

}  // namespace keel
