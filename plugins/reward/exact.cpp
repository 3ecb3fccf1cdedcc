#include <algorithm>
#include <cctype>
#include <keel/data_row.hpp>
#include <keel/plugin.hpp>

#include "answers.hpp"

namespace keel::rewards {
namespace {

/// A pattern that matches just this text, with any white space around it.
Value pattern_for(std::string text, bool ignores_case) {
  auto const* const blanks = " \t\r\n";
  text.erase(text.find_last_not_of(blanks) + 1).erase(0, text.find_first_not_of(blanks));
  std::string pattern = ignores_case ? R"((?i)\A\s*)" : R"(\A\s*)";
  for (char const letter : trimmed(text)) {
    if (std::ispunct(static_cast<unsigned char>(letter)) != 0) pattern += '\\';
    pattern += letter;
  }
  return pattern + R"(\s*\z)";
}

std::optional<double> exact_score(RolloutGroup const& group, Rollout const& rollout,
                                  Value const& options) {
  auto const answers = right_answers(group.row, options);
  if (answers.empty()) return std::nullopt;
  auto const given = given_answer(rollout, options);
  auto const is_given = [&](std::string const& answer) {
    return given && last_match(pattern_for(answer, options["ignore_case"].boolean()), *given);
  };
  return std::ranges::any_of(answers, is_given) ? 1 : 0;
}

}  // namespace
}  // namespace keel::rewards

KEEL_PLUGIN(registry) {
  using namespace keel;
  using namespace keel::rewards;
  registry.add(RewardDef{
      .name = "exact",
      .summary =
          "1 if the completion is the row's answer, but for white space at its ends; else 0.",
      .options =
          answer_options({"ignore_case", OptionType::boolean, false, "Capitals do not matter."}),
      .score = exact_score,
      .check_options = check_pattern,
      .check_row = right_answers});
}
