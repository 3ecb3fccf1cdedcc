#include "store/peft_adapter.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/keys.hpp"
#include "store/elements.hpp"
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
  return {lora["rank"].integer(), lora["alpha"].number(), lora["dropout"].number(),
          lora["rslora"].boolean(), lora["dora"].boolean()};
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

JoinedLora joined_lora(Graph const& graph, std::vector<Parameter> const& parts,
                       TensorSource const& weights, std::int64_t rank) {
  auto const matrix = [&](Parameter const& part, char const* ending) {
    return module_of(graph.tensors[part.tensor].name) + ending;
  };
  JoinedLora all{.experts = std::max<std::int64_t>(parts[0].experts, 1),
                 .inputs = elements(graph.tensors[parts[0].tensor].type.shape) / parts[0].rows};
  for (auto const& part : parts) {
    all.outputs += part.rows / all.experts;
    if (weights.shape(matrix(part, ".lora_A.weight"))) all.rank += rank;
  }
  all.a.resize(all.experts * all.rank * all.inputs);
  all.b.resize(all.experts * all.outputs * all.rank);
  std::int64_t first_row = 0;
  std::int64_t first_rank = 0;
  for (auto const& part : parts) {
    auto const a = read_whole(weights, matrix(part, ".lora_A.weight"));
    auto const b = read_whole(weights, matrix(part, ".lora_B.weight"));
    auto const rows = part.rows / all.experts;
    for (std::int64_t expert = 0; !a.empty() && expert < all.experts; ++expert) {
      std::copy_n(&a[expert * rank * all.inputs], rank * all.inputs,
                  &all.a[(expert * all.rank + first_rank) * all.inputs]);
      for (std::int64_t row = 0; row < rows; ++row) {
        std::copy_n(&b[(expert * rows + row) * rank], rank,
                    &all.b[(expert * all.outputs + first_row + row) * all.rank + first_rank]);
      }
    }
    first_row += rows;
    if (!a.empty()) first_rank += rank;
  }
  return all;
}

std::vector<float> row_norms(TensorSource const& weights, std::string const& name,
                             std::int64_t rows, Format format) {
  auto const count = elements(weights.shape(name).value_or(Shape()));
  auto const columns = count / rows;
  std::vector<double> squares(rows);
  std::vector<float> values;
  for_each_transfer(count, [&](std::int64_t first, std::int64_t length) {
    values.resize(length);
    weights.read(name, first, values);
    if (format.is_encoded()) round_to(format, values);
    for (std::int64_t i = 0; i < length; ++i)
      squares[(first + i) / columns] += static_cast<double>(values[i]) * values[i];
  });
  std::vector<float> norms;
  for (double const square : squares) norms.push_back(static_cast<float>(std::sqrt(square)));
  return norms;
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
    } else if (auto const module = module_of(mapping.loaded_name(weight));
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
  std::vector<Parameter> parts;
  for (auto const& name : weights) {
    auto const* weight = find_parameter(graph_, name);
    if (weight == nullptr)
      throw InputError(fmt::format("the model has no {} to put into {}.", name, target));
    parts.push_back(*weight);
  }
  auto [experts, rank, inputs, outputs, a, b] = joined_lora(graph_, parts, weights_, lora_.rank);
  std::vector<float> experts_last(b.size());
  for (std::int64_t i = 0; i < std::ssize(b); ++i)
    experts_last[i % (outputs * rank) * experts + i / (outputs * rank)] = b[i];
  matrices_[module + ".lora_A.weight"] = {{experts * rank, inputs}, std::move(a)};
  matrices_[module + ".lora_B.weight"] = {{outputs, rank * experts}, std::move(experts_last)};
  if (lora_.dora) matrices_[module + ".lora_magnitude_vector"] = {{outputs}, magnitudes(parts)};
  if (rank == lora_.rank) return;
  ranks_.emplace_back(target, rank);
  alphas_.emplace_back(target, lora_.alpha * (lora_.divisor(rank) / lora_.divisor(lora_.rank)));
}

/// PEFT holds each row's length, and Keel how far that is from the base's.
std::vector<float> PeftAdapter::magnitudes(std::vector<Parameter> const& parts) const {
  std::vector<float> all;
  for (auto const& part : parts) {
    auto const& name = graph_.tensors[part.tensor].name;
    auto lengths = read_whole(weights_, module_of(name) + ".lora_magnitude.weight");
    lengths.resize(part.rows);
    std::ranges::transform(row_norms(weights_, name, part.rows), lengths, std::back_inserter(all),
                           std::plus());
  }
  return all;
}

std::vector<std::string> PeftAdapter::names() const { return keys_of(matrices_); }

Value PeftAdapter::described_in(Value const& config) const {
  auto result = config.with("r", lora_.rank)
                    .with("lora_alpha", lora_.alpha)
                    .with("use_rslora", lora_.rslora)
                    .with("use_dora", lora_.dora)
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
