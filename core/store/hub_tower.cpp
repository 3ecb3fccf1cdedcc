#include "store/hub_tower.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <keel/options.hpp>

#include "base/values.hpp"

namespace keel {
namespace {

Options const tower_keys = {{.name = "config", .type = OptionType::text, .required = true},
                            {.name = "model_type", .type = OptionType::text, .required = true},
                            {"defaults"},
                            {"architectures"},
                            {"names"},
                            {"loaded_names"},
                            {"others", OptionType::texts}};

/// Transformers heeds these only at the top of a config.
constexpr char const* keys_of_the_whole[] = {"architectures", "num_labels", "id2label", "label2id"};
constexpr char const* ties_the_head = "tie_word_embeddings";

std::string renamed_by(Value const& rules, std::string const& name) {
  for (auto const& [pattern, spelling] : rules.entries()) {
    if (matches(pattern, name)) return carried_over(pattern, name, spelling.text());
  }
  return name;
}

}  // namespace

HubTower::HubTower(Value const& definition) {
  auto const& section = definition["huggingface"]["tower"];
  if (!section.is_null()) section_ = resolve(tower_keys, section, "huggingface.tower");
}

Value HubTower::own_config(Value const& whole) const {
  if (!exists() || whole.entries().empty()) return whole;
  auto const& key = section_["config"].text();
  auto const& given = whole[key];
  if (given.kind() != Value::Kind::map) {
    throw InputError(given.is_null() ? whole.position() : given.position(),
                     fmt::format("\"{}\" has to hold the settings of the model for text.", key));
  }
  if (auto const& type = given["model_type"]; !type.is_null() && type != model_type()) {
    throw InputError(type.position(),
                     fmt::format("\"{}\" is of the type {}, but inside this family Keel has {}.",
                                 key, describe(type), describe(model_type())));
  }
  auto own = given.with("model_type", model_type());
  for (auto const& [name, value] : section_["defaults"].entries()) {
    if (!has_key(own, name)) own = own.with(name, value);
  }
  for (auto const* name : keys_of_the_whole)
    own = whole[name].is_null() ? without(own, {name}) : own.with(name, whole[name]);
  if (!whole[ties_the_head].is_null()) own = own.with(ties_the_head, whole[ties_the_head]);
  Value::List classes;
  for (auto const& [alone, joined] : section_["architectures"].entries()) {
    if (std::ranges::count(items_of(whole["architectures"]), joined) > 0)
      classes.emplace_back(alone);
  }
  return own.with("architectures", Value::list(classes)).at(given.position());
}

Value HubTower::whole_config(Value const& own, Value const& original) const {
  if (!exists()) return own;
  auto whole = original.with(ties_the_head, own[ties_the_head]);
  for (auto const* name : keys_of_the_whole)
    whole = own[name].is_null() ? without(whole, {name}) : whole.with(name, own[name]);
  Value::List classes;
  for (auto const& alone : items_of(own["architectures"])) {
    auto const& joined = section_["architectures"][alone.text()];
    if (!joined.is_null()) classes.push_back(joined);
  }
  auto const part = without(own, {std::begin(keys_of_the_whole), std::end(keys_of_the_whole)});
  return whole.with("architectures", Value::list(classes))
      .with(section_["config"].text(), part.with("model_type", model_type()));
}

Value HubTower::with_everywhere(Value const& whole, std::string const& key,
                                Value const& value) const {
  if (!exists()) return whole.with(key, value);
  auto const& part = section_["config"].text();
  return whole.with(key, value).with(part, whole[part].with(key, value));
}

bool HubTower::has_same_others(Value const& whole, Value const& another) const {
  return std::ranges::all_of(whole.entries(), [&](auto const& entry) {
    auto const& name = entry.first;
    bool const is_other_tower = name.ends_with("_config") && name != section_["config"].text() &&
                                name != "quantization_config";
    return !(is_other_tower || name == "model_type") || entry.second == another[name];
  });
}

std::string HubTower::loaded_name(std::string const& own) const {
  return renamed_by(section_["loaded_names"], own);
}

std::vector<std::string> HubTower::stored_names(std::vector<std::string> const& own) const {
  std::vector<std::string> names;
  for (auto const& name : own) {
    if (!section_["names"].is_null()) names.push_back(renamed_by(section_["names"], name));
    names.push_back(loaded_name(name));
  }
  return names;
}

bool HubTower::is_other(std::string const& stored) const {
  return matches_any(section_["others"], stored);
}

std::string carried_over(std::string const& pattern, std::string const& name,
                         std::string spelling) {
  auto const star = std::min(pattern.find('*'), pattern.size());
  if (auto const at = spelling.find('*'); at != std::string::npos)
    spelling.replace(at, 1, name.substr(star, name.size() + 1 - pattern.size()));
  return spelling;
}

}  // namespace keel
