#include "run/experiment/identity.hpp"

#include <fmt/core.h>

#include "base/values.hpp"
#include "data/dataset.hpp"
#include "run/experiment/model_identity.hpp"

namespace keel {

Value fingerprint(std::uint64_t sum) { return fmt::format("checksum {:016x}", sum); }

Value experiment_identity(Experiment const& experiment, World const& world) {
  auto const& resolved = experiment.spec().resolved;
  auto const& files = experiment.tokenizer().packed_files();
  // The fingerprint shows whether the last three make a difference.
  auto const data =
      without(resolved["data"], {"train", "valid", "tokenizer", "cache", "cache_limit", "pack",
                                 "holdout", "join_rows", "ignore"})
          .with("train", "checksum " + experiment.data().fingerprint)
          .with("tokenizer", fingerprint(files.at("tokenizer.json").checksum()));
  return Value::map({
      {"model", model_identity(experiment, world)},
      {"data", data},
      {"train", without(resolved["train"], {"steps", "epochs", "micro_batch", "stop_at",
                                            "time_limit", "watchdog", "attention"})},
      {"optimizer", without(resolved["optimizer"], {"offload", "resident"})},
  });
}

}  // namespace keel
