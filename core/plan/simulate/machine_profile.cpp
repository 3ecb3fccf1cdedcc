#include "plan/simulate/machine_profile.hpp"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>
#include <keel/options.hpp>

#include "base/paths.hpp"
#include "base/suggest.hpp"
#include "base/units.hpp"
#include "spec/yaml.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

// The bounds catch a figure in the wrong unit, such as TFLOP/s or microseconds.
Option figure(std::string name, OptionType type, double min, double max, std::string help) {
  return {std::move(name), type, {}, std::move(help), true, {}, min, max};
}
Option flop_rate(std::string name) {
  return figure(std::move(name), OptionType::number, 1e6, 1e18, "FLOP/s, such as 989e12.");
}
Option byte_rate(std::string name) {
  return figure(std::move(name), OptionType::bytes, 1e5, 1e15, "Bytes a second, such as 450GB.");
}
Option delay(std::string name) {
  return figure(std::move(name), OptionType::number, 0, 0.5, "Seconds, such as 5e-6.");
}
Option amount(std::string name) {
  return figure(std::move(name), OptionType::bytes, 1 << 20, 1e15,
                "A rank's bytes, such as 80GiB.");
}
Option section(std::string name, std::string help) {
  return {.name = std::move(name), .help = std::move(help), .required = true};
}

Options const profile_keys = {
    {.name = "device",
     .type = OptionType::text,
     .help = "The kind of hardware.",
     .required = true,
     .choices = {"cpu", "cuda"}},
    {"measured", OptionType::boolean, false},
    {.name = "threads", .type = OptionType::integer, .fallback = 1, .min = 1, .max = 4096},
    {.name = "architecture",
     .type = OptionType::integer,
     .fallback = Target{}.architecture,
     .help = "The GPU's, as 80 for sm_80.",
     .min = 50,
     .max = 1000},
    amount("memory"),
    amount("host_memory"),
    figure("ranks_per_node", OptionType::integer, 1, 4096, "Those that the node's link joins."),
    delay("launch"),
    section("memory_bandwidth", "Bytes a second, or a map from a kernel's bytes to that."),
    section("rates", "A map from precisions to their `peak` and `products`."),
    section("links", "`node`, `network`, `host` and `disk`, each with `latency` and `bandwidth`."),
};

/// Checks one value as if it stood under `option`'s name in `where`.
double checked(Option const& option, Value const& value, std::string const& where) {
  auto const map =
      Value::map({{option.name, value}}).at(value.key_position(), value.key_position());
  return resolve({option}, map, where)[option.name].number();
}

Curve read_curve(Value const& given, Option (*rate)(std::string), std::string const& where,
                 std::string const& key) {
  if (given.kind() != Value::Kind::map) return {{{1, checked(rate(key), given, where)}}};
  auto const path = where.empty() ? key : where + "." + key;
  Curve curve;
  for (auto const& [text, value] : given.entries()) {
    auto const size = parse_bytes(text).value_or(0);
    if (size < 1) {
      throw InputError(value.key_position(),
                       fmt::format("the keys of {} are sizes such as 1024, not '{}'.", path, text));
    }
    if (!curve.points.emplace(size, checked(rate(text), value, path)).second)
      throw InputError(value.key_position(), fmt::format("{} has the size {} twice.", path, size));
  }
  if (curve.points.empty()) throw InputError(given.position(), path + " needs at least one rate.");
  return curve;
}

Rates read_rates(Value const& given, std::string const& where) {
  auto const keys = resolve({flop_rate("peak"),
                             section("products", "FLOP/s, or a map from a product's side to that."),
                             {"kernels"}},
                            given, where);
  Rates rates{keys["peak"].number(), read_curve(keys["products"], flop_rate, where, "products")};
  for (auto const& [side, rate] : rates.products.points) {
    if (rate <= rates.peak) continue;
    throw InputError(keys["products"].position(),
                     fmt::format("{}.products has {:.3g} FLOP/s, above the peak of {:.3g}.", where,
                                 rate, rates.peak));
  }
  for (auto const& [kernel, speed] : keys["kernels"].entries()) {
    rates.kernels[kernel] = checked(figure(kernel, OptionType::number, 1e-3, 1e3, "A factor."),
                                    speed, where + ".kernels");
  }
  return rates;
}

Link read_link(Value const& links, std::string const& name) {
  auto const keys =
      resolve({delay("latency"), byte_rate("bandwidth")}, links[name], "links." + name);
  return {keys["latency"].number(), keys["bandwidth"].number()};
}

/// A flow map, wrapped to stay readable.
std::string flow_map(std::vector<std::string> const& entries, int indent) {
  constexpr std::size_t width = 72;
  std::string text = "{";
  std::size_t line = 0;
  for (auto const& entry : entries) {
    if (line > 0) text += ",";
    if (line > 0 && line + entry.size() > width) {
      text += "\n" + std::string(indent + 1, ' ');
      line = 0;
    }
    text += (text.size() > 1 ? " " : "") + entry;
    line += entry.size() + 2;
  }
  return text + "}";
}

std::string to_yaml(Curve const& curve, int indent) {
  std::vector<std::string> entries;
  for (auto const& [size, rate] : curve.points)
    entries.push_back(fmt::format("{:.0f}: {:.2e}", size, rate));
  return flow_map(entries, indent);
}

}  // namespace

double Curve::at(double size) const {
  auto const above = points.lower_bound(size);
  if (above == points.begin()) return above->second;
  auto const below = std::prev(above);
  if (above == points.end()) return below->second;
  return std::lerp(below->second, above->second,
                   std::log(size / below->first) / std::log(above->first / below->first));
}

MachineProfile load_machine_profile(std::string const& file_or_name, Position const& named_at) {
  std::map<std::string, fs::path> shipped;
  for (auto const& entry : fs::directory_iterator(configs_dir() / "machines"))
    shipped[entry.path().stem().string()] = entry.path();
  std::error_code error;
  if (fs::exists(file_or_name, error) && !fs::is_directory(file_or_name, error))
    return read_machine_profile(read_yaml(file_or_name), file_or_name);
  auto const found = shipped.find(spelled_as(file_or_name, keys_of(shipped)));
  if (found != shipped.end()) return read_machine_profile(read_yaml(found->second), found->first);
  throw InputError(named_at, fmt::format("'{}' is neither a file nor a shipped profile. Use {}, or "
                                         "measure your own with `keel calibrate -o machine.yaml`.",
                                         file_or_name, listing(keys_of(shipped))));
}

MachineProfile read_machine_profile(Value const& settings, std::string name) {
  auto const keys = resolve(profile_keys, settings, "");
  auto const link = [](char const* key) { return section(key, "Its `latency` and `bandwidth`."); };
  auto const links =
      resolve({link("node"), link("network"), link("host"), link("disk")}, keys["links"], "links");
  MachineProfile machine{
      .name = std::move(name),
      .target = {.kind = keys["device"] == "cuda" ? Target::Kind::cuda : Target::Kind::cpu,
                 .threads = static_cast<int>(keys["threads"].integer()),
                 .architecture = static_cast<int>(keys["architecture"].integer())},
      .measured = keys["measured"].boolean(),
      .memory = keys["memory"].integer(),
      .host_memory = keys["host_memory"].integer(),
      .ranks_per_node = static_cast<int>(keys["ranks_per_node"].integer()),
      .launch = keys["launch"].number(),
      .memory_bandwidth = read_curve(keys["memory_bandwidth"], byte_rate, "", "memory_bandwidth"),
      .node = read_link(links, "node"),
      .network = read_link(links, "network"),
      .host = read_link(links, "host"),
      .disk = read_link(links, "disk")};
  auto const precisions = resolve({{"fp32"}, {"tf32"}, {"bf16"}, {"fp16"}}, keys["rates"], "rates");
  for (auto const& [precision, rates] : precisions.entries()) {
    if (!rates.is_null()) machine.rates[precision] = read_rates(rates, "rates." + precision);
  }
  if (machine.rates.empty())
    throw InputError(keys["rates"].position(), "rates needs at least one precision, such as fp32.");
  return machine;
}

std::string to_yaml(MachineProfile const& machine) {
  auto text = machine.target.kind == Target::Kind::cuda
                  ? fmt::format("device: cuda\narchitecture: {}\n", machine.target.architecture)
                  : "device: cpu\n";
  text += fmt::format(
      "measured: {}\nthreads: {}\nmemory: {}MiB\nhost_memory: {}MiB\n"
      "ranks_per_node: {}\nlaunch: {:.2e}\nmemory_bandwidth: {}\nrates:\n",
      machine.measured, machine.target.threads, machine.memory >> 20, machine.host_memory >> 20,
      machine.ranks_per_node, machine.launch, to_yaml(machine.memory_bandwidth, 2));
  for (auto const& [precision, rates] : machine.rates) {
    std::vector<std::string> kernels;
    for (auto const& [kernel, speed] : rates.kernels)
      kernels.push_back(fmt::format("{}: {:.3g}", kernel, speed));
    text += fmt::format("  {}:\n    peak: {:.2e}\n    products: {}\n    kernels: {}\n", precision,
                        rates.peak, to_yaml(rates.products, 6), flow_map(kernels, 6));
  }
  text += "links:\n";
  for (auto const& [name, link] : {std::pair{"node", machine.node},
                                   {"network", machine.network},
                                   {"host", machine.host},
                                   {"disk", machine.disk}}) {
    text += fmt::format("  {}: {{latency: {:.2e}, bandwidth: {:.2e}}}\n", name, link.latency,
                        link.bandwidth);
  }
  return text;
}

}  // namespace keel
