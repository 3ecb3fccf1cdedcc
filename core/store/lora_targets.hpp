#pragma once

#include <keel/graph.hpp>

#include "spec/spec.hpp"

namespace keel {

/// `lora` with targets that add_lora knows. A pattern that matches none of the graph's own names
/// may be in Transformers' names, such as *qkv_proj, or be a name's last parts, as in PEFT.
LoraSpec with_own_targets(LoraSpec lora, Value const& definition, Graph const& graph);

}  // namespace keel
