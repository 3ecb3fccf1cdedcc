#include "run/sample/predictor.hpp"

#include "comm/world.hpp"
#include "device/runtime.hpp"

namespace keel {
namespace {

Job job_for(Experiment const& experiment, std::int64_t length) {
  auto spec = experiment.spec();
  spec.data.seq_len = length;
  return experiment.job(spec, 1, this_target(), Purpose::predict);
}

}  // namespace

Predictor::Predictor(Experiment const& experiment, std::int64_t length)
    : compiler_(job_for(experiment, length)),
      engine_(compiler_, World::self()),
      inputs_(engine_.graph()),
      collator_(inputs_, experiment.tokenizer()),
      length_(length) {
  experiment.set_first_weights(engine_);
}

std::vector<float> Predictor::next(std::span<Token const> ids) {
  auto const& graph = engine_.graph();
  auto const index = inputs_.find(ModelInput::Use::ids);
  for (Token const id : ids) {
    if (inputs_.all[index].accepts(id)) continue;
    throw InputError("a token of the prompt " + inputs_.all[index].objection(id) + ".");
  }
  Example example(inputs_.all.size());
  example[index].emplace(ids.begin(), ids.end());
  engine_.feed(1, [&](std::int64_t, auto rows) {
    std::vector<void*> places;
    for (auto const row : rows) places.push_back(row.data());
    return collator_.write(example, RandomStream(0, 0, 0), places);
  });
  engine_.predict({.examples = 1});
  auto const& rows = engine_.program().logits;
  if (!rows) throw std::logic_error("the plan for predicting has no logits");
  std::vector<float> logits(graph.tensors[graph.logits].type.shape.back());
  engine_.read(*rows, (std::ssize(ids) - 1) * std::ssize(logits), logits);
  return logits;
}

}  // namespace keel
