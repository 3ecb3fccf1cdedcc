#include <keel/plugin.hpp>

#include "tokenized_rows.hpp"

namespace keel::objectives {
namespace {

// BERT's recipe: of the tokens chosen, 80% become the mask, 10% a random token, and 10% stay.
constexpr float chosen_share = 0.15F;
constexpr float masked_share = 0.8F;
constexpr float replaced_share = 0.1F;

void hide(Masking const& example) {
  auto& ids = example.ids;
  auto const& random = example.random;
  std::vector<std::size_t> candidates;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (example.labels[i] != ignored_label && !example.is_special(ids[i])) candidates.push_back(i);
  }
  std::ranges::fill(example.labels, ignored_label);
  if (candidates.empty()) return;
  // The lowest draw is always chosen, so that a short example has something to learn from.
  auto const surest = std::ranges::min(candidates, {}, [&](auto i) { return random.uniform(i); });
  for (auto const i : candidates) {
    if (i != surest && random.uniform(i) >= chosen_share) continue;
    example.labels[i] = ids[i];
    auto const draw = random.uniform(i, 1);
    if (draw < masked_share) {
      ids[i] = example.mask_token;
    } else if (draw < masked_share + replaced_share) {
      ids[i] = static_cast<std::int32_t>(random.bits(i, 2) % example.vocabulary);
    }
  }
}

void read_masked_lm_row(ExampleBuilder& examples) {
  if (!examples.row().has(ids_field(examples)))
    examples.refuse_form(or_tokenized(R"("text",)", examples.inputs()));
  read_tokenized(examples);
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel::objectives;
  registry.add(keel::ObjectiveDef{.name = "masked_lm",
                                  .summary = "Predicts hidden tokens, as BERT does.",
                                  .read = keel::objectives::read_masked_lm_row,
                                  .fields = with_side_fields({"text"}),
                                  .is_text = prefers_text,
                                  .labels_are_tokens = true,
                                  .hide = hide});
}
