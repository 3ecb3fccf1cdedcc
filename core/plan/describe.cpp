#include "plan/describe.hpp"

namespace keel {

std::string name_of(Collective::Kind kind) {
  constexpr char const* names[] = {"all_reduce", "all_gather", "reduce_scatter",
                                   "all_to_all", "send",       "receive"};
  return names[static_cast<int>(kind)];
}

std::string describe(Instruction const& instruction) {
  if (auto const* call = std::get_if<Call>(&instruction.action)) return call->signature->label;
  if (auto const* collective = std::get_if<Collective>(&instruction.action)) {
    return name_of(collective->kind) + " of " + collective->label;
  }
  return std::holds_alternative<Copy>(instruction.action) ? "a copy" : "a wait";
}

}  // namespace keel
