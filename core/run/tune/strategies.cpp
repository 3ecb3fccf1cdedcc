#include "run/tune/strategies.hpp"

#include <algorithm>

namespace keel {
namespace {

bool is_budget(Option const& option) {
  return option.type == OptionType::bytes && (option.name == "budget" || option.required);
}

/// Unset if an option is required that only the user can give.
std::optional<Value> default_options(RecomputeDef const& def, std::string const& machine) {
  Value::Map options;
  for (auto const& option : def.options) {
    if (is_budget(option)) {
      options.emplace_back(option.name, Value());
    } else if (option.name == "machine" && option.type == OptionType::text && !machine.empty()) {
      options.emplace_back(option.name, machine);
    } else if (option.required) {
      return std::nullopt;
    } else {
      options.emplace_back(option.name, resolve({option}, {}, "recompute")[option.name]);
    }
  }
  return Value::map(std::move(options));
}

Value::List values_to_try(Option const& option) {
  if (option.type == OptionType::boolean) return {false, true};
  if (option.type != OptionType::text) return {};
  return {option.choices.begin(), option.choices.end()};
}

}  // namespace

Strategy strategy_of(Chosen<RecomputeDef> const& chosen) {
  auto const budget = std::ranges::find_if(chosen.def->options, is_budget);
  return {chosen, budget == chosen.def->options.end() ? "" : budget->name};
}

std::vector<Strategy> strategies_to_try(Spec const& spec, Catalog const& catalog,
                                        std::string const& machine) {
  std::vector<Strategy> list;
  auto const add = [&](RecomputeDef const& def, Value const& options) {
    auto const is_same = [&](Strategy const& other) {
      return other.chosen.def == &def && other.chosen.options == options;
    };
    if (std::ranges::none_of(list, is_same)) list.push_back(strategy_of({&def, options}));
  };
  auto const own = strategy_of(spec.recompute.strategy);
  if (!own.has_budget() || !default_options(*own.chosen.def, machine)) list.push_back(own);
  for (auto const& [name, def] : catalog.strategies) {
    auto const defaults = default_options(def, machine);
    if (!defaults) continue;
    add(def, *defaults);
    for (auto const& option : def.options) {
      for (auto const& value : values_to_try(option)) add(def, defaults->with(option.name, value));
    }
  }
  return list;
}

}  // namespace keel
