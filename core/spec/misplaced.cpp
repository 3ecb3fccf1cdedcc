#include "spec/misplaced.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggest.hpp"
#include "spec/keys.hpp"

namespace keel {
namespace {

std::vector<std::string> paths_ending_in(std::string const& key) {
  static std::vector<std::pair<std::string, Options>> const sections = {
      {"model", model_keys()},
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
  return paths;
}

}  // namespace

bool declares(Options const& options, std::string const& key) {
  return std::any_of(options.begin(), options.end(),
                     [&](auto const& option) { return option.name == key; });
}

Value resolve_section(Options const& options, Value const& given, std::string const& where) {
  if (given.kind() != Value::Kind::map) return resolve(options, given, where);
  for (auto const& key : keys_of(given.entries())) {
    if (declares(options, key)) continue;
    if (auto const paths = paths_ending_in(key); !paths.empty()) {
      refuse_misplaced(given, key, where, fmt::format("Did you mean {}?", listing(paths)));
    }
  }
  return resolve(options, given, where);
}

void refuse_misplaced(Value const& given, std::string const& key, std::string const& where,
                      std::string const& advice) {
  throw InputError(
      given[key].key_position(),
      fmt::format("unknown key '{}'{}{}. {}", key, where.empty() ? "" : " in ", where, advice));
}

}  // namespace keel
