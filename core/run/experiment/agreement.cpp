#include "run/experiment/agreement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/checksum.hpp"
#include "base/differences.hpp"
#include "run/experiment/identity.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "spec/json.hpp"
#include "spec/keys.hpp"

namespace keel {

void require_same(Value const& mine, World const& world) {
  auto const text = to_string(mine);
  auto const sums = world.all_gather(checksum(text));
  for (int rank = 1; rank < world.size(); ++rank) {
    // Texts that differ only in the order of their keys are the same.
    if (std::find(sums.begin(), sums.end(), sums[rank]) != sums.begin() + rank) continue;
    auto const first = parse_json(world.broadcast(text), "rank 0");
    auto const found = differences(first, parse_json(world.broadcast(text, rank), "another rank"));
    if (found.empty()) continue;
    throw InputError("the ranks were not started alike:" +
                     describe(found, "on rank 0", fmt::format("on rank {}", rank)) +
                     "\nGive every rank the same spec, files and plugins.");
  }
}

void require_same_spec(Experiment const& experiment, World const& world) {
  if (world.size() == 1) return;
  auto const& spec = experiment.spec();
  auto plugins = Value::map({});
  world.together([&] {
    std::vector<std::string> listed;
    for (auto const& file : plugin_files({spec.resolved})) listed.push_back(file);
    for (auto const& file : loaded_plugins(listed)) {
      plugins = plugins.with(file.filename(), fingerprint(file_checksum(File::open(file))));
    }
  });
  // A wheel chooses them for each node, and ranks that compute one tensor must get the same bits.
  char const* const instructions = std::getenv("KEEL_INSTRUCTIONS");
  require_same(agreed_within(KeyScope::job, spec.resolved)
                   .with("KEEL_INSTRUCTIONS", instructions != nullptr ? instructions : "")
                   .with("plugins", plugins)
                   .with("model file", experiment.model().definition),
               world);
}

}  // namespace keel
