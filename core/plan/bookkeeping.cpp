#include "plan/bookkeeping.hpp"

#include <set>

namespace keel {
namespace {

/// What the allocator takes for a short name or a shape.
constexpr std::size_t small_block = 48;
/// A shard's entry in a manifest: as values, as text, and as the tree that is parsed on a resume.
constexpr std::size_t manifest_entry = 2048;

/// For items that own so many small blocks each.
template <class Item>
std::size_t held_by(std::vector<Item> const& items, std::size_t blocks) {
  return items.size() * (sizeof(Item) + blocks * small_block);
}

std::size_t held_by(Plan const& plan) {
  auto bytes = held_by(plan.buffers, 1) + held_by(plan.instructions, 3);
  std::set<Signature const*> seen;
  for (auto const& instruction : plan.instructions) {
    auto const* const call = std::get_if<Call>(&instruction.action);
    if (call == nullptr) continue;
    bytes += held_by(call->inputs, 0) + held_by(call->outputs, 0);
    auto const& signature = *call->signature;
    if (!seen.insert(&signature).second) continue;
    bytes += sizeof(Signature) + 3 * small_block + held_by(signature.inputs, 2) +
             held_by(signature.outputs, 2);
  }
  return bytes;
}

}  // namespace

std::int64_t bookkeeping_bytes(Graph const& graph) {
  return static_cast<std::int64_t>(held_by(graph.tensors, 2) + held_by(graph.nodes, 4) +
                                   held_by(graph.parameters, 1));
}

std::int64_t bookkeeping_bytes(StepGraph const& step) {
  return static_cast<std::int64_t>(held_by(step.tensors, 3) + held_by(step.nodes, 8));
}

std::int64_t bookkeeping_bytes(Program const& program) {
  auto bytes = held_by(program.state, 3) + held_by(program.gradients, 3) +
               program.state.size() * manifest_entry;
  for (auto const& plan : program.plans) bytes += held_by(plan);
  return static_cast<std::int64_t>(bytes);
}

}  // namespace keel
