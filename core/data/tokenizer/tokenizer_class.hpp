#pragma once

#include <keel/value.hpp>
#include <map>
#include <string>

#include "data/tokenizer/description.hpp"

// Transformers builds a tokenizer through a class, which applies keys of tokenizer_config.json to
// the stages of the tokenizer.json.
namespace keel {

/// The class that takes a tokenizer.json as it is.
constexpr char const* plain_class = "PreTrainedTokenizerFast";

/// The class that AutoTokenizer picks, without any "Fast". Either argument may be empty.
std::string tokenizer_class(std::string const& declared, std::string const& model_type);
/// The class that a tokenizer_config.json declares.
std::string tokenizer_class(Value const& config);

/// The spellings that a class gives "eos_token" and the like where the settings name none.
std::map<std::string, std::string> default_tokens(std::string const& class_name);

/// A map of the stages that the class in `config` changes. Refuses a key that Keel cannot honour.
Value stages_changed_by(Value const& config, Value const& stages);

/// Whether AutoTokenizer takes this family's own class, whatever a folder declares.
bool imposes_its_class(std::string const& model_type);

/// Whether that class, or else Qwen2Tokenizer, builds these very stages.
bool is_built_like_qwen(Value const& stages, std::string const& model_type);

}  // namespace keel
