#include <keel/plugin.hpp>

#include "layers.hpp"

namespace keel::recompute {
namespace {

RecomputeChoice choose_full(RecomputeProblem const& problem) {
  require_layers(problem, "full");
  auto const& granularity = problem.options["granularity"];
  bool const whole_layers = granularity.text() == "full";
  if (!whole_layers && !model_has_tag(problem, granularity.text())) {
    throw InputError(granularity.position(), "recompute.granularity replays the nodes tagged '" +
                                                 granularity.text() + "', but there are none. " +
                                                 list_tags(problem));
  }
  auto const exempt = listed_layers(problem, problem.options["exempt"], "recompute.exempt");
  return replay_only(problem, [&](ForwardNode const& node) {
    return !exempt[node.layer] && (whole_layers || has_tag(node, granularity.text()));
  });
}

}  // namespace
}  // namespace keel::recompute

KEEL_PLUGIN(registry) {
  registry.add(keel::RecomputeDef{
      .name = "full",
      .summary = "Keeps each block's inputs, and replays the block before its backward pass.",
      .options = {{.name = "granularity",
                   .type = keel::OptionType::text,
                   .fallback = "full",
                   .help = "What is replayed: whole blocks, or only the nodes with this tag.",
                   .choices = {"full", "full_attn", "core_attn"}},
                  {.name = "exempt",
                   .type = keel::OptionType::integers,
                   .help = "Layers, counted from 0, that are not replayed.",
                   .min = 0}},
      .choose = keel::recompute::choose_full,
  });
}
