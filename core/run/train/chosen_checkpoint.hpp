#pragma once

#include <memory>
#include <string>

#include "comm/world.hpp"
#include "store/checkpoint.hpp"

namespace keel {

/// Collective. The checkpoint of a run that `step` names, as --step does: a number, "last", "best",
/// or nothing for the best if the run kept one and else the last. It tells the user which that is.
/// Null if `folder` is no run. No job prunes the result while it lives.
std::unique_ptr<Checkpoint> chosen_checkpoint(std::filesystem::path const& folder,
                                              std::string const& step,
                                              World const& world = World::self());

}  // namespace keel
