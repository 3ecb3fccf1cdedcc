#include <cmath>

#include "spec/sections.hpp"

namespace keel::sections {
namespace {

double steps_or_share(Value const& schedule, char const* key) {
  double const span = maybe_number(schedule[key]).value_or(0);
  if (span < 1 || span == std::floor(span)) return span;
  throw InputError(schedule[key].position(),
                   fmt::format("optimizer.schedule.{} must be a whole number of steps or, below 1, "
                               "a share of them, not {}.",
                               key, span));
}

Value read_schedule(Value const& given, History const& history, Value const& rate,
                    OptimizerSpec& optimizer) {
  // An Experiment chooses the rest of a schedule that has no name. Its keys are those of a decay.
  bool const is_open = given.is_null() || (is_map(given) && given["name"].is_null());
  auto const named = is_open ? Value::map(given.entries())
                                   .with("name", "linear")
                                   .at(given.position(), given.key_position())
                             : given;
  auto const [shape, resolved] = resolve_named(named, history, schedule_keys(), schedule_shapes(),
                                               "schedule", "optimizer.schedule");
  optimizer.schedule = {
      is_open ? ScheduleSpec::Kind::constant : shape.def->kind, steps_or_share(resolved, "warmup"),
      maybe_number(resolved["min_lr"]).value_or(0), steps_or_share(resolved, "decay")};
  if (!rate.is_null() && optimizer.schedule.min_lr > optimizer.lr) {
    throw InputError(
        resolved["min_lr"].position(),
        fmt::format("optimizer.schedule.min_lr is {}, above optimizer.lr, which is {}. Lower it.",
                    optimizer.schedule.min_lr, optimizer.lr));
  }
  if (!is_open) return resolved;
  auto stated = resolved.entries();
  std::erase_if(stated, [&](auto const& entry) { return given[entry.first].is_null(); });
  return Value::map(std::move(stated)).at(given.position(), given.key_position());
}

/// A number, "off" or null.
Value read_clip_norm(Value const& given) {
  if (given.is_null()) return given;
  bool const is_off = given == false ||
                      (given.kind() == Kind::text && spelled_as(given.text(), {"off"}) == "off") ||
                      given == "no";
  if (is_off) return Value("off").at(given.position(), given.key_position());
  auto norm =
      resolve_as({.name = "clip_norm", .type = OptionType::number, .min = 0}, given, "optimizer");
  refuse_zero(norm, "optimizer.clip_norm", " For no clipping, set it to off.");
  return norm;
}

Value read_group(Value const& given, std::string const& where, Catalog const& catalog,
                 GroupSpec& group) {
  auto resolved = resolve(group_keys(), given, where);
  group.match = resolved["match"];
  group.lr_ratio = maybe_number(resolved["lr_ratio"]);
  group.weight_decay = maybe_number(resolved["weight_decay"]);
  group.frozen = if_set(resolved["frozen"], &Value::boolean);
  if (!resolved["color"].is_null()) group.color = resolved["color"].text();
  auto rule = resolved["optimizer"];
  if (rule.is_null()) return resolved;
  if (rule.kind() == Kind::text)
    rule = Value::map({{"name", rule}}).at(rule.position(), rule.key_position());
  auto const [chosen, settings] = resolve_named(
      rule, {}, group_optimizer_keys(), catalog.optimizers, "optimizer", where + ".optimizer");
  group.optimizer = chosen;
  return resolved.with("optimizer", settings);
}

Value read_groups(Value const& given, Catalog const& catalog, std::vector<GroupSpec>& groups) {
  if (!given.is_null() && given.kind() != Kind::list && given.kind() != Kind::map) {
    throw InputError(given.position(),
                     fmt::format("optimizer.groups must be a list such as [{{match: \"embed*\", "
                                 "lr_ratio: 0.1}}], not {}.",
                                 describe(given)));
  }
  auto resolved = items_of(given);
  for (auto& group : resolved) {
    auto const where = fmt::format("optimizer.groups.{}", groups.size());
    group = read_group(group, where, catalog, groups.emplace_back());
  }
  return Value::list(std::move(resolved)).at(given.position(), given.key_position());
}

}  // namespace

Value read_optimizer(Value const& given, History const& history, Catalog const& catalog,
                     OptimizerSpec& optimizer) {
  auto const [rule, resolved] =
      resolve_named(given, history, optimizer_keys(), catalog.optimizers, "optimizer", "optimizer");
  optimizer.rule = rule;
  optimizer.lr = maybe_number(resolved["lr"]).value_or(optimizer.lr);
  optimizer.weight_decay = maybe_number(resolved["weight_decay"]);
  auto const clip_norm = read_clip_norm(resolved["clip_norm"]);
  if (is_number(clip_norm)) optimizer.clip_norm = clip_norm.number();
  optimizer.encodes_state = resolved["state"] == "int8";
  optimizer.offload = space_named(resolved["offload"]);
  optimizer.resident = resolved["resident"].integer();
  auto const schedule = read_schedule(section(resolved, "schedule"),
                                      history_of(history, "schedule"), resolved["lr"], optimizer);
  return resolved.with("clip_norm", clip_norm)
      .with("schedule", schedule)
      .with("groups", read_groups(section(resolved, "groups"), catalog, optimizer.groups));
}

}  // namespace keel::sections
