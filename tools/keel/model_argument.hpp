#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "comm/world.hpp"
#include "command.hpp"
#include "store/checkpoint.hpp"

namespace keel {

/// --step, for a command that takes a model.
Argument step_option(std::string& step);

struct ChosenModel {
  /// One checkpoint, if a run was named; else whatever model.from would find.
  std::filesystem::path path;
  /// Null unless a run was named. A job that is still running prunes it only once this has gone.
  std::unique_ptr<Checkpoint> checkpoint;
};

/// Collective. Says which checkpoint it took.
ChosenModel chosen_model(std::string const& named, std::string const& step,
                         World const& world = World::self());

struct ModelSource;

/// One of a model's config files, which an adapter has from its base; null if there is none.
Value config_file(ModelSource const& model, std::string const& name);

}  // namespace keel
