#include "spec/schema.hpp"

#include "base/suggest.hpp"
#include "spec/keys.hpp"

namespace keel {
namespace {

Value texts(std::vector<std::string> const& items) {
  return Value::list({items.begin(), items.end()});
}

Value of_types(Value::List types) { return Value::map({{"type", Value::list(std::move(types))}}); }

/// Some YAML readers take 1e-4 or 10_000 for texts, so numbers may be texts that look like one.
Value scalar_schema(Option const& option) {
  constexpr auto number = R"(^[-+]?[0-9_.]+([eE][-+]?[0-9]+)?$)";
  if (!option.choices.empty()) {
    auto choices = texts(option.choices).items();
    choices.emplace_back();
    return Value::map({{"enum", Value::list(choices)}});
  }
  auto const or_text = [&](char const* type, char const* pattern) {
    auto schema = of_types({type, "string", "null"}).with("pattern", pattern);
    if (option.min) schema = schema.with("minimum", *option.min);
    return option.max ? schema.with("maximum", *option.max) : schema;
  };
  switch (option.type) {
    case OptionType::boolean: return or_text("boolean", "^(yes|no|on|off)$");
    case OptionType::integer:
    case OptionType::integers: return or_text("integer", number);
    case OptionType::number:
    case OptionType::numbers: return or_text("number", number);
    case OptionType::bytes: return or_text("integer", "^[0-9_.]+ *([kKmMgGtTpP][iI]?)?[bB]?$");
    case OptionType::duration:
      return or_text("number", "^(([0-9_.]+ *(ms|s|sec|m|min|h|d) *)+|[0-9]+:[0-9]+:[0-9.]+)$");
    case OptionType::text:
    case OptionType::texts: return of_types({"string", "null"});
    case OptionType::any: break;
  }
  return Value::map({});
}

Value option_schema(Option const& option) {
  auto schema = scalar_schema(option);
  if (option.type == OptionType::integers || option.type == OptionType::numbers ||
      option.type == OptionType::texts) {
    schema =
        Value::map({{"anyOf", Value::list({schema, of_types({"array"}).with("items", schema)})}});
  }
  if (!option.help.empty()) schema = schema.with("description", option.help);
  return option.fallback.is_null() ? schema : schema.with("default", option.fallback);
}

/// `details` adds to the schemas of some options, such as those that are sections themselves.
Value section_schema(Options const& options, Value::Map const& details = {}) {
  Value properties = Value::map({});
  Value::List required;
  auto const by_name = Value::map(details);
  for (auto const& option : options) {
    auto schema = option_schema(option);
    for (auto const& [key, value] : by_name[option.name].entries())
      schema = schema.with(key, value);
    properties = properties.with(option.name, schema);
    if (option.required) required.emplace_back(option.name);
  }
  auto const schema = of_types({"object", "null"})
                          .with("properties", properties)
                          .with("additionalProperties", false);
  return required.empty() ? schema : schema.with("required", Value::list(required));
}

/// A section in which `name` picks one of `defs`, whose options stand beside `core`. Without a name
/// it has those of `unnamed`, or else of the default.
template <class Def>
Value named_section(Options const& core, std::map<std::string, Def> const& defs,
                    Value::Map details = {}, std::string const& unnamed = {}) {
  Options core_names;
  for (auto const& option : core) core_names.push_back({option.name});
  Value::List cases;
  for (auto const& [name, def] : defs) {
    auto condition =
        Value::map({{"properties", Value::map({{"name", Value::map({{"const", name}})}})}});
    if (core.front().fallback != name && unnamed != name)
      condition = condition.with("required", texts({"name"}));
    auto const then =
        Value::map({{"properties", section_schema(joined(core_names, def.options))["properties"]},
                    {"additionalProperties", false}});
    cases.push_back(Value::map({{"if", condition}, {"then", then}}));
  }
  details.emplace_back("name", Value::map({{"enum", texts(keys_of(defs))}}));
  return section_schema(core, details)
      .with("additionalProperties", true)
      .with("allOf", Value::list(cases));
}

Value model_schema(Catalog const& catalog) {
  Options keys = model_keys();
  Value::Map details = {{"with", of_types({"object", "null"})}};
  for (auto const& [name, def] : catalog.transforms) {
    keys.push_back(transform_key(def));
    if (!def.takes_plain_value) details.emplace_back(name, section_schema(def.options));
  }
  return section_schema(keys, details);
}

Value data_schema() {
  auto const path = of_types({"string"});
  auto const part = section_schema(mixed_data_keys()).with("type", texts({"string", "object"}));
  auto const source = of_types({"string", "array", "object"})
                          .with("items", part)
                          .with("properties", section_schema(random_data_keys())["properties"])
                          .with("additionalProperties", path);
  auto const or_fraction =
      source.with("type", texts({"string", "array", "object", "number", "null"}))
          .with("items",
                section_schema(valid_part_keys()).with("type", texts({"string", "object"})))
          .with("exclusiveMinimum", 0)
          .with("exclusiveMaximum", 1);
  return section_schema(
      data_keys(),
      {{"train", source},
       {"valid", or_fraction},
       {"columns",
        of_types({"object", "null"}).with("additionalProperties", of_types({"string", "null"}))},
       {"tokenizer", Value::map({{"examples", texts({"bytes", "chars"})}})}});
}

Value optimizer_schema(Catalog const& catalog) {
  auto const rule = Value::map(
      {{"anyOf", Value::list({Value::map({{"enum", texts(keys_of(catalog.optimizers))}}),
                              named_section(group_optimizer_keys(), catalog.optimizers)})}});
  auto const group = section_schema(group_keys(), {{"optimizer", rule}});
  auto const groups = group.with("type", texts({"array", "object", "null"})).with("items", group);
  return named_section(
      optimizer_keys(), catalog.optimizers,
      {{"schedule", named_section(schedule_keys(), schedule_shapes(), {}, "linear")},
       {"groups", groups},
       {"clip_norm", of_types({"number", "string", "boolean", "null"})}});
}

Value parallel_schema(Catalog const& catalog) {
  Options axes;
  Value::Map details;
  for (auto const& [name, def] : catalog.layouts) {
    axes.push_back({.name = name, .help = def.summary});
    details.emplace_back(name, section_schema(joined(layout_keys(def), def.options)));
  }
  return section_schema(axes, details);
}

}  // namespace

Value spec_schema(Catalog const& catalog) {
  auto const sections = section_schema(
      spec_keys(),
      {{"model", model_schema(catalog)},
       {"data", data_schema()},
       {"objective", named_section(objective_keys(), catalog.objectives)
                         .with("type", texts({"object", "string", "null"}))},
       {"train", section_schema(train_keys())},
       {"optimizer", optimizer_schema(catalog)},
       {"recompute", named_section(recompute_keys(), catalog.strategies,
                                   {{"partition", of_types({"boolean", "string", "null"})}})},
       {"parallel", parallel_schema(catalog)},
       {"output", section_schema(output_keys(), {{"checkpoint_every",
                                                  of_types({"integer", "string", "null"})}})}});
  auto schema = Value::map(
      {{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "Keel experiment spec"}});
  for (auto const& [key, value] : sections.entries()) schema = schema.with(key, value);
  return schema.with("required", texts({"model", "data", "train"}));
}

}  // namespace keel
