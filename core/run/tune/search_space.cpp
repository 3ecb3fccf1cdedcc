#include "run/tune/search_space.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <numeric>

#include "base/arithmetic.hpp"

namespace keel {
namespace {

constexpr std::array strategies{"none", "full", "auto"};
constexpr int frugal_strategy = 1;
constexpr int budgeted_strategy = 2;

/// A CPU's device memory is the host's, so offloading there would save nothing.
std::vector<char const*> offloads_on(MachineProfile const& machine) {
  if (machine.target.kind == Target::Kind::cuda) return {"none", "host", "disk"};
  return {"none", "disk"};
}

/// Keys are taken in any letter case.
std::string key_of(std::string const& setting) {
  auto key = setting.substr(0, setting.find('='));
  std::erase(key, ' ');
  for (auto& letter : key)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return key;
}

bool is_within(std::string const& key, std::string const& section) {
  return key == section || key.starts_with(section + ".");
}

int differences(Value const& choice, Value const& other) {
  return static_cast<int>(std::ranges::count_if(
      choice.entries(), [&](auto const& entry) { return entry.second != other[entry.first]; }));
}

bool is_prime(int number) {
  for (int divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return number > 1;
}

/// Whether one axis has handed a prime factor of its degree to another.
bool are_adjacent(std::vector<int> const& a, std::vector<int> const& b) {
  int moved = 1;
  for (std::size_t axis = 0; axis < a.size(); ++axis) moved *= a[axis] / std::gcd(a[axis], b[axis]);
  return is_prime(moved);
}

std::string as_typed(Value const& value) {
  return value.kind() == Value::Kind::text ? value.text() : to_string(value);
}

}  // namespace

SearchSpace::SearchSpace(Spec const& spec, Catalog const& catalog,
                         std::vector<std::string> const& pinned, int ranks,
                         MachineProfile const& machine)
    : spec_(spec), machine_(machine), offloads_(offloads_on(machine)) {
  for (auto const& setting : pinned) pinned_keys_.push_back(key_of(setting));
  for (auto const& [name, layout] : catalog.layouts) {
    auto const& given = spec.resolved["parallel"][name];
    if (layout.choices || !given.is_null()) axes_.push_back({&layout, given});
  }
  list_meshes({}, ranks);
  if (!meshes_.empty()) return;
  throw InputError(
      fmt::format("the degrees that are pinned under `parallel` cannot make {} ranks. "
                  "Change --ranks, or leave more of them to `keel tune`.",
                  ranks));
}

bool SearchSpace::is_pinned(std::string const& key) const {
  return std::ranges::any_of(pinned_keys_,
                             [&](auto const& pinned) { return is_within(key, pinned); });
}

bool SearchSpace::strategy_is_pinned() const {
  return std::ranges::any_of(pinned_keys_, [](auto const& key) {
    return is_within(key, "recompute") && key != "recompute.offload" &&
           key != "recompute.partition";
  });
}

void SearchSpace::list_meshes(std::vector<int> degrees, int ranks_left) {
  if (degrees.size() == axes_.size()) {
    if (ranks_left == 1) meshes_.push_back(std::move(degrees));
    return;
  }
  auto const& [layout, given] = axes_[degrees.size()];
  auto const& degree = given["degree"];
  bool const is_fixed = !layout->choices || is_pinned("parallel." + layout->name + ".degree");
  bool const takes_any = !is_fixed || (layout->takes_leftover_ranks && degree.is_null());
  auto const fixed = degree.is_null() ? 1 : degree.integer();
  degrees.push_back(0);
  for (int next = 1; next <= ranks_left; ++next) {
    if (ranks_left % next != 0 || (!takes_any && next != fixed)) continue;
    degrees.back() = next;
    list_meshes(degrees, ranks_left / next);
  }
}

std::vector<Value> SearchSpace::choices(std::size_t axis, int degree) const {
  auto const& layout = *axes_[axis].layout;
  std::vector<Value> open;
  auto const offered = layout.choices ? layout.choices({degree, machine_.ranks_per_node}) : open;
  for (auto const& choice : offered) {
    auto entries = choice.entries();
    std::erase_if(entries, [&](auto const& entry) {
      return is_pinned("parallel." + layout.name + "." + entry.first);
    });
    auto const rest = Value::map(std::move(entries));
    if (std::ranges::count(open, rest) == 0) open.push_back(rest);
  }
  if (open.empty()) open.push_back(Value::map({}));
  return open;
}

std::vector<std::int64_t> SearchSpace::micro_batches(std::vector<int> const& degrees) const {
  if (is_pinned("train.micro_batch")) return {1};
  std::int64_t readers = 1;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis)
    readers *= axes_[axis].layout->splits_batch ? degrees[axis] : 1;
  auto const share = ceil_div(spec_.train.batch, readers);
  // For each number of micro-batches, doubling, the size that pads the least; and exact divisors.
  std::vector<std::int64_t> sizes{1};
  for (std::int64_t count = 1; count < share; count *= 2) sizes.push_back(ceil_div(share, count));
  for (std::int64_t size = 2; size < share; size *= 2) {
    if (share % size == 0) sizes.push_back(size);
  }
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

Setting SearchSpace::on_mesh(Setting setting, std::vector<int> const& degrees) const {
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    auto const open = choices(axis, degrees[axis]);
    // An axis of one rank had nothing to choose, so it starts from its layout's first choice.
    bool const is_new = setting.degrees[axis] == 1;
    auto const old = setting.options[axis];
    setting.options[axis] = *std::ranges::min_element(
        open, {}, [&](Value const& choice) { return is_new ? 0 : differences(choice, old); });
  }
  auto const sizes = micro_batches(degrees);
  setting.micro_batch = *std::prev(std::ranges::upper_bound(sizes, setting.micro_batch));
  setting.degrees = degrees;
  return setting;
}

std::vector<Setting> SearchSpace::starts() const {
  auto const nearest_mesh = [&](Setting const& wanted) {
    return on_mesh(wanted, *std::ranges::min_element(meshes_, {}, [&](auto const& degrees) {
                     double distance = 0;
                     for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
                       if (axes_[axis].layout->takes_leftover_ranks) continue;
                       distance += std::abs(
                           std::log(static_cast<double>(degrees[axis]) / wanted.degrees[axis]));
                     }
                     return distance;
                   }));
  };
  Setting frugal{std::vector(axes_.size(), 1), std::vector(axes_.size(), Value::map({}))};
  auto given = frugal;
  frugal.strategy = strategy_is_pinned() ? 0 : frugal_strategy;
  given.micro_batch = spec_.train.micro_batch.value_or(spec_.train.batch);
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    auto const& options = axes_[axis].given;
    if (options.is_null()) continue;
    given.degrees[axis] =
        options["degree"].is_null() ? 0 : static_cast<int>(options["degree"].integer());
    given.options[axis] = options;
  }
  return {nearest_mesh(frugal), nearest_mesh(given)};
}

std::vector<Setting> SearchSpace::neighbours(Setting const& setting) const {
  std::vector<Setting> found;
  auto const vary = [&](auto Setting::*field, auto value) {
    if (value != setting.*field) found.emplace_back(setting).*field = value;
  };
  if (!strategy_is_pinned()) vary(&Setting::strategy, setting.strategy == 0 ? frugal_strategy : 0);
  for (auto const& degrees : meshes_) {
    if (are_adjacent(setting.degrees, degrees)) found.push_back(on_mesh(setting, degrees));
  }
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    for (auto const& choice : choices(axis, setting.degrees[axis])) {
      if (differences(choice, setting.options[axis]) == 1)
        found.emplace_back(setting).options[axis] = choice;
    }
  }
  auto const sizes = micro_batches(setting.degrees);
  auto const size = std::ranges::find(sizes, setting.micro_batch);
  if (size + 1 != sizes.end()) vary(&Setting::micro_batch, size[1]);
  if (size != sizes.begin()) vary(&Setting::micro_batch, size[-1]);
  for (auto const& [key, field] : {std::pair{"optimizer.offload", &Setting::state_offload},
                                   {"recompute.offload", &Setting::activation_offload}}) {
    if (is_pinned(key)) continue;
    vary(field, std::max(setting.*field - 1, 0));
    vary(field, std::min<int>(setting.*field + 1, offloads_.size() - 1));
  }
  if (!strategy_is_pinned() && setting.strategy == frugal_strategy)
    vary(&Setting::strategy, budgeted_strategy);
  return found;
}

bool SearchSpace::has_budget(Setting const& setting) const {
  return setting.strategy == budgeted_strategy;
}

std::vector<std::string> SearchSpace::overrides(Setting const& setting, std::int64_t budget) const {
  std::vector<std::string> list;
  auto const set = [&](std::string const& section, Value const& given, std::string const& key,
                       Value const& value) {
    if (given[key] != value && !is_pinned(section + "." + key))
      list.push_back(fmt::format("{}.{}={}", section, key, as_typed(value)));
  };
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    auto const& [layout, given] = axes_[axis];
    if (given.is_null() && setting.degrees[axis] == 1) continue;
    auto const section = "parallel." + layout->name;
    if (!layout->takes_leftover_ranks || !given["degree"].is_null())
      set(section, given, "degree", setting.degrees[axis]);
    for (auto const& [key, value] : setting.options[axis].entries())
      set(section, given, key, value);
  }
  auto const& resolved = spec_.resolved;
  set("train", resolved["train"], "micro_batch", setting.micro_batch);
  if (!strategy_is_pinned()) {
    set("recompute", resolved["recompute"], "name", strategies.at(setting.strategy));
    if (has_budget(setting)) {
      set("recompute", resolved["recompute"], "budget", budget);
      set("recompute", resolved["recompute"], "machine", machine_.name);
    }
  }
  set("recompute", resolved["recompute"], "offload", offloads_.at(setting.activation_offload));
  set("optimizer", resolved["optimizer"], "offload", offloads_.at(setting.state_offload));
  return list;
}

}  // namespace keel
