#pragma once

#include <keel/graph.hpp>
#include <string>
#include <vector>

#include "spec/read_spec.hpp"

// The values of the keys whose defaults depend on the job.
namespace keel {

struct ModelSource;

struct Default {
  std::string key;  // dotted
  Value value;
};
using Defaults = std::vector<Default>;

/// A record of the newest readable checkpoint in `run_dir`, such as its spec; null if there is
/// none.
Value stored_record(std::filesystem::path const& run_dir, std::string const& name);

/// For the keys that `spec` leaves open and that decide how the model and its data are built.
/// `stored` is the spec of the run that is carried on, whose values come first, or null.
Defaults setup_defaults(Spec const& spec, Value const& stored, Target::Kind device);

/// Likewise the rate, clipping, warm-up and decay. `graph` is asked only if they are open.
Defaults optimizer_defaults(Spec const& spec, Value const& stored, ModelSource const& model,
                            std::function<Graph const&()> const& graph);

Value with_defaults(Value settings, Defaults const& defaults);

/// As overrides to paste.
std::string describe(Defaults const& defaults);

}  // namespace keel
