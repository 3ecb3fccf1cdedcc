#include <fmt/core.h>

#include <type_traits>

#include "base/suggest.hpp"
#include "base/units.hpp"
#include "base/values.hpp"
#include "command.hpp"
#include "run/plugins/plugin_loader.hpp"

namespace keel {
namespace {

std::string type_of(Option const& option) {
  if (!option.choices.empty()) return listing(option.choices);
  switch (option.type) {
    case OptionType::boolean: return "true or false";
    case OptionType::integer: return "whole number";
    case OptionType::number: return "number";
    case OptionType::text: return "text";
    case OptionType::bytes: return "size";
    case OptionType::duration: return "time";
    case OptionType::integers: return "whole numbers";
    case OptionType::numbers: return "numbers";
    case OptionType::texts: return "texts";
    case OptionType::any: break;
  }
  return "";
}

std::string default_of(Option const& option) {
  auto const& value = option.fallback;
  if (option.type == OptionType::bytes && value.kind() == Value::Kind::integer) {
    if (auto size = format_bytes(value.integer()); parse_bytes(size) == value.integer())
      return size;
  }
  return unquoted_text(value);
}

/// "(number, 0 to 1, default 0.9)".
std::string facts_of(Option const& option) {
  std::string facts = type_of(option);
  auto const add = [&](std::string const& fact) { facts += (facts.empty() ? "" : ", ") + fact; };
  if (option.min && option.max) add(fmt::format("{} to {}", *option.min, *option.max));
  if (option.min && !option.max) add(fmt::format("at least {}", *option.min));
  if (option.max && !option.min) add(fmt::format("at most {}", *option.max));
  if (option.required) add("required");
  if (!option.fallback.is_null()) add("default " + default_of(option));
  return facts.empty() ? "" : " (" + facts + ")";
}

/// Those of `defs` that `except` lacks.
template <class Def>
void print_kind(char const* title, std::map<std::string, Def> const& defs,
                std::map<std::string, Def> const& except) {
  std::string text;
  for (auto const& [name, def] : defs) {
    bool const internal = std::is_same_v<Def, OpDef> && def.summary.empty();
    if (internal || except.contains(name)) continue;
    text += fmt::format("  {:<18}  {}\n", name, def.summary);
    for (auto const& option : def.options) {
      text += fmt::format("      {}{}{}{}\n", option.name, facts_of(option),
                          option.help.empty() ? "" : ": ", option.help);
    }
  }
  if (!text.empty()) fmt::print("{}\n{}\n", title, text);
}

void print_catalog(Catalog const& catalog, Catalog const& except) {
  print_kind("Objectives, for objective.name", catalog.objectives, except.objectives);
  print_kind("Rewards, for the items of objective.rewards", catalog.rewards, except.rewards);
  print_kind("Transforms, as keys of model", catalog.transforms, except.transforms);
  print_kind("Optimizers, for optimizer.name", catalog.optimizers, except.optimizers);
  print_kind("Recompute strategies, for recompute.name", catalog.strategies, except.strategies);
  print_kind("Layouts, as keys of parallel, each with a degree", catalog.layouts, except.layouts);
  print_kind("Ops, for model files", catalog.ops, except.ops);
}

class Plugins : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"FILE.so", &files_, "Further plugins, whose additions are listed last"}};
  }

  int run() override {
    auto const all = load_catalog(files_);
    auto const usual = load_catalog();
    print_catalog(usual, {});
    if (files_.empty()) return 0;
    fmt::print("Added by {}:\n\n", listing(files_, "and"));
    print_catalog(all, usual);
    return 0;
  }

 private:
  std::vector<std::string> files_;
};

Registration<Plugins> const plugins_command{"plugins",
                                            "List the plugins and ops, with their options"};

}  // namespace
}  // namespace keel
