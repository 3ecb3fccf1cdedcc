#include "plan/sharding/policy.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

/// The state of a smaller parameter, such as a norm's gain, is not worth the loss of precision.
constexpr std::int64_t least_encoded_state = 4096;

bool decays(Role role) { return role == Role::matrix || role == Role::embedding; }

bool matches_some(std::string const& pattern, std::vector<ParameterPolicy> const& policies) {
  return std::any_of(policies.begin(), policies.end(),
                     [&](auto const& policy) { return matches(pattern, policy.info.name); });
}

void check_group(GroupSpec const& group, std::vector<ParameterPolicy> const& policies) {
  for (auto const& pattern : items_of(group.match)) {
    if (matches_some(pattern.text(), policies)) continue;
    auto advice = policies.empty() ? "" : " Names look like '" + policies.back().info.name + "'.";
    if (matches_some(pattern.text() + ".*", policies))
      advice = " Did you mean '" + pattern.text() + ".*'?";
    throw InputError(
        pattern.position(),
        fmt::format("optimizer.groups: '{}' matches no parameter.{}", pattern.text(), advice));
  }
  auto const would_decay = [&](auto const& policy) {
    return decays(policy.info.role) && matches_any(group.match, policy.info.name);
  };
  if (group.weight_decay.value_or(0) != 0 &&
      std::none_of(policies.begin(), policies.end(), would_decay)) {
    throw InputError(group.match.position(),
                     "optimizer.groups: this group sets weight_decay, but matches only biases and "
                     "norm gains, which never decay.");
  }
}

/// An optimizer of whole matrices leaves the other parameters to its fallback.
Chosen<OptimizerDef> rule_for(ParameterInfo const& info, Chosen<OptimizerDef> const& chosen,
                              Catalog const& catalog) {
  auto const& def = *chosen.def;
  if (!def.whole_matrices) return chosen;
  if (def.sums > 0) {
    throw InputError(
        fmt::format("optimizer '{}' asks for both whole matrices and sums; with the "
                    "whole matrix at hand, its kernel must add up for itself.",
                    def.name));
  }
  if (def.whole_matrices(info)) return chosen;
  auto const fallback = catalog.optimizers.find(def.fallback);
  if (fallback == catalog.optimizers.end() || fallback->second.whole_matrices) {
    throw InputError(fmt::format(
        "optimizer '{}' does not take {}, and its fallback '{}' is no element-wise optimizer.",
        def.name, info.name, def.fallback));
  }
  Value::Map common;
  for (auto const& option : fallback->second.options) {
    auto const& value = chosen.options[option.name];
    if (!value.is_null()) common.emplace_back(option.name, value);
  }
  return {&fallback->second, resolve(fallback->second.options, Value::map(common), "optimizer")};
}

void check_state(ParameterPolicy const& policy) {
  auto const& def = *policy.optimizer;
  auto const refuse = [&](std::string const& fault) {
    throw InputError(fmt::format("optimizer '{}' {}", def.name, fault));
  };
  for (auto const& slot : policy.slots) {
    if (!slot.shape.empty() && !policy.whole_matrix()) {
      refuse(fmt::format("gives its slot '{}' a shape, which needs `whole_matrices`.", slot.name));
    }
    if (slot.name == "scalars" && def.scalars > 0) refuse("has scalars, and a slot of that name.");
  }
  if (def.scalars > 0 && !def.advance) refuse("has scalars, but no `advance` kernel.");
  if (def.scalars > 0 && policy.whole_matrix()) {
    refuse("asks for both whole matrices and scalars; give it a slot of that shape instead.");
  }
  if (def.evaluated_slot.empty()) return;
  if (policy.whole_matrix()) refuse("asks for both whole matrices and a slot to evaluate.");
  auto const can_be_evaluated = [&](Slot const& slot) {
    return slot.name == def.evaluated_slot && slot.format() == DType::f32;
  };
  if (std::none_of(policy.slots.begin(), policy.slots.end(), can_be_evaluated)) {
    refuse(fmt::format("would have '{}' evaluated, but has no fp32 slot of that name.",
                       def.evaluated_slot));
  }
}

/// Whether each tensor is read only by ops that touch some of its rows.
std::vector<bool> sparsely_read(Graph const& graph) {
  std::vector<bool> sparse(graph.tensors.size(), true);
  for (auto const& node : graph.nodes) {
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (input != node.op->kernel.sparse_input) sparse[node.inputs[input]] = false;
    }
  }
  return sparse;
}

}  // namespace

std::int64_t ParameterPolicy::block() const {
  auto largest = format.block();
  for (auto const& slot : slots) largest = std::max(largest, slot.format().block());
  return largest;
}

std::int64_t ParameterPolicy::slot_bytes(Slot const& slot, std::int64_t count) const {
  if (whole_matrix() && count > 0) count = elements(slot.shape.empty() ? info.shape : slot.shape);
  return slot.format().bytes(count);
}

std::int64_t ParameterPolicy::state_bytes(std::int64_t count) const {
  auto sum = has_master() ? count * size_of(DType::f32) : 0;
  for (auto const& slot : slots) sum += slot_bytes(slot, count);
  return sum;
}

std::vector<ParameterPolicy> make_policies(Job const& job) {
  auto const& graph = job.graph;
  std::vector<ParameterPolicy> policies;
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    auto const columns = elements(tensor.type.shape) / parameter.rows;
    policies.push_back({{tensor.name, tensor.type.shape, parameter.role, parameter.rows, columns},
                        format_of(tensor.type)});
  }
  if (!job.purpose.trains) return policies;
  for (auto const& group : job.optimizer.groups) check_group(group, policies);

  auto const reached = reached_by_gradients(graph);
  auto const sparse = sparsely_read(graph);
  bool has_codes = false;
  for (std::size_t index = 0; index < policies.size(); ++index) {
    auto& policy = policies[index];
    auto const& parameter = graph.parameters[index];
    auto chosen = job.optimizer.rule;
    auto weight_decay = job.optimizer.weight_decay;
    double lr_ratio = 1;
    policy.frozen = parameter.frozen;
    for (auto const& group : job.optimizer.groups) {
      if (!matches_any(group.match, policy.info.name)) continue;
      if (group.weight_decay) weight_decay = group.weight_decay;
      lr_ratio = group.lr_ratio.value_or(lr_ratio);
      chosen = group.optimizer.value_or(chosen);
      policy.frozen = group.frozen.value_or(policy.frozen);
      policy.color = group.color.value_or(policy.color);
    }
    policy.frozen = policy.frozen || !reached[parameter.tensor];
    if (policy.frozen) continue;
    if (policy.format.is_encoded()) {
      throw InputError(
          fmt::format("{} is stored in {}, and so cannot be trained. Add model.lora, freeze it in "
                      "optimizer.groups, or do without model.quantize.",
                      policy.info.name, to_string(policy.format)));
    }

    chosen = rule_for(policy.info, chosen, *job.catalog);
    policy.optimizer = chosen.def;
    auto const decay = weight_decay.value_or(chosen.def->default_weight_decay);
    policy.attrs = chosen.options.with("lr_ratio", lr_ratio)
                       .with("weight_decay", decays(parameter.role) ? decay : 0.0)
                       .with("sparse", static_cast<bool>(sparse[parameter.tensor]));
    policy.lazy = sparse[parameter.tensor] && chosen.def->lazy && chosen.def->lazy(chosen.options);
    if (chosen.def->slots) policy.slots = chosen.def->slots(policy.info, chosen.options);
    for (auto& slot : policy.slots) {
      has_codes = has_codes || slot.encoding != Encoding::plain;
      if (!job.optimizer.encodes_state || elements(policy.info.shape) < least_encoded_state)
        slot.encoding = Encoding::plain;
    }
    check_state(policy);
  }
  if (std::all_of(policies.begin(), policies.end(), [](auto const& p) { return p.frozen; })) {
    throw InputError(
        "there is nothing to train: every parameter that the loss depends on is frozen.");
  }
  if (job.optimizer.encodes_state && !has_codes) {
    throw InputError(fmt::format(
        "optimizer.state is int8, but '{}' has no state here that can be kept in 8 bits, as "
        "adamw's moments can. Remove the key.",
        job.optimizer.rule.def->name));
  }
  return policies;
}

}  // namespace keel
