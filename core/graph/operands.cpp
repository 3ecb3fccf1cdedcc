#include "graph/operands.hpp"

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

}  // namespace keel
