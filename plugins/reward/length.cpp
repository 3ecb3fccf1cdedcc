#include <algorithm>
#include <keel/plugin.hpp>
#include <keel/rollouts.hpp>
#include <sstream>

namespace keel::rewards {
namespace {

std::int64_t length_of(Rollout const& rollout, Value const& unit) {
  if (unit == "tokens") return std::ssize(rollout.ids);
  if (unit == "characters")
    return std::ranges::count_if(rollout.text, [](char byte) { return (byte & 0xC0) != 0x80; });
  std::istringstream text(rollout.text);
  std::int64_t words = 0;
  for (std::string word; text >> word;) ++words;
  return words;
}

double length_score(RolloutGroup const& /*group*/, Rollout const& rollout, Value const& options) {
  auto const length = static_cast<double>(length_of(rollout, options["unit"]));
  auto const target = options["target"].number();
  return std::min(length, target) / std::max(length, target);
}

}  // namespace
}  // namespace keel::rewards

KEEL_PLUGIN(registry) {
  using namespace keel;
  registry.add(RewardDef{
      .name = "length",
      .summary = "1 at the target length, and else the lesser of the two over the greater.",
      .options = {{.name = "target",
                   .type = OptionType::integer,
                   .help = "The length to aim for.",
                   .required = true,
                   .min = 1},
                  {.name = "unit",
                   .type = OptionType::text,
                   .fallback = "tokens",
                   .help = "What is counted.",
                   .choices = {"tokens", "words", "characters"}}},
      .score = rewards::length_score});
}
