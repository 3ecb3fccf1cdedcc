#include "run/train/chosen_checkpoint.hpp"

#include <fmt/core.h>

#include "base/number.hpp"
#include "base/suggest.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/messages.hpp"
#include "run/train/best.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

std::filesystem::path numbered_checkpoint(std::filesystem::path const& folder,
                                          std::string const& step) {
  auto const number = parse_number(step);
  if (number.kind() != Value::Kind::integer) {
    throw InputError(fmt::format("--step must be a step's number, last or best, not '{}'.", step));
  }
  std::vector<std::string> there;
  for (auto const& candidate : checkpoints_in(folder)) {
    if (candidate.filename() == checkpoint_folder(folder, number.integer()).filename())
      return candidate;
    there.insert(there.begin(), candidate.filename());
  }
  throw InputError({folder}, fmt::format("there is no checkpoint of step {}, only {}.", step,
                                         listing(there, "and")));
}

/// Where to look, and what the user is told of it.
std::pair<std::string, std::string> place_of(std::filesystem::path const& folder,
                                             std::string const& step) {
  auto const all = checkpoints_in(folder);
  if (all.empty()) {
    if (step.empty()) return {};
    throw InputError({folder}, "--step picks one of a run's checkpoints, but there is none here.");
  }
  bool const is_one = all.front() == folder;
  if (!step.empty() && step != "last" && step != "best")
    return {numbered_checkpoint(folder, step), ""};
  if (step != "last" && !is_one) {
    auto const ranking = stored_ranking(folder);
    if (auto const ranked = ranked_checkpoints(folder, ranking); !ranked.empty()) {
      return {checkpoint_folder(folder, ranked.front().step),
              fmt::format(", the best, with {} {:.4f}", ranking.figure, ranked.front().value)};
    }
  }
  if (step == "best") {
    throw InputError({folder},
                     "no best checkpoint was kept here; output.keep_best does that. Give --step "
                     "last, or a step's number.");
  }
  return {folder, is_one ? "" : ", the last"};
}

}  // namespace

std::unique_ptr<Checkpoint> chosen_checkpoint(std::filesystem::path const& folder,
                                              std::string const& step, World const& world) {
  std::pair<std::string, std::string> place;
  world.together([&] {
    if (world.rank() == 0) place = place_of(folder, spelled_as(step, {"last", "best"}));
  });
  auto const path = world.broadcast(place.first);
  if (path.empty()) return nullptr;
  auto checkpoint = newest_sound_checkpoint(path, world);
  // A running job has pruned it since it was listed, and has another.
  if (!checkpoint && world.all_gather(std::filesystem::exists(path) ? 1 : 0).front() == 0)
    return chosen_checkpoint(folder, step, world);
  if (!checkpoint) throw InputError({path}, "this checkpoint is damaged. Give another --step.");
  inform(world, fmt::format("taking {}{}", checkpoint->folder().string(), place.second));
  return checkpoint;
}

}  // namespace keel
