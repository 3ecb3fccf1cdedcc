#include "store/gguf_family.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "graph/expression.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "spec/json.hpp"
#include "store/gguf_vocabulary.hpp"
#include "store/hub_mapping.hpp"
#include "store/layer_numbers.hpp"
#include "store/tensor_files.hpp"

namespace keel {
namespace {

std::filesystem::path gguf_rules_file(std::string const& model_type) {
  return models_dir() / "gguf" / (model_type + ".yaml");
}

Value read_gguf_rules(Value const& model_type) {
  auto known = shipped_model_types();
  std::erase_if(known, [](auto const& type) { return !exists(gguf_rules_file(type)); });
  if (std::ranges::count(known, unquoted_text(model_type)) == 0) {
    throw InputError(fmt::format("Keel writes GGUF for {}, and this model is none of them.",
                                 listing(known, "and")));
  }
  static Options const keys = {{.name = "architecture", .type = OptionType::text, .required = true},
                               {"let"},
                               {"refuse"},
                               {"keys"},
                               {"tensors"},
                               {"computed"},
                               {"paired", OptionType::texts},
                               {"plus_one", OptionType::texts},
                               {"exact", OptionType::texts}};
  return resolve(keys, read_model_file(gguf_rules_file(model_type.text())), "");
}

}  // namespace

GgufFamily::GgufFamily(TrainedModel const& model, Catalog const& catalog)
    : rules_(read_gguf_rules(model.definition["huggingface"]["model_type"])) {
  HubMapping const mapping(model.definition);
  auto const with = mapping.completed(model.with);
  graph_ = build_graph(model.definition, {with, 1, model.seq}, catalog);

  // The rules are for today's model file, which a run's own may have left or predate.
  auto const shipped = read_model_file(shipped_model_for(mapping.model_type()).value_or(""));
  auto const stored = model.hub_files.find("config.json");
  auto const config = mapping.write_config(
      model.with, model.seq,
      stored == model.hub_files.end() ? Value::map({}) : parse_json(stored->second, stored->first));
  if (shipped == model.definition) mapping.check_expressible(with);
  auto const read_back = HubMapping(shipped).read_config(config);
  if (!same_predictions(graph_, build_graph(shipped, {read_back, 1, model.seq}, catalog)))
    refuse_for_gguf("compute this model, which is not quite its " + architecture());

  names_ = model_parameters(shipped, read_back).with("config", config);
  for (auto const& [name, expression] : rules_["let"].entries())
    names_ = names_.with(name, evaluate(expression, names_));
  for (auto const& [name, condition] : rules_["refuse"].entries()) {
    if (!is_true(evaluate(condition, names_))) continue;
    refuse_for_gguf(fmt::format("heed {}: {:.200} in its {}", name, unquoted_text(names_[name]),
                                architecture()));
  }
}

void GgufFamily::add_keys(GgufKeys& keys) const {
  for (auto const& [name, expression] : rules_["keys"].entries())
    keys.add(fmt::format("{}.{}", architecture(), name), evaluate(expression, names_));
}

std::vector<GgufPlace> GgufFamily::places() const {
  std::vector<GgufPlace> places;
  for (auto const& parameter : graph_.parameters) {
    auto const& own = graph_.tensors[parameter.tensor].name;
    auto const module = module_of(own);
    auto const& theirs = rules_["tensors"][with_layers_as(".N.", module)];
    if (theirs.is_null()) refuse_for_gguf(fmt::format("have {} in its {}", own, architecture()));
    auto name = theirs.text() + own.substr(module.size());
    if (auto const number = first_layer_number(module); !number.empty())
      name.replace(name.find(".N."), 3, number);
    auto place = std::ranges::find(places, name, &GgufPlace::name);
    if (place == places.end()) {
      auto const is = [&](char const* key) { return matches_any(rules_[key], theirs.text()); };
      place = places.insert(place, {name, {}, is("paired"), is("plus_one"), is("exact")});
    }
    place->parts.push_back(parameter);
  }
  return places;
}

std::vector<GgufTensor> GgufFamily::computed_tensors() const {
  std::vector<GgufTensor> tensors;
  for (auto const& [name, expression] : rules_["computed"].entries()) {
    std::vector<float> values;
    for (auto const& value : items_of(evaluate(expression, names_)))
      values.push_back(static_cast<float>(value.number()));
    if (values.empty()) continue;
    tensors.push_back({name, {std::ssize(values)}, GgufType::f32, [values](RowSink const& sink) {
                         sink(values);
                       }});
  }
  return tensors;
}

}  // namespace keel
