#pragma once

#include "plan/compile.hpp"

// On an axis that splits tokens, rank s has the stripe of every n-th token from token s on. Each
// rank thus gets the same share of every document, window and causal triangle. The feed stores a
// packed row stripe by stripe, so the compiler sees no more than a split of dimension 1.
namespace keel {

/// The axis of several ranks that splits tokens, or null.
MeshAxis const* token_axis(Mesh const& mesh);

/// Where a token is stored in a row of `tokens`, which is a multiple of `stripes`.
constexpr std::int64_t striped(std::int64_t token, std::int64_t tokens, std::int64_t stripes) {
  return token % stripes * (tokens / stripes) + token / stripes;
}

/// Readies a graph for such an axis, before it is packed.
void prepare_for_stripes(Job& job, MeshAxis const& axis);

[[noreturn]] void refuse_stripes(MeshAxis const& axis, std::string const& obstacle);

}  // namespace keel
