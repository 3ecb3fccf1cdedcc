#pragma once

#include <keel/options.hpp>
#include <map>
#include <string>

#include "spec/spec.hpp"

// The core's own keys. Validation and the JSON Schema both come from these, and a plugin's options
// may not take the name of a key that they would stand beside.
namespace keel {

/// Who must agree on a key's value.
enum class KeyScope {
  rank,  // nobody: each rank may have its own
  job,   // the ranks of a job; a resume may change it
  run,   // all jobs of a run, since it is part of the experiment
};

struct SpecKey {
  SpecKey(Option declared, KeyScope its_scope = KeyScope::run);
  SpecKey(std::string name, OptionType type, Value fallback, std::string help);

  Option option;
  KeyScope scope = KeyScope::run;
};

/// The keys of the spec or of one of its sections.
class SpecKeys : public Options {
 public:
  SpecKeys(std::initializer_list<SpecKey> keys);

  /// `section` without the keys of a narrower scope. A plugin's options there are the run's.
  Value agreed_within(KeyScope scope, Value const& section) const;

 private:
  std::map<std::string, KeyScope> scopes_;
};

/// What all of a job or a run must agree on, of a resolved spec.
Value agreed_within(KeyScope scope, Value const& settings);

SpecKeys spec_keys();
SpecKeys model_keys();
SpecKeys data_keys();
Options random_data_keys();
Options mixed_data_keys();  // of one part of a weighted mix
Options valid_part_keys();  // the same in data.valid
Options objective_keys();
Options reward_keys();
Options reward_command_keys();
SpecKeys train_keys();
SpecKeys optimizer_keys();
Options schedule_keys();
Options group_keys();
Options group_optimizer_keys();
Options recompute_keys();
Options layout_keys(LayoutDef const& layout);
SpecKeys output_keys();

struct ScheduleShape {
  ScheduleSpec::Kind kind;
  Options options;  // beside schedule_keys()
};

/// By the value of optimizer.schedule.name.
std::map<std::string, ScheduleShape> const& schedule_shapes();

/// A transform as a key of `model`, and its options there with their defaults.
Option transform_key(TransformDef const& transform);
Value resolve_transform(TransformDef const& transform, Value const& given);

/// Of a model file's node that applies an op.
Options op_node_keys();

/// `first`, then `second`.
Options joined(Options first, Options const& second);

}  // namespace keel
