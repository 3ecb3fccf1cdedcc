#pragma once

#include <keel/options.hpp>
#include <map>
#include <string>

#include "spec/spec.hpp"

// The core's own keys. Validation and the JSON Schema both come from these, and a plugin's options
// may not take the name of a key that they would stand beside.
namespace keel {

Options spec_keys();
Options model_keys();
Options lora_keys();
Options data_keys();
Options random_data_keys();
Options mixed_data_keys();  // of one part of a weighted mix
Options valid_part_keys();  // the same in data.valid
Options train_keys();
Options optimizer_keys();
Options schedule_keys();
Options group_keys();
Options group_optimizer_keys();
Options recompute_keys();
Options layout_keys(LayoutDef const& layout);
Options output_keys();

struct ScheduleShape {
  ScheduleSpec::Kind kind;
  Options options;  // beside schedule_keys()
};

/// By the value of optimizer.schedule.name.
std::map<std::string, ScheduleShape> const& schedule_shapes();

/// Of a model file's node that applies an op.
Options op_node_keys();

/// `first`, then `second`.
Options joined(Options first, Options const& second);

}  // namespace keel
