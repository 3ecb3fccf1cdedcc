#include "spec/read_spec.hpp"
#include "spec/sections.hpp"

namespace keel::sections {
namespace {

/// YAML reads some words of a command as other things than text.
Value command_word(Value const& word) {
  bool const is_plain = word.kind() == Kind::integer || word.kind() == Kind::boolean;
  return is_plain ? Value(to_string(word)).at(word.position()) : word;
}

Value read_reward_command(Value const& given, std::string const& where) {
  auto const& command = given["command"];
  auto words = items_of(command);
  bool const is_a_line =
      command.kind() == Kind::text && command.text().find(' ') != std::string::npos;
  if (words.empty() || is_a_line) {
    throw InputError(command.position(),
                     fmt::format("{}.command is started with no shell. Write it as a list of a "
                                 "program and its arguments, as in [python3, score.py].",
                                 where));
  }
  std::ranges::transform(words, words.begin(), command_word);
  auto const resolved =
      resolve(reward_command_keys(),
              given.with("command", Value::list(words).at(command.position())), where);
  refuse_zero(resolved["timeout"], "a command's timeout", "");
  auto const dir = resolved["dir"].is_null() ? Value(".").at(command.position()) : resolved["dir"];
  return resolved.with("dir", located_path(dir));
}

Value read_reward(Value given, std::string const& where, Catalog const& catalog) {
  if (given.kind() == Kind::text) given = Value::map({{"name", given}}).at(given.position());
  if (!is_map(given) || given["name"].is_null() == given["command"].is_null()) {
    throw InputError(given.position(),
                     fmt::format("{} has to be either {{name: PLUGIN}} or {{command: [PROGRAM, "
                                 "ARGUMENT...]}}. The plugins are {}.",
                                 where, listing(keys_of(catalog.rewards), "and")));
  }
  if (given["name"].is_null()) return read_reward_command(given, where);
  auto const [chosen, resolved] =
      resolve_named(given, {}, reward_keys(), catalog.rewards, "reward", where);
  if (chosen.def->check_options) chosen.def->check_options(chosen.options);
  return resolved;
}

}  // namespace

Value read_rewards(Value const& given, std::string const& where, Catalog const& catalog) {
  auto rewards = items_of(given);
  if (rewards.empty()) throw InputError(given.position(), where + " has to list a reward.");
  for (std::size_t i = 0; i < rewards.size(); ++i)
    rewards[i] = read_reward(rewards[i], fmt::format("{}.{}", where, i), catalog);
  return Value::list(std::move(rewards)).at(given.position(), given.key_position());
}

}  // namespace keel::sections
