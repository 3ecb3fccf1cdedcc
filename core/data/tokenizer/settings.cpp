#include "data/tokenizer/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/values.hpp"
#include "data/tokenizer/tokenizer_class.hpp"
#include "data/unicode.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;

constexpr std::int64_t max_settings_bytes = std::int64_t{8} << 20;
constexpr std::size_t max_keys = 1000;
constexpr auto config_file = "tokenizer_config.json";
constexpr auto template_file = "chat_template.jinja";

Value map_in(FileSet const& files, fs::path const& folder, std::string const& name) {
  if (!files.contains(name)) return Value::map({});
  auto const origin = (folder / name).string();
  auto settings = parse_json(files.at(name), origin);
  if (settings.kind() != Kind::map) throw InputError({origin}, "has to be a JSON object.");
  return settings;
}

/// Without a byte-order mark, which a template would write into every conversation.
std::string read_settings_file(fs::path const& file) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  auto text = read_whole_file(file, max_settings_bytes);
  if (text.starts_with(mark)) text.erase(0, mark.size());
  return text;
}

std::string template_text(std::string const& bytes, fs::path const& file) {
  if (find_invalid_utf8(bytes) == std::string_view::npos) return bytes;
  throw InputError({file.string()}, "is not valid UTF-8. Save it in that encoding.");
}

/// A token is its spelling, or a map with that as its "content".
std::string const& spelling_of(Value const& token) {
  return (token.kind() == Kind::map ? field_of(token, "content") : token).text();
}

bool is_token(Value const& value) {
  return value.kind() == Kind::text || (value.kind() == Kind::map && !value["content"].is_null());
}

/// The tokenizer.json's added tokens, and those that Transformers adds to them.
class AddedTokens {
 public:
  explicit AddedTokens(TokenizerDescription const& description)
      : vocabulary_(description.vocabulary), next_id_(vocabulary_.size()) {
    auto const& listed = description.settings["added_tokens"];
    if (!listed.is_null()) entries_ = listed.items();
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      places_[spelling_of(entries_[i])] = i;
      next_id_ = std::max<std::int64_t>(next_id_, token_of(field_of(entries_[i], "id")) + 1);
    }
  }

  bool has(std::string const& spelling) const { return places_.contains(spelling); }
  bool knows(std::string const& spelling) const {
    return has(spelling) || vocabulary_.find(spelling) != no_token;
  }

  /// A token that is there already keeps its id, and takes the new flags.
  void add(Value const& token, bool special) {
    auto const& spelling = spelling_of(token);
    if (spelling.empty()) return;
    auto const flags = token.kind() == Kind::map ? token : Value();
    special |= flag_of(flags, "special", false);
    Value::Map entry = {{"id", id_of(spelling)}, {"content", spelling}, {"special", special}};
    entry.emplace_back("normalized", flag_of(flags, "normalized", !special));
    for (auto const* flag : {"single_word", "lstrip", "rstrip"}) {
      entry.emplace_back(flag, flag_of(flags, flag, false));
    }
    auto const place = places_.try_emplace(spelling, entries_.size()).first->second;
    if (place == entries_.size()) entries_.emplace_back();
    auto const made = Value::map(std::move(entry)).at(token.position());
    changed_ |= made != entries_[place];
    entries_[place] = made;
  }

  void add_special_if_new(Value const& token) {
    if (!has(spelling_of(token))) add(token, true);
  }

  bool changed() const { return changed_; }
  Value list() const { return Value::list(entries_); }

 private:
  Value id_of(std::string const& spelling) {
    if (has(spelling)) return entries_[places_.at(spelling)]["id"];
    Token const known = vocabulary_.find(spelling);
    return known != no_token ? Value(known) : Value(next_id_++);
  }

  Vocabulary const& vocabulary_;
  Value::List entries_;
  std::map<std::string, std::size_t> places_;
  std::int64_t next_id_;
  bool changed_ = false;
};

/// The tokens with a role, in the order in which Transformers numbers those that are new.
Value::Map named_tokens_of(Value const& config, AddedTokens const& added) {
  static std::vector<std::string> const roles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                 "pad_token", "cls_token", "mask_token"};
  auto const defaults = default_tokens(tokenizer_class(config));
  Value::Map named;
  for (auto const& role : roles) {
    if (!config[role].is_null()) {
      named.emplace_back(role, config[role]);
    } else if (!has_key(config, role) && defaults.contains(role) &&
               added.knows(defaults.at(role))) {
      named.emplace_back(role, defaults.at(role));
    }
  }
  for (auto const& [key, value] : config.entries()) {
    bool const standard = std::find(roles.begin(), roles.end(), key) != roles.end();
    if (!standard && key.ends_with("_token") && is_token(value)) named.emplace_back(key, value);
  }
  for (auto const* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (config[key].kind() != Kind::map) continue;
    named.insert(named.end(), config[key].entries().begin(), config[key].entries().end());
  }
  return named;
}

Value::List unnamed_special_tokens(Value const& config) {
  for (auto const* key : {"extra_special_tokens", "additional_special_tokens"}) {
    if (config[key].kind() == Kind::list && !config[key].items().empty())
      return config[key].items();
  }
  return {};
}

/// The ids that the settings give added tokens only put them in order.
std::map<std::int64_t, Value> numbered_tokens(Value const& decoder) {
  std::map<std::int64_t, Value> tokens;
  for (auto const& [key, token] : decoder.entries()) {
    std::int64_t id = 0;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
      throw InputError(token.position(),
                       fmt::format("added_tokens_decoder has '{:.40}' for an id.", key));
    }
    tokens[id] = token;
  }
  return tokens;
}

void add_older_tokens(Value const& ids, Value::List const& special, AddedTokens& added) {
  std::map<std::int64_t, std::string> in_order;
  for (auto const& [spelling, id] : ids.entries()) in_order[id.integer()] = spelling;
  for (auto const& entry : in_order) {
    auto const& spelling = entry.second;
    if (added.has(spelling)) continue;
    added.add(spelling, std::any_of(special.begin(), special.end(), [&](Value const& token) {
                return spelling_of(token) == spelling;
              }));
  }
}

std::map<std::string, std::string> templates_of(Value const& config) {
  auto const& given = config["chat_template"];
  if (given.is_null()) return {};
  if (given.kind() == Kind::text) return {{"default", given.text()}};
  std::map<std::string, std::string> templates;
  if (given.kind() == Kind::map) {
    for (auto const& [name, source] : given.entries()) templates[name] = source.text();
    return templates;
  }
  for (auto const& entry : given.items()) {
    templates[field_of(entry, "name").text()] = field_of(entry, "template").text();
  }
  return templates;
}

/// Moves all templates into the config, if the folder has more than chat_template.jinja.
Value with_further_templates(Value const& config, fs::path const& folder, FileSet& files) {
  auto const further = folder / "additional_chat_templates";
  if (!fs::is_directory(further)) return config;
  std::map<std::string, fs::path> paths;
  for (auto const& entry : fs::directory_iterator(further)) {
    if (entry.path().extension() == ".jinja") paths[entry.path().stem().string()] = entry.path();
  }
  if (paths.empty()) return config;
  if (files.erase(template_file) > 0) paths.try_emplace("default", folder / template_file);
  Value::List templates;
  for (auto const& [name, path] : paths) {
    auto const source = template_text(read_settings_file(path), path);
    templates.push_back(Value::map({{"name", name}, {"template", source}}));
  }
  return config.with("chat_template", Value::list(std::move(templates)));
}

/// The class that the folder's config.json makes AutoTokenizer take.
Value with_class_of_model(Value const& config, fs::path const& folder) {
  if (!fs::exists(folder / "config.json")) return config;
  auto const model = read_json(folder / "config.json");
  if (model.kind() != Kind::map) return config;
  auto const text = [](Value const& name) { return name.kind() == Kind::text ? name.text() : ""; };
  auto declared = text(config["tokenizer_class"]);
  if (declared.empty()) declared = text(model["tokenizer_class"]);
  auto const chosen = tokenizer_class(declared, text(model["model_type"]));
  return chosen == tokenizer_class(config) ? config : config.with("tokenizer_class", chosen);
}

}  // namespace

FileSet settings_files_in(fs::path const& folder) {
  FileSet files;
  for (auto const* name :
       {config_file, "special_tokens_map.json", "added_tokens.json", template_file}) {
    if (fs::exists(folder / name)) files[name] = read_settings_file(folder / name);
  }
  auto const written = map_in(files, folder, config_file);
  auto const config = with_class_of_model(with_further_templates(written, folder, files), folder);
  if (config != written) files[config_file] = pretty_json(config) + "\n";
  return files;
}

TokenizerSettings read_settings(FileSet const& files, fs::path const& folder,
                                TokenizerDescription const& description) {
  auto config = map_in(files, folder, config_file);
  // The two older files count only where the config does not list the added tokens.
  bool const older = !has_key(config, "added_tokens_decoder");
  auto const token_map = older ? map_in(files, folder, "special_tokens_map.json") : Value();
  if (config.entries().size() + token_map.entries().size() > max_keys) {
    throw InputError(config.position(), fmt::format("has more than {} keys.", max_keys));
  }
  for (auto const& [key, value] : token_map.entries()) config = config.with(key, value);

  TokenizerSettings settings{config, {}, templates_of(config)};
  if (files.contains(template_file)) {
    settings.chat_templates = {
        {"default", template_text(files.at(template_file), folder / template_file)}};
  }
  settings.changes = stages_changed_by(config, description.settings);

  AddedTokens added(description);
  for (auto const& entry : numbered_tokens(config["added_tokens_decoder"])) {
    added.add(entry.second, false);
  }
  Value::List special;
  for (auto const& [name, token] : named_tokens_of(config, added)) {
    settings.named_tokens[name] = spelling_of(token);
    special.push_back(token);
  }
  for (auto const& token : unnamed_special_tokens(config)) special.push_back(token);
  if (older) add_older_tokens(map_in(files, folder, "added_tokens.json"), special, added);
  for (auto const& token : special) added.add_special_if_new(token);
  if (added.changed()) settings.changes = settings.changes.with("added_tokens", added.list());
  return settings;
}

}  // namespace keel
