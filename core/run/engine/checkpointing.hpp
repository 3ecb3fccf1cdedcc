#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "comm/world.hpp"
#include "data/tokenizer/tokenizer.hpp"
#include "run/engine/engine.hpp"
#include "store/checkpoint.hpp"

// Checkpoints as ranks write and read them together. The functions here are collective.
namespace keel {

/// The newest checkpoint of a run folder whose checksums all hold, with a warning for each newer
/// one; or the checkpoint that `folder` is. Null if there is none, and an InputError if there are
/// only damaged ones.
std::unique_ptr<Checkpoint> newest_sound_checkpoint(std::filesystem::path const& folder,
                                                    World const& world = World::self());

/// Writes RUN_DIR/checkpoints/step-N, which appears at once and only when all of it is on the disk.
/// Rank 0's `files` go into it too.
void save_checkpoint(Engine const& engine, std::filesystem::path const& run_dir,
                     Progress const& progress, FileSet const& files);

/// Why a checkpoint's weights are not those of the graph; empty if they are. Not collective.
std::string weights_mismatch(Graph const& graph, Checkpoint const& checkpoint);

/// Why a checkpoint cannot give the engine all its weights and optimizer state; empty if it can.
std::string state_mismatch(Engine const& engine, Checkpoint const& checkpoint);

/// Sets the weights and the optimizer state, but not the StepState.
void load_state(Engine& engine, Checkpoint const& checkpoint);

}  // namespace keel
