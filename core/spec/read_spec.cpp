#include "spec/read_spec.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/dtype_named.hpp"
#include "base/number.hpp"
#include "spec/sections.hpp"

namespace keel {
namespace sections {
namespace {

// Each of these fills in its part of a Spec and returns its part of Spec::resolved.

Value read_model(Value const& given, Catalog const& catalog, ModelSpec& model) {
  Options keys = model_keys();
  for (auto const& entry : catalog.transforms) keys.push_back(transform_key(entry.second));
  auto resolved = resolve_section(keys, given, "model");
  model = {resolved["from"], resolved["with"], resolved["fresh"]};
  model.base = resolved["base"];
  require_map(model.with, "model.with", "{layers: 8}");
  // No model file has more, and merging them with a folder's takes the square of their number.
  if (constexpr std::size_t most = 4096; model.with.entries().size() > most) {
    throw InputError(
        model.with.key_position(),
        fmt::format("model.with has {} keys; the limit is {}.", model.with.entries().size(), most));
  }
  for (auto const& [name, def] : catalog.transforms) {
    if (resolved[name].is_null()) continue;
    auto options = resolve_transform(def, resolved[name]);
    resolved = resolved.with(name, options);
    for (auto const& option : def.takes_plain_value ? Options() : def.options) {
      bool const is_off = option.fallback == false || option.fallback == 0;
      if (is_off && options[option.name] == option.fallback)
        options = without(options, {option.name});
    }
    model.transforms = model.transforms.with(name, options);
  }
  return resolved;
}

Value read_objective(Value given, History const& history, Catalog const& catalog,
                     Chosen<ObjectiveDef>& objective) {
  if (given.kind() == Kind::text)
    given = Value::map({{"name", given}}).at(given.position(), given.key_position());
  auto [chosen, resolved] =
      resolve_named(given, history, objective_keys(), catalog.objectives, "objective", "objective");
  for (auto const& key : chosen.def->models) {
    if (!resolved[key].is_null()) resolved = resolved.with(key, located_model(resolved[key]));
  }
  if (auto const& key = chosen.def->rewards; !resolved[key].is_null())
    resolved = resolved.with(key, read_rewards(resolved[key], "objective." + key, catalog));
  objective = {chosen.def, only(chosen.def->options, resolved)};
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
  if (!resolved["precision"].is_null()) train.precision = dtype_named(resolved["precision"].text());
  train.tf32 = resolved["tf32"].boolean();
  train.fast_attention = resolved["attention"].text() == "fast";
  train.seed = static_cast<std::uint64_t>(resolved["seed"].integer());
  train.stop_at = maybe_integer(resolved["stop_at"]);
  train.time_limit = maybe_number(resolved["time_limit"]);
  train.watchdog = resolved["watchdog"].number();
  return resolved;
}

/// Smaller leaves would spend too much on reading weights and adding gradients. Their number is a
/// power of two, which the usual numbers of ranks share evenly.
std::int64_t usual_leaf(std::int64_t batch, std::int64_t seq_len) {
  constexpr std::int64_t least_tokens = 1024;
  if (seq_len >= least_tokens) return 1;
  auto const most = std::max<std::uint64_t>(batch * seq_len / least_tokens, 1);
  return ceil_div(batch, static_cast<std::int64_t>(std::bit_floor(most)));
}

void read_same_bits(Value const& resolved, Spec& spec) {
  auto& train = spec.train;
  train.same_bits = resolved["same_bits"].boolean();
  if (!train.same_bits && !resolved["leaf"].is_null()) {
    throw InputError(resolved["leaf"].key_position(),
                     "train.leaf has an effect only under train.same_bits: true. Set that, or "
                     "remove this key; train.micro_batch is its like.");
  }
  if (!train.same_bits) return;
  if (train.fast_attention) {
    throw InputError(resolved["attention"].position(),
                     "train.same_bits cannot hold under train.attention: fast, whose bits do not "
                     "repeat. Remove one of the two.");
  }
  train.leaf = maybe_integer(resolved["leaf"])
                   .value_or(usual_leaf(train.batch, spec.data.seq_len.value_or(1)));
  spec.data.pack = true;
}

Value read_parallel(Value const& given, Catalog const& catalog,
                    std::vector<Chosen<LayoutDef>>& axes) {
  require_map(given, "parallel", "{tensor: {degree: 2}}");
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

double share_of_time(Value const& percentage) {
  auto const& text = percentage.text();
  auto const number = parse_number(text.substr(0, text.find_last_not_of("% ") + 1));
  if (is_number(number) && number.number() > 0 && number.number() < 100)
    return number.number() / 100;
  throw InputError(
      percentage.position(),
      fmt::format(
          "as a share of the time, output.checkpoint_every must lie between 0% and 100%, not {}.",
          describe(percentage)));
}

Value read_output(Value const& given, std::string const& name, OutputSpec& output) {
  auto resolved = with_default(resolve_section(output_keys(), given, "output"), "dir",
                               std::filesystem::current_path() / "runs" / name);
  output.dir = resolved["dir"].text();
  resolved = with_default(resolved, "scratch", output.dir / "scratch");
  output.scratch = resolved["scratch"].text();
  auto const& every = resolved["checkpoint_every"];
  Option option{"checkpoint_every", OptionType::duration};
  if (every.kind() == Kind::text && every.text().ends_with('%')) {
    output.checkpoint_share = share_of_time(every);
  } else if (every.kind() == Kind::text && parse_number(every.text()).is_null()) {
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
}  // namespace sections

std::vector<std::filesystem::path> plugin_files(SpecDocument const& document) {
  auto const plugins = sections::resolve_section(spec_keys(), document.settings, "")["plugins"];
  std::vector<std::filesystem::path> files;
  for (auto const& file : items_of(plugins)) files.emplace_back(file.text());
  return files;
}

Spec read_spec(SpecDocument const& document, Catalog const& catalog) {
  using namespace sections;
  auto const given = resolve_section(spec_keys(), document.settings, "");
  Spec spec;
  spec.resolved = given;
  auto const store = [&](char const* key, Value const& value) {
    spec.resolved = spec.resolved.with(key, value);
  };
  store("model", read_model(section(given, "model"), catalog, spec.model));
  store("data", read_data(section(given, "data"), spec.data));
  if (!given["objective"].is_null())
    store("objective", read_objective(given["objective"], history_of(document.earlier, "objective"),
                                      catalog, spec.objective));
  store("train", read_train(section(given, "train"), spec.train));
  read_same_bits(spec.resolved["train"], spec);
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
