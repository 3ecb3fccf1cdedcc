#include <algorithm>
#include <cmath>
#include <keel/loss.hpp>
#include <keel/plugin.hpp>

#include "dropout.hpp"

namespace keel::objectives {
namespace {

/// Over the first `tokens` of the vocabulary, which a model may have padded.
Formula log_softmax(LossBuilder& loss, TensorId logits, std::int64_t tokens) {
  if (auto const rest = loss.type(logits).shape.back() - tokens; rest > 0)
    logits = loss.apply("split", {logits}, {{"axis", -1}, {"sizes", Value::list({tokens, rest})}});
  if (loss.type(logits).dtype != DType::f32)
    logits = loss.apply("cast", {logits}, {{"dtype", "fp32"}});
  auto const scores = 1 / loss.options()["temperature"].number() * Formula{&loss, logits};
  return scores - Formula{&loss, loss.apply("logsumexp", {scores.tensor},
                                            {{"axis", -1}, {"keep_dims", true}})};
}

/// The terms of KL(p ‖ q), from the logarithms.
Formula divergence(Formula p, Formula q) { return apply("exp", p) * (p - q); }

Formula jensen_shannon(Formula teacher, Formula student, double beta) {
  if (beta == 0) return divergence(teacher, student);
  if (beta == 1) return divergence(student, teacher);
  // log(beta t + (1 - beta) s), where both may be too small for a float.
  auto const mixture = student + std::log(1 - beta) -
                       apply("log_sigmoid", student - teacher + std::log((1 - beta) / beta));
  return beta * divergence(teacher, mixture) + (1 - beta) * divergence(student, mixture);
}

void distill_loss(LossBuilder& loss) {
  auto& graph = loss.graph();
  auto const other = loss.add_model("teacher");
  switch_dropout_off(graph, other_model_prefix);
  graph.metrics.push_back({"cross_entropy", {loss.term()}});
  graph.metrics.push_back({"teacher_cross_entropy", {other.term}});

  auto const tokens =
      std::min(loss.type(graph.logits).shape.back(), loss.type(other.logits).shape.back());
  auto const teacher = log_softmax(loss, loss.apply("stop_gradient", {other.logits}), tokens);
  auto const student = log_softmax(loss, graph.logits, tokens);
  auto const terms = jensen_shannon(teacher, student, loss.options()["beta"].number());
  loss.term().items =
      loss.apply("sum", {terms.tensor}, {{"axes", Value::list({2})}, {"keep_dims", false}});
}

}  // namespace
}  // namespace keel::objectives

KEEL_PLUGIN(registry) {
  using namespace keel;
  registry.add(ObjectiveDef{
      .name = "distill",
      .summary = "Learns a frozen teacher's distribution of each token that counts.",
      .options = {{"teacher", OptionType::text, {}, "A model with the same tokenizer.", true},
                  {.name = "beta",
                   .type = OptionType::number,
                   .fallback = 0.5,
                   .help = "0 is KL from the teacher, 1 the reverse; between, Jensen-Shannon.",
                   .min = 0,
                   .max = 1},
                  {.name = "temperature",
                   .type = OptionType::number,
                   .fallback = 1.0,
                   .help = "Divides both models' logits.",
                   .min = 1e-3}},
      .task = "causal_lm",
      .models = {"teacher"},
      .loss = objectives::distill_loss});
}
