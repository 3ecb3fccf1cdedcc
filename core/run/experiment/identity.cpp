#include "run/experiment/identity.hpp"

#include <fmt/core.h>

#include "data/dataset.hpp"
#include "run/experiment/model_identity.hpp"
#include "spec/keys.hpp"

namespace keel {

Value fingerprint(std::uint64_t sum) { return fmt::format("checksum {:016x}", sum); }

Value experiment_identity(Experiment const& experiment, World const& world) {
  auto const stated = agreed_within(KeyScope::run, experiment.spec().resolved);
  auto const& files = experiment.tokenizer().packed_files();
  return stated.with("model", model_identity(stated["model"], experiment, world))
      .with("objective", objective_identity(experiment))
      .with("data", stated["data"]
                        .with("train", "checksum " + experiment.data().fingerprint)
                        .with("tokenizer", fingerprint(files.at("tokenizer.json").checksum())));
}

}  // namespace keel
