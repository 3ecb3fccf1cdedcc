#include "expert_references.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace keel::test::experts {
namespace {

std::vector<double> scores(Value const& attrs, Array const& logits, Index token) {
  std::vector<double> values;
  for (Index e = 0; e < logits.dim(-1); ++e) {
    double const logit = logits.values[token * logits.dim(-1) + e];
    values.push_back(attrs["score"] == "sigmoid" ? 1 / (1 + std::exp(-logit)) : std::exp(logit));
  }
  return values;
}

double total(std::vector<double> const& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

void route(Value const& attrs, Arrays const& in, Arrays& out) {
  Index const active = out[0].dim(-1);
  for (Index token = 0; token < out[0].size() / active; ++token) {
    auto const merit = scores(attrs, in[0], token);
    auto const score = scores(attrs, in.back(), token);
    std::vector<int> order(score.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return merit[a] > merit[b]; });
    double divisor = attrs["score"] == "sigmoid" ? 1 : total(score);
    if (attrs["normalise"].boolean()) {
      divisor = 0;
      for (Index j = 0; j < active; ++j) divisor += score[order[j]];
    }
    for (Index j = 0; j < active; ++j) {
      out[0].values[token * active + j] = order[j];
      out[1].values[token * active + j] = attrs["scale"].number() * score[order[j]] / divisor;
    }
  }
}

void group_merits(Value const& attrs, Arrays const& in, Arrays& out) {
  auto merits = in[0].values;
  for (Index group = 0; group < out[0].size(); ++group) {
    auto const first = merits.begin() + group * attrs["size"].integer();
    std::sort(first, first + attrs["size"].integer(), std::greater());
    out[0].values[group] = first[0] + first[1];
  }
}

void keep_groups(Value const& attrs, Arrays const& in, Arrays& out) {
  Index const size = attrs["size"].integer();
  std::ranges::fill(out[0].values, -INFINITY);
  for (Index slot = 0; slot < in[1].size(); ++slot) {
    Index const first =
        slot / in[1].dim(-1) * in[0].dim(-1) + static_cast<Index>(in[1].values[slot]) * size;
    std::copy_n(&in[0].values[first], size, &out[0].values[first]);
  }
}

void dispatch(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = in[0].dim(-1);
  for (Index i = 0; i < out[0].size(); ++i)
    out[0].values[i] = in[0].values[i / width / in[1].dim(-1) * width + i % width];
}

void combine(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = in[0].dim(-1);
  for (Index i = 0; i < in[0].size(); ++i) {
    out[0].values[i / width / in[1].dim(-1) * width + i % width] +=
        in[1].values[i / width] * in[0].values[i];
  }
}

void grouped_linear(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  auto const& choices = in[2];
  Index const inputs = in[1].dim(-1);
  Index const outputs = in[1].size() / in[1].dim(0) / inputs;
  bool const gated = in.size() > 3;
  for (Index slot = 0; slot < choices.size(); ++slot) {
    Index const token = slot / choices.dim(-1);
    Index const row = in[0].type.shape.size() > choices.type.shape.size() ? slot : token;
    auto const expert = static_cast<Index>(choices.values[slot]);
    for (Index i = 0; i < outputs * inputs; ++i) {
      out[0].values[(gated ? token : slot) * outputs + i / inputs] +=
          (gated ? in[3].values[slot] : 1) * in[1].values[expert * outputs * inputs + i] *
          in[0].values[row * inputs + i % inputs];
    }
  }
}

void imbalance(Value const& attrs, Arrays const& in, Arrays& out) {
  Index const seq = in[0].dim(1);
  Index const experts = in[0].dim(2);
  Index const active = in[1].dim(2);
  for (Index token = 0; token < out[0].size(); ++token) {
    auto const mask = in[2].values.begin() + token / seq * seq;
    double const counted = std::accumulate(mask, mask + seq, 0.0);
    auto const score = scores(attrs, in[0], token);
    for (Index i = 0; i < seq * active; ++i) {
      if (mask[i / active] == 0) continue;
      auto const expert = static_cast<Index>(in[1].values[token / seq * seq * active + i]);
      double const share = out[2].values[token * experts + expert] += 1 / counted;
      out[1].values[token] = std::max(
          out[1].values[token], share * static_cast<double>(experts) / static_cast<double>(active));
      out[0].values[token] += static_cast<double>(experts) * score[expert] / total(score) / counted;
    }
  }
}

}  // namespace keel::test::experts
