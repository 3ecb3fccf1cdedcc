#include <cmath>
#include <keel/examples.hpp>
#include <keel/loss.hpp>
#include <keel/plugin.hpp>

namespace {

// Turns one row into an example. Keel refuses a row that has a field which this leaves unread.
void read_row(keel::ExampleBuilder& examples) {
  auto const& row = examples.row();
  auto const document = examples.answer(row.text("prompt"), row.text("completion"));
  auto const temperature = examples.inputs().options["temperature"].number();
  auto const weight = std::exp(row.number("reward") / temperature);
  examples.add({document}, {{"weights", std::vector(document.ids.size(), weight)}});
}

// Adds nodes to the model's graph. Keel derives their gradients, and splits them over any layout.
void weigh_tokens(keel::LossBuilder& loss) {
  auto& term = loss.term();  // the mean cross-entropy of the tokens that count
  term.items = loss.apply("multiply", {term.items, loss.token_input("weights")});
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(keel::ObjectiveDef{
      .name = "PLUGIN_NAME",
      .summary = "Reward-weighted regression: an answer's loss times exp(reward / temperature).",
      .options = {{.name = "temperature",
                   .type = keel::OptionType::number,
                   .fallback = 1.0,
                   .help = "The lower, the more the best answers count.",
                   .min = 1e-3}},
      .task = "causal_lm",
      .read = read_row,
      .fields = {"prompt", "completion", "reward"},
      .loss = weigh_tokens,
  });
}
