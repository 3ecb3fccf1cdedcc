#include "graph/operands.hpp"

#include <keel/places.hpp>
#include <stdexcept>

namespace keel {

Value with_named_operands(OpDef const& op, OpSite const& site) {
  auto attrs = site.attrs;
  if (!optional_operands(attrs).empty()) return attrs;
  std::vector<std::string> names;
  auto left = std::ssize(site.inputs);
  for (auto known = op.optional_inputs.rbegin(); known != op.optional_inputs.rend(); ++known) {
    if (left <= op.min_inputs || site.inputs[left - 1].dtype != known->dtype) continue;
    names.insert(names.begin(), known->name);
    --left;
  }
  for (auto const& name : names) attrs = with_operand(attrs, name);
  return attrs;
}

bool takes_places(Graph const& graph, Node const& node) {
  return node.op->takes_places && !node.inputs.empty() &&
         graph.tensors[node.inputs[0]].type.leading >= 2;
}

void append_places(Node& node, TensorId places, std::int64_t padded_length) {
  if (!node.op->takes_places || has_places(node.attrs))
    throw std::logic_error(node.name + " cannot be given places");
  node.inputs.push_back(places);
  node.attrs = with_operand(node.attrs, "places").with("padded_length", padded_length);
}

}  // namespace keel
