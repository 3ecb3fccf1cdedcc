#include "store/adapter_import.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "store/adapter_file.hpp"
#include "store/layer_numbers.hpp"
#include "store/stored_runs.hpp"
#include "store/tensor_files.hpp"

namespace keel {
namespace {

[[noreturn]] void refuse_adapter(AdapterFile const& file, std::string const& fault) {
  throw InputError(file.where(), fault + " If it is for another model, name that in model.base.");
}

void require_adapter_shape(AdapterFile const& file, std::string const& tensor, Shape const& shape) {
  auto const found = file.shape(tensor);
  if (!found) throw InputError(file.where(), fmt::format("the tensor {} is missing.", tensor));
  if (found == shape) return file.read(tensor, 0, {});  // refuses its dtype
  refuse_adapter(
      file, fmt::format("the tensor {} has the shape {}, but its config and base need {}.", tensor,
                        to_string(*found), to_string(shape)));
}

/// PEFT's saved modules and adapters belong to one user of a tied weight, unless it keeps the tie.
bool unties(AdapterFile const& file, Graph const& graph) {
  auto const& config = file.config();
  for (auto const& parameter : graph.parameters) {
    auto const& name = graph.tensors[parameter.tensor].name;
    auto const own = file.replacement_of(name);
    for (auto const& copy : file.mapping().copies(name)) {
      if (file.shape(module_of(copy) + ".lora_A.weight")) return true;
      if (!own.empty() && file.shape(copy)) {
        if (read_whole(file, own) != read_whole(file, copy)) return true;
      } else if (file.shape(copy) ||
                 (!own.empty() && config.trains(own) && !config["ensure_weight_tying"].boolean())) {
        return true;
      }
    }
  }
  return false;
}

/// A model file's `head` for the adapter's task; null for a language model.
Value head_of_task(AdapterFile const& file) {
  auto const& task = file.config()["task_type"];
  if (task != "SEQ_CLS") return task == "TOKEN_CLS" ? "tokens" : Value();
  if (file.shape("score.weight")) return "reward";
  for (auto const* scores : {"classifier.bias", "classifier.out_proj.bias"}) {
    if (file.shape(scores) == Shape{1}) return "regression";
  }
  return "classifier";
}

/// The base's parameters, with a head and a vocabulary of the sizes that the adapter has.
Value adapted_parameters(AdapterFile const& file, Value const& definition, Value with,
                         Catalog const& catalog) {
  auto const declared = [&](char const* key) { return has_key(definition["with"], key); };
  auto const head = head_of_task(file);
  bool const is_bare = with["head"].is_null() || with["head"] == definition["with"]["head"];
  if (!head.is_null() && declared("head") && is_bare) {
    with = with.with("head", head);
    if (declared("classes")) with = with.with("classes", 2);
  }
  auto const graph = build_graph(definition, {with, 1, 1}, catalog);
  if (declared("tied") && unties(file, graph)) with = with.with("tied", false);
  auto const sizes = model_parameters(definition, with);
  for (auto const& parameter : graph.parameters) {
    auto const& [name, type] = graph.tensors[parameter.tensor];
    auto const stored = file.shape(file.replacement_of(name)).value_or(Shape());
    auto const* const key = parameter.role == Role::embedding ? "vocab" : "classes";
    if (!stored.empty() && stored[0] != type.shape[0] && sizes[key] == type.shape[0] &&
        !file.mapping().is_transposed(name))
      with = with.with(key, stored[0]);
  }
  return with;
}

/// The fewest patterns for these weights; null for LoRA's own choice.
Value patterns_for(std::set<TensorId> const& targets, GraphRewriter const& model) {
  auto const adaptable = model.adaptable_weights();
  std::set<TensorId> in_layers;
  for (auto const& node : model.graph().nodes) {
    if (node.layer >= 0 && adaptable.contains(weight_of(node))) in_layers.insert(weight_of(node));
  }
  if (targets == in_layers) return {};
  Value::List patterns;
  for (auto const target : targets) {
    auto const module = module_of(model.name(target));
    auto const any_layer = with_layers_as(".*.", module);
    bool const takes_no_other = std::ranges::all_of(adaptable, [&](auto const& entry) {
      return targets.contains(entry.first) ||
             !matches(any_layer, module_of(model.name(entry.first)));
    });
    Value const pattern(takes_no_other ? any_layer : module);
    if (std::ranges::count(patterns, pattern) == 0) patterns.push_back(pattern);
  }
  return Value::list(patterns);
}

/// Checks an adapter against a model, and notes what it does to it.
class AdapterSurvey {
 public:
  AdapterSurvey(AdapterFile const& file, GraphRewriter const& model) : file_(file), model_(model) {
    auto const names = file.names();
    unused_ = {names.begin(), names.end()};
    for (auto const& parameter : model.graph().parameters) take_replacement(parameter);
    for (auto const& [tensor, weight] : model.adaptable_weights()) {
      for (auto const& rows : file.adapters_of(model.graph(), weight)) take_adapter(weight, rows);
    }
    if (!unused_.empty()) {
      refuse_adapter(file,
                     fmt::format("Keel has no place for {} in the base: it adapts only linears.",
                                 *unused_.begin()));
    }
    if (targets_.empty()) throw InputError(file.where(), "holds no matrices of LoRA.");
  }

  /// A narrower adapter is filled up with zeros, which no gradient reaches.
  Transforms transforms() const {
    auto const& config = file_.config();
    auto const alpha =
        rank_ == config["r"].integer() && is_scale(config["lora_alpha"].number(), rank_)
            ? config["lora_alpha"].number()
            : scale_ * divisor(rank_);
    auto lora = Value::map({{"rank", rank_}, {"alpha", alpha}});
    for (auto const& [name, value] : Value::Map{{"dropout", config["lora_dropout"]},
                                                {"targets", patterns_for(targets_, model_)},
                                                {"rslora", config["use_rslora"]},
                                                {"dora", config["use_dora"]}}) {
      if (!value.is_null() && value != 0 && value != false) lora = lora.with(name, value);
    }
    return {Value::map({{"lora", lora}}), trained_.empty() ? Value() : Value::list(trained_)};
  }

 private:
  double divisor(std::int64_t rank) const {
    auto const plain = static_cast<double>(rank);
    return file_.config()["use_rslora"].boolean() ? std::sqrt(plain) : plain;
  }

  bool is_scale(double alpha, std::int64_t rank) const {
    return std::abs(alpha / divisor(rank) - scale_) <= 1e-12 * scale_;
  }

  void take_replacement(Parameter const& parameter) {
    auto const name = model_.name(parameter.tensor);
    auto const stored = file_.replacement_of(name);
    if (stored.empty() || parameter.experts > 0) return;
    require_adapter_shape(file_, stored,
                          stored_runs(file_.mapping(), model_.graph(), parameter)[0].shape);
    unused_.erase(stored);
    for (auto const& copy : file_.mapping().copies(name)) unused_.erase(copy);
    if (file_.config().trains(stored)) trained_.emplace_back(name);
  }

  void take_adapter(Parameter const& weight, AdaptedRows const& rows) {
    auto const& config = file_.config();
    if (config["target_modules"].kind() == Value::Kind::list && rows.module == rows.target &&
        !config.lists("target_modules", rows.module)) {
      throw InputError(file_.where(), fmt::format("has matrices for {}, which \"target_modules\" "
                                                  "does not name, so PEFT would ignore them.",
                                                  rows.module));
    }
    auto const rank = config.rank_of(rows.target);
    auto const take = [&](char const* ending, Shape const& shape) {
      require_adapter_shape(file_, rows.module + ending, shape);
      unused_.erase(rows.module + ending);
    };
    take(".lora_A.weight",
         {rows.experts * rank, elements(model_.type(weight.tensor).shape) / weight.rows});
    take(".lora_B.weight", {rows.total, rank * rows.experts});
    if (config["use_dora"].boolean()) take(".lora_magnitude_vector", {rows.total});
    if (targets_.empty()) scale_ = config.alpha_of(rows.target) / divisor(rank);
    if (!is_scale(config.alpha_of(rows.target), rank)) {
      throw InputError(file_.where(),
                       fmt::format("\"rank_pattern\" or \"alpha_pattern\" gives {} a scale of its "
                                   "own, and Keel has one for all. Merge the adapter with PEFT's "
                                   "merge_and_unload, and start from the result.",
                                   rows.target));
    }
    rank_ = std::max(rank_, rank);
    targets_.insert(weight.tensor);
  }

  AdapterFile const& file_;
  GraphRewriter const& model_;
  std::set<std::string> unused_;
  std::set<TensorId> targets_;
  Value::List trained_;
  std::int64_t rank_ = 0;
  double scale_ = 0;
};

}  // namespace

AdaptedModel adapted_model(std::filesystem::path const& adapter, HubFolder const& base,
                           Catalog const& catalog) {
  auto const definition = read_model_file(base.model_file);
  AdapterFile const file(adapter, definition);
  auto const with = adapted_parameters(file, definition, base.with, catalog);
  auto graph = build_graph(definition, {with, 1, 1}, catalog);
  return {with, AdapterSurvey(file, GraphRewriter(graph, catalog)).transforms()};
}

}  // namespace keel
