#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "comm/world.hpp"
#include "run/engine/engine.hpp"
#include "store/checkpoint.hpp"

// Checkpoints as ranks read them together. The functions here are collective.
namespace keel {

/// The newest checkpoint of a run folder whose checksums all hold, with a warning for each newer
/// one; or the checkpoint that `folder` is. Null if there is none, and an InputError if there are
/// only damaged ones. No job prunes the result while it lives.
std::unique_ptr<Checkpoint> newest_sound_checkpoint(std::filesystem::path const& folder,
                                                    World const& world = World::self());

/// Why a checkpoint's weights are not those of the graph; empty if they are. Not collective.
std::string weights_mismatch(Graph const& graph, Checkpoint const& checkpoint);

/// Why a checkpoint cannot give the engine all its weights and optimizer state; empty if it can.
std::string state_mismatch(Engine const& engine, Checkpoint const& checkpoint);

/// Sets the weights and the optimizer state, but not the StepState.
void load_state(Engine& engine, Checkpoint const& checkpoint);

}  // namespace keel
