#include "run/experiment/defaults.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/values.hpp"
#include "graph/queries.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/newest_readable.hpp"
#include "run/experiment/objective_graph.hpp"

namespace keel {
namespace {

constexpr double usual_clip_norm = 1;
/// A decay to 0 would waste the last step, and half of a run of two.
constexpr double last_share_of_rate = 0.1;

struct Recipe {
  double rate = 0;
  char const* decay = "linear";
  double warmup = 0.05;  // a share of the steps
};

Recipe recipe_for(DefaultRates const& rates, ModelSource const& model, Graph const& graph) {
  bool const adapters = has_adapters(graph);
  if (model.folder.empty() && !adapters) return {rates.from_scratch, "cosine"};
  auto const& objective = graph.objective->rate ? *graph.objective : *graph.task;
  if (!objective.rate) return {adapters ? rates.adapters : rates.pretrained};
  return {.rate = objective.rate(rates, adapters), .warmup = objective.warmup};
}

/// Published recipes fall about as the cube root of the size: from 1e-3, this gives 3e-4 for 8B
/// parameters and 1.4e-4 for 70B, where torchtitan ships 3e-4 and 1.5e-4.
double for_size(double rate, std::int64_t parameters) {
  constexpr double largest_at_full_rate = 2e8;
  return rate * std::min(1.0, std::cbrt(largest_at_full_rate / static_cast<double>(parameters)));
}

double to_digits(double number, int digits) {
  return std::strtod(fmt::format("{:.{}g}", number, digits).c_str(), nullptr);
}

/// The stored schedule under a rate that may have changed, and that it then follows down.
Value stored_schedule(Value const& stored, double rate) {
  auto const& schedule = stored["schedule"];
  double const old_rate = stored["lr"].number();
  if (schedule["min_lr"].is_null() || old_rate == rate || old_rate == 0) return schedule;
  return schedule.with("min_lr", to_digits(schedule["min_lr"].number() * rate / old_rate, 6));
}

Value with_setting(Value const& map, std::string_view key, Value const& value) {
  auto const dot = key.find('.');
  std::string const first(key.substr(0, dot));
  auto const parent = map.is_null() ? Value::map({}) : map;
  if (dot == std::string_view::npos)
    return parent.with(first, value.at(map.key_position(), map.key_position()));
  return parent.with(first, with_setting(parent[first], key.substr(dot + 1), value));
}

}  // namespace

Value stored_record(std::filesystem::path const& run_dir, std::string const& name) {
  return from_newest_readable(run_dir, [&](Checkpoint const& checkpoint) {
    return checkpoint.has_file(name) ? checkpoint.record(name) : Value();
  });
}

Defaults setup_defaults(Spec const& spec, Value const& stored, Target::Kind device) {
  Defaults defaults;
  if (spec.resolved["train"]["precision"].is_null()) {
    Value const usual(device == Target::Kind::cuda ? "bf16" : "fp32");
    defaults.push_back(
        {"train.precision", stored.is_null() ? usual : stored["train"]["precision"]});
  }
  auto const& given = spec.resolved["data"];
  auto const& earlier = stored["data"];
  for (std::string const key : {"documents", "join_rows"}) {
    if (given[key].is_null() && !earlier[key].is_null())
      defaults.push_back({"data." + key, earlier[key]});
  }
  // Runs from before there was a cache_limit let documents see each other, unless they said so.
  bool const is_older = !earlier.is_null() && earlier["cache_limit"].is_null();
  if (is_older && given["documents"].is_null() && earlier["documents"].is_null())
    defaults.push_back({"data.documents", false});
  if (is_number(spec.data.valid) && given["holdout"].is_null()) {
    // They also held out the end, and have trained on all the rest.
    Value const usual(is_older && is_number(earlier["valid"]) ? "end" : "sample");
    defaults.push_back({"data.holdout", earlier["holdout"].is_null() ? usual : earlier["holdout"]});
  }
  return defaults;
}

Defaults optimizer_defaults(Spec const& spec, Value const& stored, ModelSource const& model,
                            std::function<Graph const&()> const& graph) {
  auto const& given = spec.resolved["optimizer"];
  auto const& earlier = stored["optimizer"];
  auto const& rates = spec.optimizer.rule.def->default_rates;
  // One optimizer's rate says nothing of another's.
  bool const carries_on = !earlier.is_null() && earlier["name"] == given["name"];
  Defaults defaults;

  double rate = spec.optimizer.lr;
  if (given["lr"].is_null()) {
    rate = carries_on ? earlier["lr"].number()
                      : to_digits(for_size(recipe_for(rates, model, graph()).rate,
                                           parameter_count(without_other_models(graph()))),
                                  2);
    defaults.push_back({"optimizer.lr", rate});
  }
  if (given["clip_norm"].is_null()) {
    auto const& norm = earlier["clip_norm"];
    auto const as_stored = norm.is_null() ? Value("off") : norm;
    defaults.push_back(
        {"optimizer.clip_norm", earlier.is_null() ? Value(usual_clip_norm) : as_stored});
  }
  if (!given["schedule"]["name"].is_null()) return defaults;

  Value schedule;
  if (!earlier.is_null()) {
    schedule = stored_schedule(earlier, rate);
  } else {
    auto const recipe = recipe_for(rates, model, graph());
    schedule = Value::map({{"name", "constant"}, {"warmup", recipe.warmup}});
    if (rates.decay || !given["schedule"]["min_lr"].is_null()) {
      schedule = schedule.with("name", recipe.decay)
                     .with("min_lr", to_digits(rate * last_share_of_rate, 6));
    }
  }
  for (auto const& [key, value] : schedule.entries()) {
    if (given["schedule"][key].is_null()) defaults.push_back({"optimizer.schedule." + key, value});
  }
  return defaults;
}

Value with_defaults(Value settings, Defaults const& defaults) {
  for (auto const& [key, value] : defaults) settings = with_setting(settings, key, value);
  return settings;
}

std::string describe(Defaults const& defaults) {
  std::string line;
  for (auto const& [key, value] : defaults) {
    line += fmt::format("{}{}={}", line.empty() ? "" : " ", key, unquoted_text(value));
  }
  return line;
}

}  // namespace keel
