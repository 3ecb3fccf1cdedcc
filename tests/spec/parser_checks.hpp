#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "spec/json.hpp"
#include "spec/read_spec.hpp"
#include "spec/yaml.hpp"

// What must hold of the spec's parsers for any input at all: they throw an InputError, or give
// something that reads back as itself. The fuzzers and the seeded tests share these.
namespace keel::test {

/// Stand-ins for the plugins, with an option of each kind.
inline Catalog small_catalog() {
  Catalog catalog;
  Option const betas{"betas", OptionType::numbers, Value::list({0.9, 0.999})};
  Option const eps{"eps", OptionType::number, 1e-8};
  catalog.add(OptimizerDef{.name = "sgd"});
  catalog.add(OptimizerDef{.name = "adam", .options = {betas, eps}});
  catalog.add(OptimizerDef{.name = "adamw", .options = {betas, eps}});
  catalog.add(OptimizerDef{.name = "momentum", .options = {{"momentum", OptionType::number, 0.9}}});
  catalog.add(RecomputeDef{.name = "none"});
  catalog.add(RecomputeDef{.name = "full", .options = {{"exempt", OptionType::integers}}});
  catalog.add(RecomputeDef{.name = "refined", .options = {{"keep"}}});
  catalog.add(RecomputeDef{.name = "auto", .options = {{"budget", OptionType::bytes}}});
  catalog.add(LayoutDef{.name = "pipeline", .options = {{"chunks", OptionType::integer, 1}}});
  catalog.add(LayoutDef{.name = "tensor",
                        .options = {{"sequence", OptionType::boolean, false}, {"placements"}},
                        .partitions_by_default = true});
  catalog.add(LayoutDef{.name = "data",
                        .options = {{"zero", OptionType::integer, 0},
                                    {"overlap", OptionType::boolean, true},
                                    {"bucket", OptionType::bytes, "32MiB"}},
                        .takes_leftover_ranks = true});
  catalog.add(TransformDef{.name = "lora",
                           .options = {{"rank", OptionType::integer, 8},
                                       {"alpha", OptionType::number, 16},
                                       {"dropout", OptionType::number, 0.0},
                                       {"targets", OptionType::texts}}});
  catalog.add(
      TransformDef{.name = "quantize",
                   .options = {{.name = "to", .type = OptionType::text, .choices = {"nf4"}}},
                   .takes_plain_value = true});
  return catalog;
}

/// Lines after one of "===" are overrides. Returns whether the spec was accepted.
inline bool check_spec_text(std::string_view text) {
  static auto const catalog = small_catalog();
  std::vector<std::string> overrides;
  if (auto const rule = text.find("\n===\n"); rule != std::string_view::npos) {
    for (char const c : text.substr(rule + 4)) {
      if (c == '\n') {
        overrides.emplace_back();
      } else {
        overrides.back() += c;
      }
    }
    std::erase(overrides, "");
    text = text.substr(0, rule);
  }
  Value resolved;
  try {
    resolved = read_spec(parse_spec(text, "run.yaml", overrides), catalog).resolved;
  } catch (InputError const&) {
    return false;
  }
  if (read_spec({resolved}, catalog).resolved != resolved) {
    throw std::logic_error("a resolved spec does not read back as itself: " + to_string(resolved));
  }
  return true;
}

inline bool check_json_text(std::string_view text) {
  Value value;
  try {
    value = parse_json(text, "a.json");
  } catch (InputError const&) {
    return false;
  }
  if (parse_json(to_string(value), "b.json") != value ||
      parse_json(pretty_json(value), "c.json") != value) {
    throw std::logic_error("JSON does not read back as itself: " + to_string(value));
  }
  return true;
}

}  // namespace keel::test
