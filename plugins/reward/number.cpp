#include <algorithm>
#include <charconv>
#include <cmath>
#include <keel/plugin.hpp>

#include "answers.hpp"

namespace keel::rewards {
namespace {

/// Commas may group its thousands. A dash that follows a letter or a digit is no sign.
std::optional<double> last_number(std::string const& text) {
  auto found = last_match(
      R"((?:(?<![\w)])[-\x{2212}])?)"
      R"((?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+))"
      R"((?:[eE][-+]?[0-9]+)?)",
      text);
  if (!found) return std::nullopt;
  std::erase(*found, ',');
  if (std::string const minus = "\u2212"; found->starts_with(minus))
    found->replace(0, minus.size(), "-");
  double number = 0;
  auto const parsed = std::from_chars(found->data(), found->data() + found->size(), number);
  return parsed.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::vector<double> right_numbers(Value const& row, Value const& options) {
  std::vector<double> numbers;
  for (auto const& answer : right_answers(row, options)) {
    auto const number = last_number(answer);
    if (!number) {
      throw InputError(
          '"' + options["column"].text() +
          "\" has no number, which the reward `number` needs. For words, use `exact`.");
    }
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<double> number_score(RolloutGroup const& group, Rollout const& rollout,
                                   Value const& options) {
  auto const answers = right_numbers(group.row, options);
  if (answers.empty()) return std::nullopt;
  auto const given = last_number(given_answer(rollout, options).value_or(""));
  auto const is_given = [&](double answer) {
    return given && std::abs(*given - answer) <= options["tolerance"].number();
  };
  return std::ranges::any_of(answers, is_given) ? 1 : 0;
}

}  // namespace
}  // namespace keel::rewards

KEEL_PLUGIN(registry) {
  using namespace keel;
  using namespace keel::rewards;
  registry.add(RewardDef{
      .name = "number",
      .summary = "1 if the completion's last number is the last one in the row's answer; else 0.",
      .options = answer_options({.name = "tolerance",
                                 .type = OptionType::number,
                                 .fallback = 0.0,
                                 .help = "By how much they may differ.",
                                 .min = 0}),
      .score = number_score,
      .check_options = check_pattern,
      .check_row = right_numbers});
}
