#include <keel/plugin.hpp>

#include "answers.hpp"

KEEL_PLUGIN(registry) {
  using namespace keel;
  registry.add(
      RewardDef{.name = "regex",
                .summary = "1 if a regular expression matches somewhere in the completion; else 0.",
                .options = {{"pattern",
                             OptionType::text,
                             {},
                             "As in Perl. With (?s), a dot takes newlines too.",
                             true}},
                .score =
                    [](RolloutGroup const&, Rollout const& rollout, Value const& options) {
                      return last_match(options["pattern"], rollout.text) ? 1.0 : 0.0;
                    },
                .check_options = rewards::check_pattern});
}
