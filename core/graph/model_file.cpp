#include "graph/model_file.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "graph/results.hpp"
#include "graph/scope.hpp"
#include "graph/syntax.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

Option required(char const* name, char const* help) {
  return {.name = name, .help = help, .required = true};
}

Value checked(Value const& model) {
  static Options const keys = {
      {"with"},
      {"require"},
      {"task"},
      {"init", OptionType::any, Value::map({{"normal", 0.02}})},
      required("inputs", "It maps each input's name to its dtype and shape."),
      {"blocks"},
      required("nodes", "It maps each node's name to its op and inputs."),
      required("loss", "It names the node to minimise, or maps terms to theirs."),
      {"metrics"},
      {"logits"},
      {"huggingface"}};
  return resolve(keys, model, "");
}

Bindings bind_parameters(Value const& model, Value const& with) {
  return bind_section(model["with"], with, nullptr, no_names(), "model.with");
}

/// `parameters`, and `seq`.
Names with_seq(Names const& parameters, std::optional<std::int64_t> seq, Position const& file) {
  auto const find = [&parameters, seq, file](std::string const& name) -> std::optional<Value> {
    if (name != "seq") return parameters.find(name);
    if (!seq) throw InputError(file, "this model works on sequences, so data.seq_len is required.");
    return *seq;
  };
  auto const known = [&parameters] {
    auto names = parameters.known();
    names.emplace_back("seq");
    return names;
  };
  return {find, known};
}

/// The inputs imply the default.
Value task_name(Value const& model, Names const& names) {
  if (auto stated = evaluate_word(model["task"], names); !stated.is_null()) return stated;
  entries_of(model["inputs"], "inputs");
  auto const& labels = model["inputs"]["labels"];
  if (model["inputs"]["input_ids"].is_null() || labels.kind() != Kind::map) return "generic";
  if (labels["shape"] == Value::list({"batch", "seq"})) return "causal_lm";
  return labels["shape"] == Value::list({"batch"}) ? "classification" : "generic";
}

ObjectiveDef const& read_task(Value const& model, Names const& names, Catalog const& catalog) {
  Option option{"task", OptionType::text};
  for (auto const& [name, objective] : catalog.objectives) {
    if (objective.task.empty()) option.choices.push_back(name);
  }
  return catalog.objectives.at(
      resolve({option}, Value::map({{"task", task_name(model, names)}}), "")["task"].text());
}

/// The role that the model file states for an input, or else the one that its name stands for.
InputRole read_role(std::string const& name, Value const& stated, TensorType const& type) {
  static std::map<std::string, InputRole> const roles = {
      {"input_ids", InputRole::ids},
      {"labels", InputRole::labels},
      {"attention_mask", InputRole::attention_mask},
      {"token_type_ids", InputRole::token_types},
      {"position_ids", InputRole::positions},
      {"other", InputRole::other}};
  Option option{"role", OptionType::text};
  for (auto const& role : roles) option.choices.push_back(role.first);
  auto const word = resolve({option}, Value::map({{"role", stated}}), "inputs." + name)["role"];
  auto const found = roles.find(word.is_null() ? name : word.text());
  if (found == roles.end() || found->second == InputRole::other) return InputRole::other;
  bool const is_labels = found->second == InputRole::labels;
  if (is_labels ? type.dtype == DType::i32 : type.leading == 2 && type.shape.size() == 2) {
    return found->second;
  }
  if (word.is_null()) return InputRole::other;
  throw InputError(
      stated.position(),
      fmt::format("inputs.{} must {} to have the role {}.", name,
                  is_labels ? "be int32" : "have the shape [batch, seq]", word.text()));
}

/// Returns `absent` for an input that is left out.
TensorId add_input(Loading& loading, std::string const& name, Value const& definition,
                   Names const& names) {
  auto const where = "inputs." + name;
  static Options const written = {required("dtype", "It is int32 or float."),
                                  required("shape", "It starts with batch."),
                                  {"leading"},
                                  {"grad"},
                                  {"role"},
                                  {"if"}};
  auto const given = resolve(written, definition, where);
  if (!given["if"].is_null() && !is_true(evaluate(given["if"], names))) return absent;
  // As a word, `batch` can be told from a number that happens to equal it.
  Bindings const batch = {{"batch", "batch"}};
  auto dims = items_of(evaluate(given["shape"], names_of(batch, names)));
  if (dims.empty() || dims.front() != "batch") {
    throw InputError(given["shape"].position(),
                     fmt::format("{}.shape must be a list that starts with batch.", where));
  }
  auto const spelt =
      items_of(given["shape"].kind() == Kind::text ? evaluate_reference(given["shape"], names)
                                                   : given["shape"]);
  int const leading = spelt.size() > 1 && spelt[1] == "seq" ? 2 : 1;
  dims.front() = loading.batch;
  Options const typed = {{.name = "dtype",
                          .type = OptionType::text,
                          .required = true,
                          .choices = {"int32", "float", "fp32", "float32"}},
                         {.name = "shape", .type = OptionType::integers, .min = 1},
                         {.name = "leading",
                          .type = OptionType::integer,
                          .fallback = leading,
                          .min = 1,
                          .max = static_cast<double>(dims.size())},
                         {"grad", OptionType::boolean, false}};
  auto const settings =
      resolve(typed,
              Value::map({{"dtype", evaluate_word(given["dtype"], names)},
                          {"shape", Value::list(dims).at(given["shape"].position())},
                          {"leading", evaluate(given["leading"], names)},
                          {"grad", evaluate_setting(given["grad"], names)}})
                  .at(definition.position()),
              where);
  TensorType type{settings["dtype"] == "int32" ? DType::i32 : DType::f32,
                  {},
                  static_cast<int>(settings["leading"].integer())};
  for (auto const& size : settings["shape"].items()) type.shape.push_back(size.integer());
  if (type.dtype == DType::i32 && settings["grad"].boolean()) {
    throw InputError(given["grad"].position(),
                     fmt::format("{} is int32, and only floats have gradients.", where));
  }
  auto const role = read_role(name, given["role"], type);
  try {
    auto const tensor = loading.draft.add_tensor(name, std::move(type));
    loading.draft.graph.inputs.push_back({tensor, settings["grad"].boolean(), role});
    return tensor;
  } catch (InputError const& error) {
    throw InputError(definition.key_position(), fmt::format("{}: {}", where, error.what()));
  }
}

/// The names by which anything but its other nodes may refer to a node of the top level.
std::vector<std::string> outside_mentions(Value const& model) {
  auto names = names_in(Value::list({model["loss"], model["metrics"], model["logits"]}));
  for (auto const& entry : model["blocks"].entries()) {
    auto const& block = entry.second;
    if (block.kind() != Kind::map || block["nodes"].kind() != Kind::map) continue;
    std::set<std::string> own;
    for (auto const& node : block["nodes"].entries()) own.insert(node.first);
    for (auto& input : names_in(block["in"])) own.insert(std::move(input));
    for (auto const& list : {Scope::mentions(block["nodes"]), names_in(block["out"])}) {
      std::copy_if(list.begin(), list.end(), std::back_inserter(names),
                   [&](auto const& name) { return !own.contains(name); });
    }
  }
  return names;
}

}  // namespace

Value model_parameters(Value const& model, Value const& with) {
  auto const bindings = bind_parameters(checked(model), with);
  Value::Map in_order;
  for (auto const& entry : model["with"].entries())
    in_order.emplace_back(entry.first, bindings.at(entry.first));
  return Value::map(std::move(in_order));
}

ObjectiveDef const& model_task(Value const& model, Value const& with, Catalog const& catalog) {
  auto const bindings = bind_parameters(checked(model), with);
  return read_task(model, names_of(bindings, no_names()), catalog);
}

Graph build_graph(Value const& model, ModelSettings const& settings, Catalog const& catalog) {
  auto const file = checked(model);
  auto const bindings = bind_parameters(file, settings.with);
  auto const parameters = names_of(bindings, no_names());
  auto const names = with_seq(parameters, settings.seq, {model.position().file});
  check_requirements(file["require"], names);

  auto const& blocks = entries_of(file["blocks"], "blocks");
  Loading loading{catalog, {blocks.begin(), blocks.end()}, settings.batch, settings.precision};
  loading.draft.graph.task = &read_task(file, parameters, catalog);
  Scope top(loading, file["nodes"], {.init = read_init(file["init"], names)}, names);
  loading.top = &top;
  for (auto const& [name, definition] : entries_of(file["inputs"], "inputs")) {
    top.add_input(name, definition.key_position(), add_input(loading, name, definition, names));
  }
  top.build_all();
  read_results(loading, file, names);
  top.refuse_unused(outside_mentions(file));
  return loading.draft.finish();
}

}  // namespace keel
