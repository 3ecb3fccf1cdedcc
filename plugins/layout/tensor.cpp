#include <fmt/core.h>

#include <algorithm>
#include <keel/plugin.hpp>
#include <numeric>

#include "divisors.hpp"

namespace {

using namespace keel;

using Placements = std::map<std::string, Placement>;

Placement read_placement(Value const& value, LayoutTensor const& tensor) {
  if (value.kind() == Value::Kind::text && value.text() == "replicate")
    return Placement::replicated();
  if (value.kind() != Value::Kind::map || value.entries().size() != 1 || value["split"].is_null()) {
    throw InputError(value.position(), "a placement is `replicate` or `{split: DIMENSION}`.");
  }
  auto const dim = value["split"].integer();
  auto const rank = std::ssize(tensor.type.shape);
  if (dim < -rank || dim >= rank) {
    throw InputError(value.position(), fmt::format("{} has shape {}, so no dimension {} to split.",
                                                   tensor.name, to_string(tensor.type.shape), dim));
  }
  return Placement::split(static_cast<int>(dim < 0 ? dim + rank : dim));
}

void apply_pins(LayoutProblem const& problem, Placements& placements) {
  for (auto const& [pattern, value] : problem.options["placements"].entries()) {
    bool matched = false;
    for (auto const& tensor : problem.tensors) {
      if (!matches(pattern, tensor.name)) continue;
      placements[tensor.name] = read_placement(value, tensor);
      matched = true;
    }
    if (matched) continue;
    throw InputError(
        value.key_position(),
        fmt::format(
            "parallel.tensor.placements: '{}' matches no input or parameter. "
            "Without it, `keel plan --placements` lists their names; a tied weight has just one.",
            pattern));
  }
}

void check_heads(LayoutProblem const& problem, Placements const& placements) {
  std::int64_t common = 0;
  std::string fault;
  for (auto const& tensor : problem.tensors) {
    auto const found = placements.find(tensor.name);
    if (found == placements.end() || !found->second.is_split() ||
        std::count(tensor.even_dims.begin(), tensor.even_dims.end(), found->second.dim) == 0) {
      continue;
    }
    auto const heads = tensor.type.shape[found->second.dim];
    common = std::gcd(common, heads);
    if (heads % problem.degree == 0 || !fault.empty()) continue;
    fault = fmt::format("{} has {} heads ({} / {} is not whole)", tensor.name, heads, heads,
                        problem.degree);
  }
  if (fault.empty()) return;
  throw InputError(problem.options["degree"].position(),
                   fmt::format("parallel.tensor.degree is {}, but {}. Use {}.", problem.degree,
                               fault, layout::divisors_of(common)));
}

std::vector<Value> tensor_choices(TuningProblem const& problem) {
  auto const plain = Value::map({{"sequence", false}});
  if (problem.degree == 1) return {plain};
  return {Value::map({{"sequence", true}}), plain};
}

AxisLayout arrange_tensor(LayoutProblem const& problem) {
  Placements placements;
  for (auto const& tensor : problem.tensors) {
    if (tensor.split_hint >= 0) placements[tensor.name] = Placement::split(tensor.split_hint);
  }
  apply_pins(problem, placements);
  check_heads(problem, placements);
  auto const is_split = [](auto const& entry) { return entry.second.is_split(); };
  if (problem.degree > 1 && std::none_of(placements.begin(), placements.end(), is_split)) {
    throw InputError(problem.options["degree"].position(),
                     "parallel.tensor has nothing to split. Give the model file's linears `split: "
                     "column` or `split: row`, or set parallel.tensor.placements.");
  }
  return {.placements = std::move(placements),
          .scatter_dim = problem.options["sequence"].boolean() ? 1 : -1};
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(LayoutDef{
      .name = "tensor",
      .summary = "Splits weights as the model file suggests, or as pinned",
      .options =
          {{"sequence", OptionType::boolean, false,
            "Also split norms and residuals along the sequence"},
           {"placements",
            OptionType::any,
            {},
            "Inputs and parameters, by name or pattern, to `replicate` or `{split: DIMENSION}`"}},
      .depth = 30,
      .arrange = arrange_tensor,
      .partitions_by_default = true,
      .choices = tensor_choices,
  });
}
