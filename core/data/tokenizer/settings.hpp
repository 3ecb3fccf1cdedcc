#pragma once

#include <filesystem>
#include <keel/value.hpp>
#include <map>
#include <string>

#include "base/file.hpp"
#include "data/tokenizer/description.hpp"

namespace keel {

/// What the files beside a tokenizer.json say, read as Transformers reads them.
struct TokenizerSettings {
  Value config;  // tokenizer_config.json, with special_tokens_map.json where that applies
  /// The spellings of "bos_token" and the like, which a chat template sees.
  std::map<std::string, std::string> named_tokens;
  std::map<std::string, std::string> chat_templates;  // "default", "tool_use", ...
  /// The stages and added tokens of the tokenizer.json that `config` changes, as changed.
  Value changes = Value::map({});
};

/// The settings in a folder. What its config.json and its further templates add to them is written
/// into their tokenizer_config.json, so that they mean the same anywhere else.
FileSet settings_files_in(std::filesystem::path const& folder);

/// `folder` names the files in messages.
TokenizerSettings read_settings(FileSet const& files, std::filesystem::path const& folder,
                                TokenizerDescription const& description);

}  // namespace keel
