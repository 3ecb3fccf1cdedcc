#include <algorithm>
#include <keel/plugin.hpp>
#include <keel/rollouts.hpp>

namespace {

// Keel calls this for every row before it trains, and adds the row's place to an error.
std::string const& letters_of(keel::Value const& row, keel::Value const& options) {
  auto const& column = options["column"].text();
  if (row[column].kind() != keel::Value::Kind::text)
    throw keel::InputError("this row needs a text in \"" + column + "\".");
  return row[column].text();
}

// Higher is better. std::nullopt abstains.
std::optional<double> score(keel::RolloutGroup const& group, keel::Rollout const& rollout,
                            keel::Value const& options) {
  auto const& letters = letters_of(group.row, options);
  if (letters.empty()) return std::nullopt;
  auto const is_wanted = [&](char letter) { return letters.find(letter) != std::string::npos; };
  return static_cast<double>(std::ranges::count_if(rollout.text, is_wanted)) /
         static_cast<double>(rollout.ids.size());
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::RewardDef{
      .name = "PLUGIN_NAME",
      .summary =
          "How many of the letters that the row asks for the completion has, for each token.",
      .options = {{"column", keel::OptionType::text, "letters", "The column that lists them."}},
      .score = score,
      .check_row = letters_of,
  });
}
