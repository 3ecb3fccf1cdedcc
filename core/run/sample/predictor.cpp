#include "run/sample/predictor.hpp"

#include <algorithm>
#include <cstring>
#include <keel/places.hpp>

#include "comm/world.hpp"
#include "device/runtime.hpp"
#include "graph/example_lengths.hpp"
#include "graph/key_value_cache.hpp"

namespace keel {
namespace {

Job job_for(Experiment const& experiment, std::int64_t length) {
  auto spec = experiment.spec();
  spec.data.seq_len = length;
  return experiment.job(spec, 1, this_target(), Purpose::predict);
}

Job with_cache(Job job, std::int64_t part) {
  if (part > 0) job.graph = with_key_value_cache(job.graph, part, *job.catalog);
  return job;
}

}  // namespace

Predictor::Predictor(Experiment const& experiment, std::int64_t length, std::int64_t part)
    : Predictor(experiment, job_for(experiment, length), length, part) {}

Predictor::Predictor(Experiment const& experiment, Job job, std::int64_t length, std::int64_t part)
    : length_(length),
      part_(obstacle_to_caching(job.graph).empty() ? std::min(part, length) : 0),
      can_go_back_(part_ > 0 && can_go_back(job.graph)),
      inputs_(job.graph),
      collator_(inputs_, experiment.tokenizer()),
      compiler_(with_cache(std::move(job), part_)),
      engine_(compiler_, World::self()) {
  experiment.set_first_weights(engine_);
}

std::vector<Words> Predictor::padded_rows(std::span<Token const> ids) const {
  auto const index = inputs_.find(ModelInput::Use::ids);
  for (Token const id : ids) {
    if (inputs_.all[index].accepts(id)) continue;
    throw InputError("a token of the prompt " + inputs_.all[index].objection(id) + ".");
  }
  Example example(inputs_.all.size());
  example[index].emplace(ids.begin(), ids.end());
  std::vector<Words> rows;
  std::vector<void*> starts;
  for (auto const& input : inputs_.all)
    starts.push_back(rows.emplace_back(elements(input.shape)).data());
  collator_.write(example, RandomStream(0, 0, 0), starts);
  return rows;
}

void Predictor::run(std::vector<Words> const& rows, std::int64_t first, std::int64_t count,
                    std::int64_t length) {
  auto const write = [&](std::int64_t /*example*/, auto fed) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      auto words = std::span(rows[i]);
      if (auto const& input = inputs_.all[i]; input.sequence)
        words = words.subspan(first * input.width(), count * input.width());
      std::memcpy(fed[i].data(), words.data(), words.size_bytes());
    }
    if (part_ == 0) return length;
    auto* const ids = reinterpret_cast<Token*>(fed[inputs_.find(ModelInput::Use::ids)].data());
    std::fill(ids + count, ids + part_, no_token);
    std::vector<Place> places(part_);
    for (std::int32_t i = 0; i < count; ++i) {
      auto const position = static_cast<std::int32_t>(first + i);
      places[i] = {0, position, position, position, static_cast<std::int32_t>(count - 1 - i)};
    }
    std::memcpy(fed.back().data(), places.data(), fed.back().size());
    return length;
  };
  engine_.feed(1, write, [&](std::int64_t /*example*/) { return std::vector{length}; });
  engine_.predict({.examples = 1});
}

std::vector<float> Predictor::next(std::span<Token const> ids) {
  auto const rows = padded_rows(ids);
  auto const count = std::ssize(ids);
  if (part_ == 0) {
    run(rows, 0, length_, count);
  } else {
    if (!treats_alike(engine_.graph(), std::ssize(cached_), count)) cached_.clear();
    auto const differs = std::mismatch(ids.begin(), ids.end() - 1, cached_.begin(), cached_.end());
    bool const goes_on = can_go_back_ || differs.second == cached_.end();
    for (auto first = goes_on ? differs.first - ids.begin() : 0; first < count; first += part_)
      run(rows, first, std::min(part_, count - first), count);
    cached_.assign(ids.begin(), ids.end());
  }
  auto const& written = engine_.program().logits;
  if (!written) throw std::logic_error("the plan for predicting has no logits");
  auto const& graph = engine_.graph();
  std::vector<float> logits(graph.tensors[graph.logits].type.shape.back());
  engine_.read(*written, part_ == 0 ? (count - 1) * std::ssize(logits) : 0, logits);
  return logits;
}

}  // namespace keel
