#include <fmt/core.h>

#include <keel/places.hpp>

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

Types infer_position_ids(OpSite const& site) {
  auto const& ids = site.inputs[0];
  require_int(ids, "the input");
  if (rank(ids) != 2 || ids.leading == 0) {
    throw InputError(
        fmt::format("the input must be [batch, seq], but is {}.", to_string(ids.shape)));
  }
  return {ids};
}

}  // namespace

void add_position_ids_op(Registry& registry) {
  registry.add(OpDef{
      .name = "position_ids",
      .summary = "Numbers the ids that are not padding from padding_id + 1, as RoBERTa does.",
      .options = {{.name = "padding_id",
                   .type = OptionType::integer,
                   .help = "The id of padding, and also its position.",
                   .required = true,
                   .min = 0,
                   .max = 1e9}},
      .infer = infer_position_ids,
      .splits = [](OpSite const& site, int /*degree*/) { return std::vector{split_all(site, 0)}; },
      .flops = no_flops,
      .mixer = Mixer{.read_stripes = finds_tokens_by_places},
      .shares_starts = always});
}

}  // namespace keel::ops
