#include "plan/report/kernel_choices.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "ops/fused_attention.hpp"

namespace keel {
namespace {

void add_once(std::vector<std::string>& names, std::string const& name) {
  if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
}

std::string some_of(std::vector<std::string> const& nodes) {
  if (nodes.size() == 1) return nodes[0];
  return fmt::format("{} and {} more", nodes[0], nodes.size() - 1);
}

/// A gradient's label is its node's, a colon and more.
std::string node_of(Signature const& signature) {
  return signature.label.substr(0, signature.label.find(':'));
}

}  // namespace

void add_kernel_choices(Program const& program, std::vector<ChosenKernel>& chosen) {
  for (auto const& instruction : program.plan().instructions) {
    auto const* const call = std::get_if<Call>(&instruction.action);
    if (call == nullptr || call->signature->choice.variant.empty()) continue;
    auto const& signature = *call->signature;
    auto group = std::find_if(chosen.begin(), chosen.end(), [&](ChosenKernel const& other) {
      return other.kernel == signature.kernel && other.choice.variant == signature.choice.variant &&
             other.choice.slow_because == signature.choice.slow_because;
    });
    if (group == chosen.end())
      group = chosen.insert(group, {signature.kernel, signature.choice, {}});
    add_once(group->nodes, node_of(signature));
  }
}

std::vector<std::string> kernel_warnings(std::vector<ChosenKernel> const& chosen) {
  std::map<std::string, std::vector<std::string>> slow;
  std::vector<std::string> warnings;
  for (auto const& group : chosen) {
    auto const& choice = group.choice;
    if (choice.variant == fused::fast) {
      add_once(warnings,
               "with train.attention: fast, cuDNN draws its own dropout masks, which depend on the "
               "layout, and its gradients' bits do not repeat.");
    }
    if (choice.slow_because.empty()) continue;
    for (auto const& node : group.nodes)
      add_once(slow[choice.slow_because + ". " + choice.remedy], node);
  }
  for (auto const& [reason, nodes] : slow) {
    warnings.push_back(fmt::format("{} {} a slow kernel, because {}", some_of(nodes),
                                   nodes.size() == 1 ? "takes" : "take", reason));
  }
  return warnings;
}

std::string to_string(std::vector<ChosenKernel> const& chosen) {
  std::string text = chosen.empty() ? "" : "\nKernels:\n";
  for (auto const& group : chosen) {
    text +=
        fmt::format("  {:20}{:12}{}\n", group.kernel, group.choice.variant, some_of(group.nodes));
  }
  for (auto const& warning : kernel_warnings(chosen)) text += "warning: " + warning + "\n";
  return text;
}

Value as_value(std::vector<ChosenKernel> const& chosen) {
  Value::List groups;
  for (auto const& group : chosen) {
    auto value = Value::map({{"kernel", group.kernel},
                             {"variant", group.choice.variant},
                             {"nodes", Value::list({group.nodes.begin(), group.nodes.end()})}});
    if (!group.choice.slow_because.empty())
      value =
          value.with("slow_because", group.choice.slow_because).with("remedy", group.choice.remedy);
    groups.push_back(value);
  }
  return Value::list(groups);
}

}  // namespace keel
