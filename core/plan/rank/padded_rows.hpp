#pragma once

#include <keel/launch.hpp>
#include <vector>

#include "plan/step/step_graph.hpp"

namespace keel {

/// Tensor cores are slow on rows that are not multiples of 16 bytes, like GPT-2's 50,257 logits.
/// This sets the row_stride of each such tensor that lives inside a token loop, if all its
/// kernels honour that. `refs` are this rank's parts of the step's tensors.
void pad_rows(StepGraph const& step, std::vector<TensorRef>& refs);

/// Its bytes, with the padding.
std::int64_t stored_bytes(TensorRef const& ref);

}  // namespace keel
