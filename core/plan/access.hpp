#pragma once

#include <vector>

#include "plan/plan.hpp"

namespace keel {

constexpr int compute_stream = -2;
constexpr int copy_stream = -1;  // mesh axes number the communication streams from 0

inline int stream_of(Instruction const& instruction) {
  if (auto const* collective = std::get_if<Collective>(&instruction.action))
    return collective->axis;
  auto const* copy = std::get_if<Copy>(&instruction.action);
  return copy != nullptr && copy->async ? copy_stream : compute_stream;
}

/// Calls visit(span, writes) for all the memory that an instruction touches.
template <class Visit>
void for_each_access(Instruction const& instruction, Visit const& visit) {
  auto const touch = [&](Span const& span, bool writes) {
    if (span.bytes > 0) visit(span, writes);
  };
  if (auto const* call = std::get_if<Call>(&instruction.action)) {
    for (auto const& span : call->inputs) touch(span, false);
    for (auto const& span : call->outputs) touch(span, true);
    touch(call->scratch, true);
    touch(call->state, true);
  } else if (auto const* copy = std::get_if<Copy>(&instruction.action)) {
    touch(copy->from, false);
    touch(copy->to, true);
  } else if (auto const* collective = std::get_if<Collective>(&instruction.action)) {
    touch(collective->from, false);
    touch(collective->to, true);
  }
}

/// The first and last instruction at which a buffer is in use. Empty if none uses it.
struct Lifetime {
  int first = 0;
  int last = -1;
};

/// A buffer lives until the wait for its last asynchronous user; a persistent one, throughout.
std::vector<Lifetime> lifetimes_of(Plan const& plan);

}  // namespace keel
