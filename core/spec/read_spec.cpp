#include "spec/read_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/dtype_named.hpp"
#include "base/number.hpp"
#include "base/resolve.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "spec/keys.hpp"
#include "spec/misplaced.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;
using Kind = Value::Kind;

template <class T>
std::optional<T> if_set(Value const& value, T (Value::*get)() const) {
  return value.is_null() ? std::nullopt : std::optional<T>((value.*get)());
}

std::optional<std::int64_t> maybe_integer(Value const& value) {
  return if_set(value, &Value::integer);
}
std::optional<double> maybe_number(Value const& value) { return if_set(value, &Value::number); }

/// The entry, or a null that stands where its map does, for messages about what is missing.
Value section(Value const& map, std::string_view key) {
  return map[key].is_null() ? Value().at(map.key_position()) : map[key];
}

/// Checks a key that may have one of several types, once its type is known.
Value resolve_as(Option const& option, Value const& value, std::string_view where) {
  return resolve({option}, Value::map({{option.name, value}}), where)[option.name];
}

Value resolve_section(Options const& options, Value const& given, std::string const& where) {
  return resolve(options, given, where, advise_section);
}

void refuse_zero(Value const& value, char const* key, char const* advice) {
  if (value == 0)
    throw InputError(value.position(), fmt::format("{} must be above 0.{}", key, advice));
}

Space space_named(Value const& name) {
  if (name == "none") return Space::device;
  return name == "host" ? Space::host : Space::disk;
}

// Plugins

Value only(Options const& options, Value const& map) {
  auto entries = map.entries();
  std::erase_if(entries, [&](auto const& entry) { return !declares(options, entry.first); });
  return Value::map(std::move(entries)).at(map.position(), map.key_position());
}

template <class Def>
Def const& find_plugin(std::map<std::string, Def> const& defs, Value const& name,
                       char const* kind) {
  auto const found = defs.find(spelled_as(name.text(), keys_of(defs)));
  if (found != defs.end()) return found->second;
  auto advice = did_you_mean(name.text(), keys_of(defs));
  if (advice.empty()) {
    advice = suggest(name.text(), keys_of(defs));
    if (!std::is_same_v<Def, ScheduleShape>)
      advice += " For your own, list its file under `plugins`.";
  }
  throw UnknownKey(name.position(), fmt::format("unknown {} {}.{}", kind, describe(name), advice));
}

/// The names of those that have an option `key`.
template <class Def>
std::vector<std::string> owners_of(std::string const& key, std::map<std::string, Def> const& defs) {
  auto names = keys_of(defs);
  std::erase_if(names, [&](auto const& name) { return !declares(defs.at(name).options, key); });
  return names;
}

/// The same section before each override of a name.
using History = std::vector<Value>;

History history_of(History const& parents, std::string_view key) {
  History sections;
  for (auto const& parent : parents) {
    if (parent.kind() == Kind::map && parent[key].kind() == Kind::map)
      sections.push_back(parent[key]);
  }
  return sections;
}

/// Resolves a section in which `name` picks one of `defs`, whose options stand beside `core`.
template <class Def>
std::pair<Chosen<Def>, Value> resolve_named(Value given, History const& history,
                                            Options const& core,
                                            std::map<std::string, Def> const& defs,
                                            char const* kind, std::string const& where) {
  auto const name_key = Options{core.front()};
  auto const typed =
      resolve(name_key, given.kind() == Kind::map ? only(name_key, given) : given, where)["name"];
  auto const& def = find_plugin(defs, typed, kind);
  auto const name =
      Value(spelled_as(typed.text(), keys_of(defs))).at(typed.position(), typed.key_position());
  auto const known = joined(core, def.options);
  auto entries = given.entries();
  for (auto const& before : history) {
    auto const& old_name = before["name"].is_null() ? core.front().fallback : before["name"];
    auto const old = old_name.kind() == Kind::text
                         ? defs.find(spelled_as(old_name.text(), keys_of(defs)))
                         : defs.end();
    std::erase_if(entries, [&](auto const& entry) {
      bool const given_before = before[entry.first].position().file == entry.second.position().file;
      return given_before && !declares(known, entry.first) &&
             (old == defs.end() || declares(old->second.options, entry.first));
    });
  }
  given = Value::map(std::move(entries)).at(given.position(), given.key_position());
  auto const advise = [&](std::string const& key) {
    auto const owners = owners_of(key, defs);
    if (owners.empty()) return advise_section(key);
    return fmt::format("It is an option of {}, but {}.name is {}.", listing(owners, "and"), where,
                       name.text());
  };
  auto const resolved = resolve(known, given, where, advise).with("name", name);
  return {{&def, only(def.options, resolved)}, resolved};
}

// Each of these fills in its part of a Spec and returns its part of Spec::resolved.

Value read_model(Value const& given, ModelSpec& model) {
  auto resolved = resolve_section(model_keys(), given, "model");
  model = {resolved["from"], resolved["with"], resolved["fresh"], std::nullopt};
  if (model.with.kind() != Kind::map) {
    throw InputError(model.with.position(),
                     fmt::format("model.with must be a map such as {{layers: 8}}, not {}.",
                                 describe(model.with)));
  }
  // No model file has more, and merging them with a folder's takes the square of their number.
  if (constexpr std::size_t most = 4096; model.with.entries().size() > most) {
    throw InputError(
        model.with.key_position(),
        fmt::format("model.with has {} keys; the limit is {}.", model.with.entries().size(), most));
  }
  if (resolved["lora"].is_null()) return resolved;
  auto const lora = resolve(lora_keys(), resolved["lora"], "model.lora");
  refuse_zero(lora["alpha"], "model.lora.alpha", "");
  model.lora = {lora["rank"].integer(), lora["alpha"].number(), lora["targets"],
                lora["dropout"].number()};
  return resolved.with("lora", lora);
}

bool is_map(Value const& value) { return value.kind() == Kind::map; }

Value check_mix(Value const& source, std::string const& key) {
  Value::List parts;
  for (auto part : source.items()) {
    if (!is_map(part)) part = Value::map({{"path", part}}).at(part.position());
    part = resolve(mixed_data_keys(), part, fmt::format("{}.{}", key, parts.size()));
    refuse_zero(part["weight"], "a weight", " To leave a file out, take it off the list.");
    parts.push_back(part);
  }
  return Value::list(std::move(parts)).at(source.position(), source.key_position());
}

Value check_columns(Value const& columns) {
  if (!is_map(columns)) {
    throw InputError(columns.position(),
                     fmt::format("data.columns must be a map such as {{text: sentence}}, not {}.",
                                 describe(columns)));
  }
  // Any input of a model is a field, so only the data can tell whether the keys are right.
  Options fields;
  for (auto const& field : keys_of(columns.entries())) fields.push_back({field, OptionType::text});
  return resolve(fields, columns, "data.columns");
}

Value check_source(Value const& source, std::string const& key) {
  auto const is_text = [](Value const& value) { return value.kind() == Kind::text; };
  if (is_text(source)) return source;
  if (source.kind() == Kind::list && !source.items().empty() &&
      std::all_of(source.items().begin(), source.items().end(), is_text)) {
    return source;
  }
  if (source.kind() == Kind::list &&
      std::any_of(source.items().begin(), source.items().end(), is_map)) {
    return check_mix(source, key);
  }
  if (source.kind() != Kind::map || source.entries().empty()) {
    throw InputError(source.position(),
                     fmt::format("{} must be {}a path, a list of paths, {{INPUT: file.npy, ...}} "
                                 "or {{random: EXAMPLES}}, not {}.",
                                 key, key == "data.valid" ? "a fraction between 0 and 1, " : "",
                                 describe(source)));
  }
  if (!source["random"].is_null()) return resolve(random_data_keys(), source, key);
  for (auto const& [input, file] : source.entries()) {
    if (is_text(file)) continue;
    throw InputError(file.position(), fmt::format("{}.{} must be a path, not {}.{}", key, input,
                                                  describe(file), did_you_mean(input, {"random"})));
  }
  return source;
}

fs::path default_cache() {
  auto const* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return fs::path(cache) / "keel";
  auto const* home = std::getenv("HOME");
  return fs::current_path() / (home != nullptr ? home : "") / ".cache" / "keel";
}

Value with_default(Value const& map, std::string const& key, fs::path const& fallback) {
  return map[key].is_null() ? map.with(key, Value(fallback.string()).at(map.key_position())) : map;
}

Value read_data(Value const& given, DataSpec& data) {
  auto resolved =
      with_default(resolve_section(data_keys(), given, "data"), "cache", default_cache());
  resolved = resolved.with("train", check_source(resolved["train"], "data.train"));
  auto const valid = resolved["valid"];
  bool const is_fraction = valid.kind() == Kind::number && valid.number() > 0 && valid.number() < 1;
  if (!valid.is_null() && !is_fraction)
    resolved = resolved.with("valid", check_source(valid, "data.valid"));
  if (!resolved["columns"].is_null())
    resolved = resolved.with("columns", check_columns(resolved["columns"]));
  data = {resolved["train"],
          resolved["valid"],
          resolved["tokenizer"],
          resolved["chat_format"],
          maybe_integer(resolved["seq_len"]),
          resolved["shuffle"].boolean(),
          resolved["cache"].text(),
          resolved["columns"],
          resolved["date"],
          resolved["pack"] != Value(false)};
  return resolved;
}

Value read_train(Value const& given, TrainSpec& train) {
  auto resolved = resolve_section(train_keys(), given, "train");
  train.steps = maybe_integer(resolved["steps"]);
  train.epochs = maybe_number(resolved["epochs"]);
  if (train.steps && train.epochs) {
    throw InputError(resolved["epochs"].key_position(),
                     "train.steps and train.epochs are both set. Remove one, or unset it as in "
                     "train.steps=null.");
  }
  if (!train.steps && !train.epochs)
    throw InputError(given.key_position(), "train.steps or train.epochs is required.");
  refuse_zero(resolved["epochs"], "train.epochs", "");
  train.batch = resolved["batch"].integer();
  train.micro_batch = maybe_integer(resolved["micro_batch"]);
  train.precision = dtype_named(resolved["precision"].text());
  train.tf32 = resolved["tf32"].boolean();
  train.fast_attention = resolved["attention"].text() == "fast";
  train.seed = static_cast<std::uint64_t>(resolved["seed"].integer());
  train.stop_at = maybe_integer(resolved["stop_at"]);
  train.time_limit = maybe_number(resolved["time_limit"]);
  train.watchdog = resolved["watchdog"].number();
  return resolved;
}

double steps_or_share(Value const& schedule, char const* key) {
  double const span = maybe_number(schedule[key]).value_or(0);
  if (span < 1 || span == std::floor(span)) return span;
  throw InputError(schedule[key].position(),
                   fmt::format("optimizer.schedule.{} must be a whole number of steps or, below 1, "
                               "a share of them, not {}.",
                               key, span));
}

Value read_schedule(Value const& given, History const& history, OptimizerSpec& optimizer) {
  auto const [shape, resolved] = resolve_named(given, history, schedule_keys(), schedule_shapes(),
                                               "schedule", "optimizer.schedule");
  optimizer.schedule = {shape.def->kind, steps_or_share(resolved, "warmup"),
                        maybe_number(resolved["min_lr"]).value_or(0),
                        steps_or_share(resolved, "decay")};
  if (optimizer.schedule.min_lr > optimizer.lr) {
    throw InputError(
        resolved["min_lr"].position(),
        fmt::format("optimizer.schedule.min_lr is {}, above optimizer.lr, which is {}. Lower it.",
                    optimizer.schedule.min_lr, optimizer.lr));
  }
  return resolved;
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

Value read_optimizer(Value const& given, History const& history, Catalog const& catalog,
                     OptimizerSpec& optimizer) {
  auto const [rule, resolved] =
      resolve_named(given, history, optimizer_keys(), catalog.optimizers, "optimizer", "optimizer");
  optimizer.rule = rule;
  optimizer.lr = resolved["lr"].number();
  optimizer.weight_decay = maybe_number(resolved["weight_decay"]);
  refuse_zero(resolved["clip_norm"], "optimizer.clip_norm", " For no clipping, set it to null.");
  optimizer.clip_norm = maybe_number(resolved["clip_norm"]);
  optimizer.offload = space_named(resolved["offload"]);
  optimizer.resident = resolved["resident"].integer();
  auto const schedule =
      read_schedule(section(resolved, "schedule"), history_of(history, "schedule"), optimizer);
  return resolved.with("schedule", schedule)
      .with("groups", read_groups(section(resolved, "groups"), catalog, optimizer.groups));
}

Value read_parallel(Value const& given, Catalog const& catalog,
                    std::vector<Chosen<LayoutDef>>& axes) {
  if (!given.is_null() && given.kind() != Kind::map) {
    throw InputError(
        given.position(),
        fmt::format("parallel must be a map such as {{tensor: {{degree: 2}}}}, not {}.",
                    describe(given)));
  }
  auto axes_given = Value::map({}).at(given.position(), given.key_position());
  for (auto const& [typed, options] : given.entries()) {
    auto const name = spelled_as(typed, keys_of(catalog.layouts));
    if (has_key(axes_given, name)) {
      throw InputError(options.key_position(),
                       fmt::format("parallel has the axis {} twice. Keep one spelling.", name));
    }
    axes_given = axes_given.with(name, options);
  }
  auto all = axes_given;
  for (auto const& [name, def] : catalog.layouts) {
    if (def.takes_leftover_ranks) all = all.with(name, section(axes_given, name));
  }
  Value::Map resolved;
  for (auto const& [name, options] : all.entries()) {
    if (auto const owners = owners_of(name, catalog.layouts);
        !owners.empty() && !catalog.layouts.contains(name)) {
      throw UnknownKey(options.key_position(),
                       fmt::format("unknown key '{0}' in parallel. Did you mean parallel.{1}.{0}?",
                                   name, owners.front()));
    }
    auto const& def =
        find_plugin(catalog.layouts, Value(name).at(options.key_position()), "layout");
    if (options.is_null() && !def.takes_leftover_ranks) continue;
    axes.push_back(
        {&def, resolve(joined(layout_keys(def), def.options), options, "parallel." + name)});
    resolved.emplace_back(name, axes.back().options);
  }
  return Value::map(std::move(resolved)).at(given.position(), given.key_position());
}

std::string default_partition_axis(Catalog const& catalog) {
  for (auto const& [name, def] : catalog.layouts) {
    if (def.partitions_by_default) return name;
  }
  return "";
}

std::string partition_axis(Value partition, Value const& parallel, Catalog const& catalog) {
  auto const names_axis = partition.kind() == Kind::text && partition != "yes" &&
                          partition != "no" && partition != "on" && partition != "off";
  if (!names_axis)
    partition = resolve_as({"partition", OptionType::boolean}, partition, "recompute");
  if (partition == false) return "";
  std::string axis = names_axis ? spelled_as(partition.text(), keys_of(parallel.entries()))
                                : default_partition_axis(catalog);
  if (!parallel[axis].is_null()) return axis;
  throw InputError(partition.position(),
                   fmt::format("recompute.partition splits over the mesh axis {}, but `parallel` "
                               "has only {}. Add that axis, or set partition to false.",
                               describe(axis), listing(keys_of(parallel.entries()), "and")));
}

Value read_recompute(Value const& given, History const& history, Value const& parallel,
                     Catalog const& catalog, RecomputeSpec& recompute) {
  auto const [strategy, resolved] = resolve_named(
      given, history, recompute_keys(), catalog.strategies, "recompute strategy", "recompute");
  recompute = {strategy, space_named(resolved["offload"]),
               partition_axis(resolved["partition"], parallel, catalog)};
  return resolved;
}

Value read_output(Value const& given, std::string const& name, OutputSpec& output) {
  auto resolved = with_default(resolve_section(output_keys(), given, "output"), "dir",
                               fs::current_path() / "runs" / name);
  output.dir = resolved["dir"].text();
  resolved = with_default(resolved, "scratch", output.dir / "scratch");
  output.scratch = resolved["scratch"].text();
  auto const& every = resolved["checkpoint_every"];
  Option option{"checkpoint_every", OptionType::duration};
  if (every.kind() == Kind::text && parse_number(every.text()).is_null()) {
    output.checkpoint_seconds = resolve_as(option, every, "output").number();
  } else {
    option.type = OptionType::integer;
    option.min = 1;
    output.checkpoint_steps = maybe_integer(resolve_as(option, every, "output"));
  }
  output.keep_checkpoints = resolved["keep_checkpoints"].integer();
  if (!resolved["keep_best"].is_null()) output.keep_best = resolved["keep_best"].text();
  output.background_save = resolved["background_save"].boolean();
  output.eval_every = maybe_integer(resolved["eval_every"]);
  output.eval_batches = maybe_integer(resolved["eval_batches"]);
  return resolved;
}

void check_spelling(Value const& settings, SpecDocument const& document, Catalog const& catalog) {
  try {
    read_spec({settings, document.earlier}, catalog);
  } catch (UnknownKey const&) {
    throw;
  } catch (InputError const&) {
    // The section was made for this check alone, and may well lack a key that it requires.
  }
}

}  // namespace

std::vector<fs::path> plugin_files(SpecDocument const& document) {
  auto const plugins = resolve_section(spec_keys(), document.settings, "")["plugins"];
  std::vector<fs::path> files;
  if (plugins.is_null()) return files;
  for (auto const& file : plugins.items()) files.emplace_back(file.text());
  return files;
}

Spec read_spec(SpecDocument const& document, Catalog const& catalog) {
  auto const given = resolve_section(spec_keys(), document.settings, "");
  Spec spec;
  spec.resolved = given;
  auto const store = [&](char const* key, Value const& value) {
    spec.resolved = spec.resolved.with(key, value);
  };
  store("model", read_model(section(given, "model"), spec.model));
  store("data", read_data(section(given, "data"), spec.data));
  store("train", read_train(section(given, "train"), spec.train));
  store("optimizer",
        read_optimizer(section(given, "optimizer"), history_of(document.earlier, "optimizer"),
                       catalog, spec.optimizer));
  store("parallel", read_parallel(section(given, "parallel"), catalog, spec.parallel));
  store("recompute",
        read_recompute(section(given, "recompute"), history_of(document.earlier, "recompute"),
                       spec.resolved["parallel"], catalog, spec.recompute));
  store("output", read_output(section(given, "output"), document.name, spec.output));
  for (auto const& settings : document.unsettings) check_spelling(settings, document, catalog);
  return spec;
}

}  // namespace keel
