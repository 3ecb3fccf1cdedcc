#include "store/hub_mapping.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/expression.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "spec/yaml.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

Options const section_keys = {{.name = "model_type", .type = OptionType::text, .required = true},
                              {.name = "keys", .required = true},
                              {"per_layer", OptionType::texts},
                              {"let"},
                              {"read"},
                              {"dormant"},
                              {"write"},
                              {"refuse"},
                              {"zero_filled"},
                              {"names"},
                              {"loaded_names"},
                              {"stacked"},
                              {"fused_experts"},
                              {"kept_in_fp32", OptionType::texts},
                              {"old_names"},
                              {"copies"},
                              {"repeated", OptionType::texts},
                              {"transposed", OptionType::texts},
                              {"depthwise", OptionType::texts},
                              {"optional", OptionType::texts},
                              {"tower"}};

Options const key_options = {{.name = "with", .type = OptionType::text, .required = true},
                             {"default"},
                             {"if_null"},
                             {"values"}};

/// These change the maths of every family, or send Transformers to other files.
constexpr char const* never_implemented[] = {"pruned_heads", "add_cross_attention",
                                             "configuration_files"};

/// `key: parameter` is short for `key: {with: parameter}`.
Value key_rule(Value const& entry) {
  if (entry.kind() == Kind::text) return Value::map({{"with", entry}});
  return resolve(key_options, entry, "huggingface.keys");
}

/// A key that a config lacks is null.
Value on_config(Value const& expression, Value const& config) {
  Names const names{[&](std::string const& name) { return std::optional(config[name]); },
                    [&] { return keys_of(config.entries()); }};
  try {
    return evaluate(expression, names);
  } catch (InputError const& error) {
    throw InputError({config.position().file},
                     fmt::format("has a value that its model file cannot use: {}", error.what()));
  }
}

[[noreturn]] void refuse_key(Value const& config, std::string const& key,
                             std::string const& advice) {
  auto const& value = config[key];
  throw InputError(value.is_null() ? config.position() : value.position(),
                   fmt::format("\"{}\" is {:.300}, which changes the model's maths in a way that "
                               "Keel does not implement.{}",
                               key, to_string(value), advice));
}

/// For each of `keys`, a list of what `per_layer_config` says for each layer. Refuses other keys.
Value by_layer(Value const& config, Value const& keys) {
  constexpr std::int64_t most_layers = 1000;
  auto const* const name = "per_layer_config";
  if (keys.is_null() && is_true(config[name])) refuse_key(config, name, "");
  if (keys.is_null() || !has_key(config, name)) return {};
  auto const layers =
      std::clamp<std::int64_t>(config["num_hidden_layers"].integer(), 0, most_layers);
  std::map<std::string, Value::List> lists;
  for (auto const& key : items_of(keys)) lists[key.text()].resize(layers);
  if (config[name].kind() != Kind::map && !config[name].is_null()) refuse_key(config, name, "");
  for (auto const& [number, changes] : config[name].entries()) {
    std::int64_t layer = -1;
    auto const* const end = number.data() + number.size();
    bool const is_number = std::from_chars(number.data(), end, layer).ptr == end;
    if (!is_number || layer < 0 || layer >= layers || changes.kind() != Kind::map)
      refuse_key(config, name, "");
    for (auto const& [key, value] : changes.entries()) {
      if (!lists.contains(key)) refuse_key(config, name, "");
      lists[key][layer] = value;
    }
  }
  Value::Map entries;
  for (auto const& [key, list] : lists) entries.emplace_back(key, Value::list(list));
  return Value::map(std::move(entries));
}

Value read_key(Value const& config, std::string const& key, Value const& rule) {
  if (config[key].is_null() && has_key(config, key) && !rule["if_null"].is_null())
    return rule["if_null"];
  auto value = config[key].is_null() ? on_config(rule["default"], config) : config[key];
  if (value.is_null())
    throw InputError(config.position(), fmt::format("the key \"{}\" is missing.", key));
  auto const& values = rule["values"];
  if (!values.is_null()) {
    auto const& translated = values[value.kind() == Kind::text ? value.text() : ""];
    if (translated.is_null())
      refuse_key(config, key, " It has " + listing(keys_of(values.entries()), "and") + ".");
    return translated;
  }
  // A text would be taken for an expression of the model file.
  if (value.kind() >= Kind::text) {
    throw InputError(
        value.position(),
        fmt::format("\"{}\" is {}; it has to be a number, true or false.", key, describe(value)));
  }
  return value;
}

Value write_key(Value const& value, std::string const& key, Value const& rule,
                Value const& original) {
  auto const& values = rule["values"];
  if (values.is_null()) return value == rule["if_null"] ? Value() : value;
  if (original.kind() == Kind::text && values[original.text()] == value) return original;
  for (auto const& [theirs, ours] : values.entries()) {
    if (ours == value) return theirs;
  }
  throw InputError(fmt::format("Transformers has no \"{}\" for {}: {}.", key, rule["with"].text(),
                               describe(value)));
}

Value without_nulls(Value const& value) {
  if (value.kind() != Kind::map) return value;
  auto entries = value.entries();
  std::erase_if(entries, [](auto const& entry) { return entry.second.is_null(); });
  for (auto& entry : entries) entry.second = without_nulls(entry.second);
  return Value::map(std::move(entries));
}

/// An entry of a section that gives each whole its parts, with the `*` filled in.
struct Stack {
  std::string whole;
  std::vector<std::string> parts;
  std::size_t place = 0;
};

std::optional<Stack> find_stack(Value const& section, std::string const& parameter) {
  std::size_t place = 0;
  for (auto const& [whole, parts] : section.entries()) {
    for (auto const& part : items_of(parts)) {
      if (!matches(part.text(), parameter)) continue;
      Stack stack{carried_over(part.text(), parameter, whole), {}, place};
      for (auto const& other : items_of(parts))
        stack.parts.push_back(carried_over(part.text(), parameter, other.text()));
      return stack;
    }
    ++place;
  }
  return std::nullopt;
}

std::map<std::string, std::filesystem::path> shipped_models() {
  std::map<std::string, std::filesystem::path> by_type;
  for (auto const& entry : std::filesystem::directory_iterator(models_dir())) {
    if (entry.path().extension() != ".yaml") continue;
    auto const type = read_yaml(entry.path())["huggingface"]["model_type"];
    if (type.is_null()) continue;
    auto const [place, fresh] = by_type.emplace(type.text(), entry.path());
    if (fresh) continue;
    throw InputError(type.position(), fmt::format("{} claims the model_type '{}' too.",
                                                  place->second.string(), type.text()));
  }
  return by_type;
}

}  // namespace

HubMapping::HubMapping(Value model) : model_(std::move(model)), tower_(model_) {
  if (model_["huggingface"].is_null()) {
    throw InputError(model_.position(),
                     "the model file has no `huggingface:` section, so Keel does not know how "
                     "Transformers names its settings and tensors.");
  }
  section_ = resolve(section_keys, model_["huggingface"], "huggingface");
}

Value HubMapping::with_lets(Value const& given) const {
  auto config = given.with("per_layer", by_layer(given, section_["per_layer"]));
  // Transformers saves only the labels' names, and counts them.
  if (!config["id2label"].is_null()) {
    config = config.with("num_labels", std::int64_t{std::ssize(config["id2label"].entries())});
  }
  for (auto const& [name, expression] : section_["let"].entries()) {
    config = config.with(name, on_config(expression, config.at(given.position())));
  }
  return config.at(given.position());
}

Value HubMapping::read_config(Value const& config) const {
  return read_own_config(tower_.own_config(config));
}

Value HubMapping::read_own_config(Value const& given) const {
  for (auto const* key : never_implemented) {
    if (is_true(given[key])) refuse_key(given, key, "");
  }
  auto const config = with_lets(given);
  for (auto const& [key, condition] : section_["refuse"].entries()) {
    if (is_true(on_config(condition, config))) refuse_key(config, key, "");
  }

  auto with = Value::map({});
  std::set<std::string> stated;
  for (auto const& [key, entry] : section_["keys"].entries()) {
    auto const rule = key_rule(entry);
    with = with.with(rule["with"].text(), read_key(config, key, rule));
    if (!config[key].is_null()) stated.insert(rule["with"].text());
  }
  for (auto const& [name, expression] : section_["read"].entries()) {
    auto const value = on_config(expression, config);
    if (!value.is_null()) with = with.with(name, value);
  }
  // What the config does not state is left to follow the other parameters. So is what only training
  // needs, so that `dropout: 0` in a spec reaches every dropout of the same rate.
  for (auto const& [name, fallback] : model_["with"].entries()) {
    if (fallback.kind() != Kind::text || with[name].is_null()) continue;
    if (stated.contains(name) && !is_for_training(name)) continue;
    auto const fewer = without(with, {name});
    if (model_parameters(model_, fewer)[name] == with[name]) with = fewer;
  }
  return with;
}

Value HubMapping::with_woken(Value const& before, Value const& after, Value const& config) const {
  auto const own = tower_.own_config(config);
  auto result = after;
  for (auto const& entry : section_["dormant"].entries()) {
    auto const& name = entry.first;
    auto const value = after[name].is_null() ? on_config(entry.second, with_lets(own)) : Value();
    if (value.is_null()) continue;
    auto const matters = [&](Value const& with) {
      return write_config(with, 1, config) != write_config(with.with(name, value), 1, config);
    };
    if (matters(after) && !matters(before)) result = result.with(name, value);
  }
  return result;
}

Value HubMapping::write_config(Value const& with, std::int64_t seq, Value const& original) const {
  auto const fresh = [](Value const& config) {
    return without(config, {"torch_dtype", "transformers_version", "quantization_config"});
  };
  auto const own = fresh(write_own_config(with, seq, tower_.own_config(original)));
  return tower_.whole_config(own, fresh(original)).with("model_type", model_type());
}

Value HubMapping::write_own_config(Value const& with, std::int64_t seq,
                                   Value const& original) const {
  auto const parameters = model_parameters(model_, with);
  auto config = original.with("model_type", model_type());
  for (auto const& [key, entry] : section_["keys"].entries()) {
    auto const rule = key_rule(entry);
    config = config.with(key, write_key(parameters[rule["with"].text()], key, rule, original[key]));
  }
  auto const names = parameters.with("seq", seq).with("config", original);
  for (auto const& [key, entry] : section_["write"].entries()) {
    bool const conditional = entry.kind() == Kind::map && !entry["if"].is_null();
    auto const value = conditional && !is_true(evaluate(entry["if"], names))
                           ? Value()
                           : evaluate(conditional ? without(entry, {"if"}) : entry, names);
    config = value.is_null() ? without(config, {key}) : config.with(key, without_nulls(value));
  }
  auto const& labels = config["num_labels"];
  if (!labels.is_null() && labels.integer() != std::ssize(config["id2label"].entries())) {
    config = without(config, {"id2label", "label2id"});
  }
  return config;
}

void HubMapping::check_expressible(Value const& with) const {
  std::set<std::string> mapped;
  for (auto const& entry : section_["keys"].entries())
    mapped.insert(key_rule(entry.second)["with"].text());
  auto const parameters = model_parameters(model_, with);
  for (auto const& [name, value] : with.entries()) {
    if (mapped.contains(name) || has_key(section_["read"], name)) continue;
    auto const fallback = model_parameters(model_, without(with, {name}))[name];
    if (parameters[name] == fallback) continue;
    throw InputError(fmt::format(
        "this model has {}: {}, but Transformers' {} has no such setting, and would compute "
        "something else. Export it with --plain.",
        name, to_string(parameters[name]), model_type()));
  }
}

Value HubMapping::completed(Value const& with) const {
  auto result = with;
  for (auto const& [name, value] : section_["zero_filled"].entries())
    result = result.with(name, value);
  return result;
}

std::vector<std::string> HubMapping::stored_names(std::string const& parameter) const {
  return tower_.stored_names(own_names(parameter));
}

std::vector<std::string> HubMapping::own_names(std::string const& parameter) const {
  auto const stack = find_stack(section_["stacked"], parameter);
  auto const whole = stack ? stack->whole : parameter;
  std::vector<std::string> names = {whole};
  for (auto const& [pattern, spellings] : section_["names"].entries()) {
    if (!matches(pattern, whole)) continue;
    names.clear();
    for (auto const& spelling : items_of(spellings))
      names.push_back(carried_over(pattern, whole, spelling.text()));
    if (names.empty()) throw InputError(spellings.position(), "give at least one stored name.");
    break;
  }
  for (auto const& name : std::vector(names)) {
    for (auto const& [ending, old] : section_["old_names"].entries()) {
      if (name.ends_with(ending))
        names.push_back(name.substr(0, name.size() - ending.size()) + old.text());
    }
  }
  return names;
}

std::string HubMapping::loaded_name(std::string const& parameter) const {
  for (auto const& [pattern, spelling] : section_["loaded_names"].entries()) {
    if (matches(pattern, parameter))
      return tower_.loaded_name(carried_over(pattern, parameter, spelling.text()));
  }
  return tower_.loaded_name(own_names(parameter).front());
}

std::vector<std::string> HubMapping::with_other_prefixes(std::vector<std::string> names) const {
  auto const spellings = items_of(section_["names"]["*"]);
  for (auto const& name : std::vector(names)) {
    if (spellings.empty() || !matches(spellings[0].text(), name)) continue;
    for (auto const& spelling : spellings) {
      auto other = carried_over(spellings[0].text(), name, spelling.text());
      if (std::ranges::count(names, other) == 0) names.push_back(std::move(other));
    }
  }
  return names;
}

bool HubMapping::is_kept_in_fp32(std::string const& parameter) const {
  return matches_any(section_["kept_in_fp32"], parameter);
}

bool HubMapping::is_repeated(std::string const& parameter) const {
  return matches_any(section_["repeated"], parameter);
}

std::vector<std::string> HubMapping::stack_of(std::string const& parameter) const {
  auto const stack = find_stack(section_["stacked"], parameter);
  return stack ? stack->parts : std::vector{parameter};
}

std::optional<FusedExperts> HubMapping::find_fused_experts(std::string const& parameter) const {
  auto const stack = find_stack(section_["fused_experts"], parameter);
  if (!stack) return std::nullopt;
  return FusedExperts{tower_.loaded_name(stack->whole), stack->place, stack->parts};
}

FusedExperts HubMapping::fused_experts(std::string const& parameter) const {
  if (auto const fused = find_fused_experts(parameter)) return *fused;
  throw InputError(model_["huggingface"].position(),
                   fmt::format("`fused_experts` does not say where PEFT finds {}. Add it, or "
                               "export without --adapter.",
                               parameter));
}

std::vector<std::string> HubMapping::copies(std::string const& parameter) const {
  auto names = own_copies(parameter);
  for (auto& name : names) name = tower_.loaded_name(name);
  return names;
}

std::vector<std::string> HubMapping::stored_copies(std::string const& parameter) const {
  return tower_.stored_names(own_copies(parameter));
}

std::vector<std::string> HubMapping::own_copies(std::string const& parameter) const {
  std::vector<std::string> names;
  for (auto const& name : items_of(section_["copies"][parameter])) names.push_back(name.text());
  return names;
}

std::optional<std::string> HubMapping::tied_original(std::string const& parameter) const {
  for (auto const& entry : section_["copies"].entries()) {
    if (std::ranges::count(own_copies(entry.first), own_names(parameter).front()) > 0)
      return entry.first;
  }
  return std::nullopt;
}

bool HubMapping::is_transposed(std::string const& parameter) const {
  return matches_any(section_["transposed"], parameter);
}

bool HubMapping::is_optional(std::string const& stored) const {
  std::vector<std::string> patterns;
  for (auto const& pattern : items_of(section_["optional"])) patterns.push_back(pattern.text());
  auto const fits = [&](std::string const& pattern) { return matches(pattern, stored); };
  return tower_.is_other(stored) || std::ranges::any_of(tower_.stored_names(patterns), fits);
}

Shape HubMapping::stored_shape(Graph const& graph, Parameter const& parameter) const {
  auto const& [name, type] = graph.tensors[parameter.tensor];
  auto const count = elements(type.shape);
  if (matches_any(section_["depthwise"], name))
    return {count / type.shape.back(), 1, type.shape.back()};
  if (parameter.role == Role::bias || parameter.role == Role::norm || type.shape.size() < 2)
    return {count};
  auto const columns = count / parameter.rows;
  return is_transposed(name) ? Shape{columns, parameter.rows} : Shape{parameter.rows, columns};
}

bool is_for_training(std::string const& parameter) {
  return parameter.find("dropout") != std::string::npos || parameter.starts_with("init_") ||
         parameter == "padding_row";
}

Value with_later_entries(Value definition) {
  auto section = definition["huggingface"];
  if (section.kind() != Kind::map || section["model_type"].kind() != Kind::text) return definition;
  auto const file = shipped_model_for(section["model_type"].text());
  if (!file) return definition;
  auto const shipped = read_model_file(*file)["huggingface"];
  auto const lacks = [&](char const* key) {
    return !has_key(section, key) && has_key(shipped, key);
  };
  if (lacks("loaded_names")) section = section.with("loaded_names", shipped["loaded_names"]);
  if (lacks("dormant")) {
    auto entries = shipped["dormant"].entries();
    std::erase_if(entries,
                  [&](auto const& one) { return !has_key(definition["with"], one.first); });
    section = section.with("dormant", Value::map(entries));
  }
  return definition.with("huggingface", section);
}

std::optional<std::filesystem::path> shipped_model_for(std::string const& model_type) {
  auto const models = shipped_models();
  return models.contains(model_type) ? std::optional(models.at(model_type)) : std::nullopt;
}

std::vector<std::string> shipped_model_types() { return keys_of(shipped_models()); }

}  // namespace keel
