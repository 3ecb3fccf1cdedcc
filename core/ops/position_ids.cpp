

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

Types infer_position_ids(OpSite const& site) {
  auto const& ids = site.inputs[0];
  require_int(ids, "the input");
  require_rows_of_ids(ids);
  return {ids};
}

}  // namespace

void add_position_ids_op(Registry& registry) {
  registry.add(OpDef{
      .name = "position_ids",
      .summary = "Numbers the ids that are not padding from padding_id + 1, as RoBERTa does.",
      .options = {required(at_most(
          1e9, integer_option("padding_id", {}, 0, "The id of padding, and also its position.")))},
      .infer = infer_position_ids,
      .splits = [](OpSite const& site, int /*degree*/) { return std::vector{split_all(site, 0)}; },
      .flops = no_flops,
      .mixer = Mixer{.read_stripes = finds_tokens_by_places},
      .shares_starts = always});
}

}  // namespace keel::ops
