#include <nlohmann/json.hpp>

#include "data/tokenizer/settings.hpp"
#include "data/tokenizer/tokenizer_class.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

std::string with_changes(std::string const& tokenizer_json, Value const& changes) {
  auto whole = nlohmann::json::parse(tokenizer_json);
  for (auto const& [key, value] : changes.entries()) {
    whole[key] = nlohmann::json::parse(to_string(value));
  }
  return whole.dump() + "\n";
}

/// The plain class has no defaults, so those of the class that it replaces are written out.
Value with_defaults_of(std::string const& class_name, Value config, Tokenizer const& tokenizer) {
  for (auto const& [role, spelling] : default_tokens(class_name)) {
    auto const id = tokenizer.find(spelling);
    bool const left_out = config.with(role, config[role]) != config;
    if (left_out && id && tokenizer.is_special(*id)) config = config.with(role, spelling);
  }
  if (class_name == "BertTokenizer" && config["model_input_names"].is_null()) {
    return config.with("model_input_names",
                       Value::list({"input_ids", "token_type_ids", "attention_mask"}));
  }
  return config;
}

}  // namespace

/// Any class but the plain one builds its own stages, whatever the tokenizer.json says. So that
/// file is made to say everything, and the plain class is named.
FileSet Tokenizer::files_for_transformers(std::string const& model_type) const {
  auto result = files();
  auto& json = result.at("tokenizer.json");
  if (!settings().changes.entries().empty()) json = with_changes(json, settings().changes);
  auto const written = parse_json(result.at("tokenizer_config.json"), "tokenizer_config.json");
  auto const& declared = written["tokenizer_class"];
  auto const class_name = tokenizer_class(declared.is_null() ? "" : declared.text(), model_type);
  bool const like_qwen =
      is_built_like_qwen(parse_tokenizer_json(json, "tokenizer.json").settings, model_type);
  if (class_name == "Qwen2Tokenizer" && like_qwen) return result;

  auto config = with_defaults_of(class_name, written, *this);
  if (declared.is_null() || tokenizer_class(written) != plain_class) {
    config = config.with("tokenizer_class", plain_class);
  }
  if (imposes_its_class(model_type)) {
    // For such a family AutoTokenizer overrules the declared class, unless the folder offers code
    // of its own. That code is run only on request, and names the same class.
    result["plain_tokenizer.py"] = std::string("from transformers import ") + plain_class + "\n";
    Value::List const classes = {{}, std::string("plain_tokenizer.") + plain_class};
    config = config.with("auto_map", Value::map({{"AutoTokenizer", Value::list(classes)}}));
  }
  if (config != written) result["tokenizer_config.json"] = pretty_json(config) + "\n";
  return result;
}

}  // namespace keel
