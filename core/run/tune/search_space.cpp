#include "run/tune/search_space.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "base/arithmetic.hpp"
#include "base/values.hpp"
#include "spec/yaml.hpp"

namespace keel {
namespace {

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

/// A text needs its quotes unless YAML reads it back as itself.
std::string as_typed(Value const& value) {
  if (value.kind() != Value::Kind::text) return to_string(value);
  auto const& text = value.text();
  auto const is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '/';
  };
  bool const is_safe = std::ranges::all_of(text, is_plain) && parse_yaml(text, "") == value;
  return is_safe ? text : to_string(value);
}

char const* offload_name(Space space) {
  if (space == Space::device) return "none";
  return space == Space::host ? "host" : "disk";
}

}  // namespace

SearchSpace::SearchSpace(Spec const& spec, Catalog const& catalog,
                         std::vector<std::string> const& pinned, int ranks,
                         MachineProfile const& machine)
    : spec_(spec), ranks_(ranks), machine_(machine) {
  for (auto const& setting : pinned) pinned_keys_.push_back(key_of(setting));
  strategies_ = strategy_is_pinned() ? std::vector{strategy_of(spec.recompute.strategy)}
                                     : strategies_to_try(spec, catalog, machine.name);
  for (auto const& [name, layout] : catalog.layouts) {
    auto const& given = spec.resolved["parallel"][name];
    if (!layout.choices && given.is_null()) continue;
    auto& axis = axes_.emplace_back(Axis{&layout, given});
    for (int degree = 1; degree <= ranks; ++degree) {
      if (ranks % degree == 0) list_offers(axis, degree);
    }
  }
  std::vector<int> offers;
  list_layouts(offers, ranks);
  if (layouts_.empty()) {
    throw InputError(
        fmt::format("the degrees that are pinned under `parallel` cannot make {} ranks. "
                    "Change --ranks, or leave more of them to `keel tune`.",
                    ranks));
  }
  std::ranges::stable_sort(layouts_, {}, [&](std::vector<int> const& layout) {
    std::vector<int> degrees{1};
    for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
      auto const& def = *axes_[axis].layout;
      degrees.push_back(axes_[axis].offers[layout[axis]].degree);
      if (!def.takes_leftover_ranks && !def.fills_a_pipeline) degrees[0] *= degrees.back();
    }
    return degrees;
  });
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

bool SearchSpace::micro_batch_is_pinned() const {
  return is_pinned("train.micro_batch") && spec_.train.micro_batch;
}

void SearchSpace::list_offers(Axis& axis, int degree) const {
  auto const& layout = *axis.layout;
  auto const section = "parallel." + layout.name;
  auto const& given_degree = axis.given["degree"];
  bool const is_fixed = !layout.choices || is_pinned(section + ".degree");
  bool const takes_any = !is_fixed || (layout.takes_leftover_ranks && given_degree.is_null());
  if (!takes_any && degree != (given_degree.is_null() ? 1 : given_degree.integer())) return;

  std::vector<Value> choices;
  if (layout.choices) choices = layout.choices({degree, machine_.ranks_per_node});
  if (choices.empty()) choices.push_back(Value::map({}));
  for (auto const& choice : choices) {
    auto entries = choice.entries();
    std::erase_if(entries,
                  [&](auto const& entry) { return is_pinned(section + "." + entry.first); });
    auto options = without(axis.given.is_null() ? Value::map({}) : axis.given, {"degree"});
    for (auto const& [key, value] : entries) options = options.with(key, value);
    options = resolve(layout.options, options, section).with("degree", degree);
    if (std::ranges::count(axis.offers, options, &Offer::options) == 0)
      axis.offers.push_back({degree, Value::map(std::move(entries)), std::move(options)});
  }
}

void SearchSpace::list_layouts(std::vector<int>& offers, int ranks_left) {
  if (offers.size() == axes_.size()) {
    if (ranks_left == 1) layouts_.push_back(offers);
    return;
  }
  auto const& open = axes_[offers.size()].offers;
  for (int index = 0; index < std::ssize(open); ++index) {
    if (ranks_left % open[index].degree != 0) continue;
    offers.push_back(index);
    list_layouts(offers, ranks_left / open[index].degree);
    offers.pop_back();
  }
}

SearchSpace::Offer const& SearchSpace::offer(int layout, std::size_t axis) const {
  return axes_[axis].offers[layouts_[layout][axis]];
}

Mesh SearchSpace::mesh(int layout) const {
  std::vector<Chosen<LayoutDef>> chosen;
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (!axes_[axis].given.is_null() || offer(layout, axis).degree > 1)
      chosen.push_back({axes_[axis].layout, offer(layout, axis).options});
  }
  return make_mesh(chosen, ranks_);
}

bool SearchSpace::have_same_degrees(int layout, int other) const {
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    if (offer(layout, axis).degree != offer(other, axis).degree) return false;
  }
  return true;
}

std::vector<std::int64_t> SearchSpace::micro_batches(Mesh const& mesh) const {
  std::int64_t readers = 1;
  for (auto const& axis : mesh.axes) readers *= axis.layout->splits_batch ? axis.degree : 1;
  if (spec_.train.same_bits) {
    auto const splits_examples = [](MeshAxis const& axis) {
      return axis.degree > 1 && !axis.layout->splits_batch && !axis.layout->fills_a_pipeline;
    };
    if (std::ranges::any_of(mesh.axes, splits_examples)) return {};
    return {make_batching(mesh, spec_.train).per_rank};
  }
  auto const share = ceil_div(spec_.train.batch, readers);
  if (micro_batch_is_pinned()) return {std::min(share, spec_.train.micro_batch.value_or(share))};
  // For each number of micro-batches, doubling, the size that pads the least; and exact divisors.
  std::set<std::int64_t> sizes{1};
  for (std::int64_t count = 1; count < share; count *= 2) sizes.insert(ceil_div(share, count));
  for (std::int64_t size = 2; size * size <= share; ++size) {
    if (share % size == 0) sizes.insert({size, share / size});
  }
  return {sizes.begin(), sizes.end()};
}

std::vector<Space> SearchSpace::spaces(std::string const& key, Space given) const {
  if (is_pinned(key)) return {given};
  // A CPU's device memory is the host's, so offloading there would save nothing.
  if (machine_.target.kind != Target::Kind::cuda) return {Space::device, Space::disk};
  return {Space::device, Space::host, Space::disk};
}

std::vector<Space> SearchSpace::activation_spaces() const {
  return spaces("recompute.offload", spec_.recompute.offload);
}

std::vector<Space> SearchSpace::state_spaces() const {
  return spaces("optimizer.offload", spec_.optimizer.offload);
}

double SearchSpace::distance(Setting const& a, Setting const& b) const {
  double sum = a.micro_batch == b.micro_batch ? 0 : 1;
  for (bool const is_same : {a.strategy == b.strategy, a.activation_space == b.activation_space,
                             a.state_space == b.state_space}) {
    sum += is_same ? 0 : 0.5;
  }
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    auto const& one = offer(a.layout, axis);
    auto const& other = offer(b.layout, axis);
    if (&one == &other) continue;
    sum += one.degree == other.degree ? 0 : 0.75;
    for (auto const& [key, value] : one.choice.entries())
      sum += value == other.choice[key] ? 0 : 0.75;
  }
  return sum;
}

void SearchSpace::add_strategy(std::vector<std::string>& list, Strategy const& strategy,
                               std::int64_t budget) const {
  auto const& def = *strategy.chosen.def;
  auto const& given = spec_.resolved["recompute"];
  bool const is_given = &def == spec_.recompute.strategy.def;
  if (!is_given) list.push_back("recompute.name=" + as_typed(def.name));
  for (auto const& option : def.options) {
    auto const& key = option.name;
    auto const value = key == strategy.budget_key ? Value(budget) : strategy.chosen.options[key];
    // An option of the spec's strategy would carry over to another that has the same.
    bool const is_default = given[key].is_null() && value == option.fallback;
    if (is_given ? value != given[key] : !is_default)
      list.push_back(fmt::format("recompute.{}={}", key, as_typed(value)));
  }
}

std::vector<std::string> SearchSpace::overrides(Setting const& setting, std::int64_t budget) const {
  std::vector<std::string> list;
  auto const set = [&](std::string const& section, Value const& given, std::string const& key,
                       Value const& value) {
    if (given[key] != value && !is_pinned(section + "." + key))
      list.push_back(fmt::format("{}.{}={}", section, key, as_typed(value)));
  };
  for (std::size_t axis = 0; axis < axes_.size(); ++axis) {
    auto const& given = axes_[axis].given;
    auto const& [degree, choice, options] = offer(setting.layout, axis);
    if (given.is_null() && degree == 1) continue;
    auto const section = "parallel." + axes_[axis].layout->name;
    if (!axes_[axis].layout->takes_leftover_ranks || !given["degree"].is_null())
      set(section, given, "degree", degree);
    for (auto const& [key, value] : choice.entries()) set(section, given, key, value);
  }
  // Without it, the run would choose its own.
  if (!micro_batch_is_pinned())
    list.push_back(fmt::format("train.micro_batch={}", setting.micro_batch));
  if (!strategy_is_pinned()) add_strategy(list, strategies_[setting.strategy], budget);
  set("recompute", spec_.resolved["recompute"], "offload", offload_name(setting.activation_space));
  set("optimizer", spec_.resolved["optimizer"], "offload", offload_name(setting.state_space));
  return list;
}

}  // namespace keel
