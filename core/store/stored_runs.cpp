#include "store/stored_runs.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace keel {
namespace {

/// Where one matrix of a parameter lies among those that are stacked with it.
struct Rows {
  std::int64_t before = 0;
  std::int64_t own = 0;
  std::int64_t total = 0;
};

/// The stored shape, but with the outputs first.
Shape upright_shape(HubMapping const& mapping, Graph const& graph, Parameter const& parameter) {
  auto shape = mapping.stored_shape(graph, parameter);
  if (mapping.is_transposed(graph.tensors[parameter.tensor].name)) std::ranges::reverse(shape);
  return shape;
}

Rows stacked_rows(HubMapping const& mapping, Graph const& graph, Parameter const& parameter,
                  std::vector<std::string> const& stack, std::int64_t matrices) {
  auto const& name = graph.tensors[parameter.tensor].name;
  auto const shape = upright_shape(mapping, graph, parameter);
  Rows rows{.own = shape[0] / matrices};
  for (auto const& part : stack) {
    auto const* other = part == name ? &parameter : find_parameter(graph, part);
    auto const other_shape = other != nullptr ? upright_shape(mapping, graph, *other) : Shape();
    bool const fits = other_shape.size() == shape.size() &&
                      std::equal(shape.begin() + 1, shape.end(), other_shape.begin() + 1) &&
                      (other == &parameter || !mapping.is_transposed(part));
    if (!fits) {
      throw InputError(
          fmt::format("the model file stacks {} with {}, which is missing, transposed or has "
                      "other inputs.",
                      name, part));
    }
    if (other == &parameter) rows.before = rows.total;
    rows.total += other_shape[0] / matrices;
  }
  return rows;
}

std::vector<std::string> numbered(std::vector<std::string> names, std::int64_t number) {
  for (auto& name : names) {
    if (auto const at = name.find('#'); at != std::string::npos)
      name.replace(at, 1, std::to_string(number));
  }
  return names;
}

std::vector<StoredRun> runs_in(std::vector<std::string> const& names,
                               std::vector<std::string> const& stack, HubMapping const& mapping,
                               Graph const& graph, Parameter const& parameter) {
  auto const experts = parameter.experts;
  auto const matrices = std::max<std::int64_t>(experts, 1);
  auto const rows = stacked_rows(mapping, graph, parameter, stack, matrices);
  auto shape = upright_shape(mapping, graph, parameter);
  auto const columns = elements(shape) / shape[0];
  shape[0] = rows.total;
  bool const transposed =
      shape.size() == 2 && mapping.is_transposed(graph.tensors[parameter.tensor].name);
  if (transposed) std::ranges::reverse(shape);
  bool const apart = names[0].find('#') != std::string::npos;
  if (experts > 0 && !apart) shape.insert(shape.begin(), experts);

  std::vector<StoredRun> runs;
  for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
    runs.push_back({.names = numbered(names, matrix),
                    .shape = shape,
                    .first = matrix * rows.own * columns,
                    .first_stored = ((apart ? 0 : matrix * rows.total) + rows.before) * columns,
                    .count = rows.own * columns,
                    .transposed = transposed});
  }
  return runs;
}

}  // namespace

Parameter const* find_parameter(Graph const& graph, std::string const& name) {
  for (auto const& parameter : graph.parameters) {
    if (graph.tensors[parameter.tensor].name == name) return &parameter;
  }
  return nullptr;
}

std::vector<StoredRun> stored_runs(HubMapping const& mapping, Graph const& graph,
                                   Parameter const& parameter) {
  auto const& name = graph.tensors[parameter.tensor].name;
  return runs_in(mapping.stored_names(name), mapping.stack_of(name), mapping, graph, parameter);
}

std::vector<StoredRun> fused_runs(HubMapping const& mapping, Graph const& graph,
                                  Parameter const& parameter) {
  if (parameter.experts == 0) return {};
  auto const fused = mapping.find_fused_experts(graph.tensors[parameter.tensor].name);
  if (!fused) return {};
  return runs_in({fused->name}, fused->parts, mapping, graph, parameter);
}

}  // namespace keel
