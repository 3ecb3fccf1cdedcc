#include "spec/misplaced.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "spec/keys.hpp"

namespace keel {

bool declares(Options const& options, std::string const& key) {
  return std::any_of(options.begin(), options.end(),
                     [&](auto const& option) { return option.name == key; });
}

std::string advise_section(std::string const& key) {
  static std::vector<std::pair<std::string, Options>> const sections = {
      {"model", joined(model_keys(), {{"lora"}, {"quantize"}})},  // before plugins are loaded
      {"data", data_keys()},
      {"train", train_keys()},
      {"optimizer", optimizer_keys()},
      {"optimizer.schedule", joined(schedule_keys(), schedule_shapes().at("cosine").options)},
      {"recompute", recompute_keys()},
      {"output", output_keys()}};
  std::vector<std::string> paths;
  for (auto const& [section, options] : sections) {
    if (declares(options, key)) paths.push_back(fmt::format("{}.{}", section, key));
  }
  return paths.empty() ? "" : fmt::format("Did you mean {}?", listing(paths));
}

}  // namespace keel
