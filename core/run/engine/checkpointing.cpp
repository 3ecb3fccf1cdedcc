#include "run/engine/checkpointing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "run/engine/shard_file.hpp"
#include "run/messages.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/frozen_file.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// `together` puts a rank's number into a message, which would be noise here.
std::string first_complaint(World const& world, std::string const& mine) {
  for (auto const& complaint : world.all_gather(mine)) {
    if (!complaint.empty()) return complaint;
  }
  return {};
}

}  // namespace

std::unique_ptr<Checkpoint> newest_sound_checkpoint(fs::path const& folder, World const& world) {
  // Rank 0's view of the folder counts, since a network file system may show others an older one.
  std::string names;
  world.together([&] {
    if (world.rank() != 0) return;
    for (auto const& path : checkpoints_in(folder)) names += path.string() + '\0';
  });
  std::istringstream candidates(world.broadcast(names));

  std::vector<std::string> damaged;
  for (std::string candidate; std::getline(candidates, candidate, '\0');) {
    std::unique_ptr<Checkpoint> checkpoint;
    std::string damage;
    world.together([&] {
      try {
        checkpoint = std::make_unique<Checkpoint>(candidate, world.rank() == 0);
        checkpoint->verify(world.rank(), world.size(), mend_frozen_file);
      } catch (Unreadable const&) {
        throw;
      } catch (InputError const& error) {
        damage = error.what();
      }
    });
    damage = first_complaint(world, damage);
    if (!damage.empty()) {
      // A running job may have pruned it since it was listed, and then has a newer one.
      std::error_code ignored;
      bool const has_gone =
          fs::symlink_status(candidate, ignored).type() == fs::file_type::not_found;
      if (world.all_gather(has_gone ? 1 : 0).front() != 0)
        return newest_sound_checkpoint(folder, world);
      damaged.push_back(damage);
      continue;
    }
    for (auto const& reason : damaged) warn(world, "passing over a damaged checkpoint: " + reason);
    return checkpoint;
  }
  if (damaged.empty()) return nullptr;
  std::string message = "every checkpoint here is damaged:";
  for (auto const& reason : damaged) message += "\n  " + reason;
  throw InputError({folder},
                   message + "\nRestore one from a copy, or start over in another output.dir.");
}

std::string weights_mismatch(Graph const& graph, Checkpoint const& checkpoint) {
  std::set<std::string> names;
  for (auto const& parameter : graph.parameters) {
    auto const& tensor = graph.tensors[parameter.tensor];
    auto const saved = checkpoint.shape(tensor.name);
    if (!saved) return "it has no " + tensor.name;
    if (*saved != tensor.type.shape) {
      return fmt::format("its {} is {}, not {}", tensor.name, to_string(*saved),
                         to_string(tensor.type.shape));
    }
    names.insert(tensor.name);
  }
  for (auto const& saved : checkpoint.manifest().tensors) {
    if (saved.first.find(':') == std::string::npos && !names.contains(saved.first)) {
      return "the model no longer has " + saved.first;
    }
  }
  return {};
}

std::string state_mismatch(Engine const& engine, Checkpoint const& checkpoint) {
  auto mismatch = weights_mismatch(engine.graph(), checkpoint);
  auto const names = saved_names(engine);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (mismatch.empty() && checkpoint.shape(names[i]) != engine.program().state[i].whole) {
      mismatch = "it lacks the optimizer state " + names[i];
    }
  }
  return first_complaint(engine.world(), mismatch);
}

void load_state(Engine& engine, Checkpoint const& checkpoint) {
  engine.world().together([&] {
    auto const names = saved_names(engine);
    for (std::size_t i = 0; i < names.size(); ++i) {
      auto const& shard = engine.program().state[i];
      auto const& name = names[i];
      if (shard.count > 0 && checkpoint.manifest().tensors.at(name).format == shard.format) {
        engine.fill_raw(shard, [&](std::int64_t global, std::span<std::byte> to) {
          checkpoint.read_raw(name, global, to);
        });
      } else {
        engine.fill(shard, [&](std::int64_t global, std::span<float> to) {
          checkpoint.read(name, global, to);
        });
      }
    }
  });
}

}  // namespace keel
