#include "store/peft_adapter.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/keys.hpp"
#include "store/stored_runs.hpp"
#include "store/tensor_files.hpp"

namespace keel {
namespace {

Value list_of(std::set<std::string> const& names) {
  return Value::list({names.begin(), names.end()});
}

}  // namespace

LoraSettings lora_of(TrainedModel const& model, Catalog const& catalog) {
  auto const lora =
      resolve_transform(catalog.transforms.at("lora"), model.transforms.options["lora"]);
  return {lora["rank"].integer(), lora["alpha"].number(), lora["dropout"].number()};
}

Graph lora_graph(TrainedModel const& model, Graph const& graph, Catalog const& catalog) {
  auto const all = transformed(graph, model.transforms, model.definition, catalog);
  require_parameters(*model.weights, all);
  auto const others = without(model.transforms.options, {"lora"});
  for (auto const& [name, options] : others.entries()) {
    auto const& def = catalog.transforms.at(name);
    auto const resolved = resolve_transform(def, options);
    auto const is_changed = [&](Parameter const& parameter) {
      auto const& [weight, type] = all.tensors[parameter.tensor];
      auto const trained = [&](auto const& added) { return read_whole(*model.weights, added); };
      return parameter.transform == def.name ||
             def.merge({resolved, weight, parameter.rows, elements(type.shape) / parameter.rows,
                        trained});
    };
    if (def.merge && std::ranges::none_of(all.parameters, is_changed)) continue;
    throw InputError(
        fmt::format("an adapter cannot carry model.{}. Export without --adapter.", name));
  }
  auto lora = model.transforms;
  lora.options = Value::map({{"lora", lora.options["lora"]}});
  return transformed(graph, lora, model.definition, catalog);
}

PeftAdapter::PeftAdapter(HubMapping const& mapping, Graph const& graph, LoraSettings const& lora,
                         TensorSource const& weights)
    : graph_(graph), lora_(lora), weights_(weights) {
  // For each module of experts, its adapted parameters by their place in it.
  std::map<std::string, std::map<std::size_t, FusedExperts>> experts;
  for (auto const& parameter : graph.parameters) {
    if (parameter.transform.empty()) continue;
    auto const weight = module_of(module_of(graph.tensors[parameter.tensor].name)) + ".weight";
    if (parameter.experts > 0) {
      auto const fused = mapping.fused_experts(weight);
      experts[module_of(fused.name)][fused.place] = fused;
    } else if (auto const module = module_of(mapping.stored_names(weight)[0]);
               modules_.insert(module).second) {
      add(module, module, mapping.stack_of(weight));
      transposed_ |= mapping.is_transposed(weight);
    }
  }
  // PEFT wraps such a module once for each parameter, the first one innermost.
  for (auto const& [module, parameters] : experts) {
    auto wrapper = module;
    for (auto entry = parameters.rbegin(); entry != parameters.rend(); ++entry) {
      expert_parameters_.insert(entry->second.name);
      add(wrapper, entry->second.name, entry->second.parts);
      wrapper += ".base_layer";
    }
  }
}

/// A is [experts × rank, inputs] and B is [outputs, rank × experts].
void PeftAdapter::add(std::string const& module, std::string const& target,
                      std::vector<std::string> const& weights) {
  struct Adapted {
    std::int64_t rows;
    std::vector<float> a, b;  // empty if it is not adapted
  };
  std::vector<Adapted> parts;
  std::int64_t experts = 1;
  std::int64_t inputs = 0;
  std::int64_t outputs = 0;
  std::int64_t rank = 0;
  for (auto const& name : weights) {
    auto const* weight = find_parameter(graph_, name);
    if (weight == nullptr)
      throw InputError(fmt::format("the model has no {} to put into {}.", name, target));
    experts = std::max<std::int64_t>(weight->experts, 1);
    inputs = elements(graph_.tensors[weight->tensor].type.shape) / weight->rows;
    parts.push_back({weight->rows / experts,
                     read_whole(weights_, module_of(name) + ".lora_A.weight"),
                     read_whole(weights_, module_of(name) + ".lora_B.weight")});
    outputs += parts.back().rows;
    if (!parts.back().a.empty()) rank += lora_.rank;
  }

  Matrix a{{experts * rank, inputs}, std::vector<float>(experts * rank * inputs)};
  Matrix b{{outputs, rank * experts}, std::vector<float>(outputs * rank * experts)};
  std::int64_t first_row = 0;
  std::int64_t first_rank = 0;
  for (auto const& part : parts) {
    for (std::int64_t expert = 0; !part.a.empty() && expert < experts; ++expert) {
      std::copy_n(part.a.begin() + expert * lora_.rank * inputs, lora_.rank * inputs,
                  a.values.begin() + (expert * rank + first_rank) * inputs);
      for (std::int64_t i = 0; i < part.rows * lora_.rank; ++i) {
        auto const column = (first_rank + i % lora_.rank) * experts + expert;
        b.values[(first_row + i / lora_.rank) * rank * experts + column] =
            part.b[expert * part.rows * lora_.rank + i];
      }
    }
    first_row += part.rows;
    if (!part.a.empty()) first_rank += lora_.rank;
  }
  matrices_[module + ".lora_A.weight"] = std::move(a);
  matrices_[module + ".lora_B.weight"] = std::move(b);
  if (rank == lora_.rank) return;
  auto const adapters = rank / lora_.rank;
  ranks_.emplace_back(target, rank);
  alphas_.emplace_back(target, lora_.alpha * static_cast<double>(adapters));
}

std::vector<std::string> PeftAdapter::names() const { return keys_of(matrices_); }

Value PeftAdapter::described_in(Value const& config) const {
  auto result = config.with("r", lora_.rank)
                    .with("lora_alpha", lora_.alpha)
                    .with("fan_in_fan_out", transposed_)
                    .with("target_modules", list_of(modules_));
  if (!ranks_.empty()) {
    result =
        result.with("rank_pattern", Value::map(ranks_)).with("alpha_pattern", Value::map(alphas_));
  }
  // PEFT refuses dropout on a parameter, and it matters only in training.
  if (expert_parameters_.empty()) return result.with("lora_dropout", lora_.dropout);
  return result.with("lora_dropout", 0).with("target_parameters", list_of(expert_parameters_));
}

std::optional<Shape> PeftAdapter::shape(std::string const& name) const {
  return matrices_.contains(name) ? matrices_.at(name).shape : weights_.shape(name);
}

void PeftAdapter::read(std::string const& name, std::int64_t first, std::span<float> to) const {
  if (!matrices_.contains(name)) return weights_.read(name, first, to);
  std::copy_n(matrices_.at(name).values.begin() + first, to.size(), to.begin());
}

}  // namespace keel
