#include <keel/places.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel::kernels {

/// One token's scores for the experts, before they are divided by a sum.
class RouterScores {
 public:
  KEEL_INLINE RouterScores(Row const& row, float const* logits, Index experts, bool sigmoid)
      : logits_(logits + row.index * experts), sigmoid_(sigmoid) {
    most_ = row.max(experts, [&](Index e) { return logits_[e]; });
    total_ = row.sum(experts, [&](Index e) { return (*this)(e); });
  }

  KEEL_INLINE float operator()(Index e) const {
    return sigmoid_ ? math::sigmoid(logits_[e]) : math::exp_below(logits_[e] - most_);
  }
  /// Of the score's logarithm.
  KEEL_INLINE float slope(Index e) const { return sigmoid_ ? math::sigmoid(-logits_[e]) : 1; }
  KEEL_INLINE float total() const { return total_; }

 private:
  float const* logits_;
  bool sigmoid_;
  float most_ = 0;
  float total_ = 0;
};

/// Best first. NaN ranks last, so that the choices are distinct experts whatever the logits.
KEEL_INLINE void choose_best(float const* logits, Index experts, std::int32_t* choices,
                             Index active) {
  auto const value = [&](Index e) { return logits[e] > -INFINITY ? logits[e] : -INFINITY; };
  auto const beats = [&](Index a, Index b) {
    return value(a) > value(b) || (value(a) == value(b) && a < b);
  };
  Index last = -1;
  for (Index j = 0; j < active; ++j) {
    Index best = -1;
    for (Index e = 0; e < experts; ++e) {
      if ((last < 0 || beats(last, e)) && (best < 0 || beats(e, best))) best = e;
    }
    choices[j] = static_cast<std::int32_t>(best);
    last = best;
  }
}

void write_gates(Launch const& launch) {
  auto const* logits =
      data<float>(launch.inputs[required_operands(launch.attrs, launch.inputs.size()) - 1]);
  auto const* choices = data<std::int32_t>(launch.outputs[0]);
  auto* gates = data<float>(launch.outputs[1]);
  Index const tokens = line_count(launch.inputs[0]);
  Index const experts = last_dim(launch.inputs[0]);
  Index const active = last_dim(launch.outputs[0]);
  bool const sigmoid = launch.attrs["score"] == "sigmoid";
  bool const normalise = launch.attrs["normalise"].boolean();
  float const scale = number(launch, "scale");
  for_each_row(
      launch, "route.gates", tokens, experts, KOKKOS_LAMBDA(Row const& row) {
        RouterScores const score(row, logits, experts, sigmoid);
        auto const* chosen = choices + row.index * active;
        float total = sigmoid ? 1 : score.total();
        if (normalise) total = row.sum(active, [&](Index j) { return score(chosen[j]); });
        row.each(active, [&](Index j) {
          gates[row.index * active + j] = scale * score(chosen[j]) / total;
        });
      });
}

void route(Launch const& launch) {
  auto const* logits = data<float>(launch.inputs[0]);
  auto* choices = data<std::int32_t>(launch.outputs[0]);
  Index const experts = last_dim(launch.inputs[0]);
  Index const active = last_dim(launch.outputs[0]);
  for_each_row(
      launch, "route.choices", line_count(launch.inputs[0]), experts * active,
      KOKKOS_LAMBDA(Row const& row) {
        row.once([&] {
          choose_best(logits + row.index * experts, experts, choices + row.index * active, active);
        });
      });
  write_gates(launch);
}

void route_gradient(Launch const& launch) {
  auto const* incoming = data<float>(launch.inputs[0]);
  auto const* logits = data<float>(launch.inputs[1]);
  auto const* choices = data<std::int32_t>(launch.inputs[2]);
  auto const* gates = data<float>(launch.inputs[3]);
  auto* gradient = data<float>(launch.outputs[0]);
  Index const experts = last_dim(launch.inputs[1]);
  Index const active = last_dim(launch.inputs[0]);
  bool const sigmoid = launch.attrs["score"] == "sigmoid";
  bool const normalise = launch.attrs["normalise"].boolean();
  for_each_row(
      launch, "route.gradient", line_count(launch.inputs[1]), experts * active,
      KOKKOS_LAMBDA(Row const& row) {
        RouterScores const score(row, logits, experts, sigmoid);
        Index const first = row.index * active;
        auto const pull = [&](Index j) { return incoming[first + j] * gates[first + j]; };
        float const total =
            normalise ? row.sum(active, [&](Index j) { return score(choices[first + j]); })
                      : score.total();
        float const pull_on_total = row.sum(active, pull) / total;
        row.each(experts, [&](Index e) {
          float own = 0;
          bool is_in_total = !normalise && !sigmoid;
          for (Index j = 0; j < active; ++j) {
            if (choices[first + j] != e) continue;
            own = pull(j);
            is_in_total = is_in_total || normalise;
          }
          gradient[row.index * experts + e] =
              (own - (is_in_total ? pull_on_total * score(e) : 0)) * score.slope(e);
        });
      });
}

void group_merits(Launch const& launch) {
  auto const* merits = data<float>(launch.inputs[0]);
  auto* sums = data<float>(launch.outputs[0]);
  Index const size = launch.attrs["size"].integer();
  for_each(
      launch, "route.group_merits", count(launch.outputs[0]), KOKKOS_LAMBDA(Index group) {
        float best = -INFINITY;
        float second = -INFINITY;
        for (Index e = group * size; e < (group + 1) * size; ++e) {
          second = fmaxf(second, fminf(best, merits[e]));
          best = fmaxf(best, merits[e]);
        }
        sums[group] = best + second;
      });
}

void keep_groups(Launch const& launch) {
  auto const* merits = data<float>(launch.inputs[0]);
  auto const* groups = data<std::int32_t>(launch.inputs[1]);
  auto* kept = data<float>(launch.outputs[0]);
  Index const experts = last_dim(launch.inputs[0]);
  Index const active = last_dim(launch.inputs[1]);
  Index const size = launch.attrs["size"].integer();
  for_each(
      launch, "route.keep_groups", count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        bool is_kept = false;
        for (Index j = 0; j < active; ++j)
          is_kept = is_kept || groups[i / experts * active + j] == i % experts / size;
        kept[i] = is_kept ? merits[i] : -INFINITY;
      });
}

/// Each choice's row is its token's, times its gate if there are any.
template <class T>
void spread(Launch const& launch, float const* gates) {
  auto const& out = launch.outputs[0];
  auto const* x = data<T>(launch.inputs[0]);
  auto* y = data<T>(out);
  Index const width = last_dim(out);
  Index const active = out.type.shape[out.type.leading];
  for_each_row(
      launch, "dispatch", line_count(out), width, KOKKOS_LAMBDA(Row const& row) {
        float const gate = gates == nullptr ? 1 : gates[row.index];
        T const* const from = x + row.index / active * width;
        each_element(
            row, width, [&](Index, T value, T& copy) { copy = gate * value; }, from,
            y + row.index * width);
      });
}

template <class T>
void add_up(Launch const& launch, float const* gates) {
  auto const& in = launch.inputs[0];
  auto const* x = data<T>(in);
  auto* y = data<T>(launch.outputs[0]);
  Index const width = last_dim(in);
  Index const active = in.type.shape[in.type.leading];
  for_each_row(
      launch, "combine", row_count(in), active * width, KOKKOS_LAMBDA(Row const& row) {
        row.each(width, [&](Index j) {
          float sum = 0;
          for (Index slot = row.index * active; slot < (row.index + 1) * active; ++slot)
            sum += (gates == nullptr ? 1 : gates[slot]) * x[slot * width + j];
          y[row.index * width + j] = sum;
        });
      });
}

template <class T>
void dispatch(Launch const& launch) {
  spread<T>(launch, nullptr);
}

template <class T>
void dispatch_gradient(Launch const& launch) {
  add_up<T>(launch, nullptr);
}

template <class T>
void combine(Launch const& launch) {
  add_up<T>(launch, data<float>(launch.inputs[1]));
}

template <class T>
void combine_gradient(Launch const& launch) {
  spread<T>(launch, data<float>(launch.inputs[2]));
  auto const* dy = data<T>(launch.inputs[0]);
  auto const* x = data<T>(launch.inputs[1]);
  auto* d_gates = data<float>(launch.outputs[1]);
  Index const width = last_dim(launch.inputs[0]);
  Index const active = last_dim(launch.inputs[2]);
  for_each_row(
      launch, "combine.gate_gradient", count(launch.inputs[2]), width,
      KOKKOS_LAMBDA(Row const& row) {
        float const sum = row.sum(width, [&](Index j) {
          return dy[row.index / active * width + j] * x[row.index * width + j];
        });
        row.once([&] { d_gates[row.index] = sum; });
      });
}

/// Finds for each token the first of its row that belongs to the same example.
void find_leaders(Launch const& launch, std::int32_t* leaders) {
  auto const* places = places_of(launch);
  Index const seq = last_dim(launch.inputs[2]);
  for_each(
      launch, "imbalance.leaders", count(launch.inputs[2]), KOKKOS_LAMBDA(Index token) {
        Index const first = token - token % seq;
        Index leader = first;
        while (places != nullptr && places[leader].example != places[token].example) ++leader;
        leaders[token] = static_cast<std::int32_t>(leader - first);
      });
}

void imbalance(Launch const& launch) {
  auto const* logits = data<float>(launch.inputs[0]);
  auto const* choices = data<std::int32_t>(launch.inputs[1]);
  auto const* mask = data<std::int32_t>(launch.inputs[2]);
  auto* losses = data<float>(launch.outputs[0]);
  auto* peaks = data<float>(launch.outputs[1]);
  auto* shares = data<float>(launch.outputs[2]);
  Index const tokens = count(launch.inputs[2]);
  Index const seq = last_dim(launch.inputs[2]);
  Index const experts = last_dim(launch.inputs[0]);
  Index const active = last_dim(launch.inputs[1]);
  bool const sigmoid = launch.attrs["score"] == "sigmoid";
  auto* const leaders = scratch_of<std::int32_t>(launch, 4 * tokens);
  find_leaders(launch, leaders);
  // A row of workers counts one expert's share in the examples that begin among so many tokens.
  constexpr Index span = 32;
  for_each_row(
      launch, "imbalance.shares", ceil_div(tokens, span) * experts, span * active,
      KOKKOS_LAMBDA(Row const& row) {
        Index const expert = row.index % experts;
        Index const first = row.index / experts * span;
        for (Index leader = first; leader < first + span && leader < tokens; ++leader) {
          Index const own = leader % seq;
          if (leaders[leader] != own) continue;
          auto const weight = [&](Index j) {
            return leaders[leader + j] == own && mask[leader + j] != 0 ? 1.0F : 0.0F;
          };
          float const counted = row.sum(seq - own, weight);
          float const chosen = row.sum(seq - own, [&](Index j) {
            float times = 0;
            for (Index k = 0; k < active; ++k)
              times += choices[(leader + j) * active + k] == expert ? 1.0F : 0.0F;
            return times * weight(j);
          });
          row.once(
              [&] { shares[leader * experts + expert] = counted == 0 ? 0 : chosen / counted; });
        }
      });
  for_each_row(
      launch, "imbalance", tokens, experts, KOKKOS_LAMBDA(Row const& row) {
        Index const leader = row.index - row.index % seq + leaders[row.index];
        float const* const share = shares + leader * experts;
        RouterScores const score(row, logits, experts, sigmoid);
        float const sum = row.sum(experts, [&](Index e) { return share[e] * score(e); });
        float const most = row.max(experts, [&](Index e) { return share[e]; });
        row.once([&] {
          losses[row.index] = static_cast<float>(experts) * sum / score.total();
          peaks[row.index] = static_cast<float>(experts) * most / static_cast<float>(active);
        });
        if (leader == row.index) return;
        row.each(experts, [&](Index e) { shares[row.index * experts + e] = share[e]; });
      });
}

void imbalance_gradient(Launch const& launch) {
  auto const* incoming = data<float>(launch.inputs[0]);
  auto const* logits = data<float>(launch.inputs[1]);
  auto const* losses = data<float>(launch.inputs[2]);
  auto const* shares = data<float>(launch.inputs[3]);
  auto* gradient = data<float>(launch.outputs[0]);
  Index const experts = last_dim(launch.inputs[1]);
  bool const sigmoid = launch.attrs["score"] == "sigmoid";
  for_each_row(
      launch, "imbalance.gradient", count(launch.inputs[0]), experts,
      KOKKOS_LAMBDA(Row const& row) {
        RouterScores const score(row, logits, experts, sigmoid);
        float const pull = incoming[row.index] / score.total();
        row.each(experts, [&](Index e) {
          Index const at = row.index * experts + e;
          float const excess = static_cast<float>(experts) * shares[at] - losses[row.index];
          gradient[at] = pull * excess * score(e) * score.slope(e);
        });
      });
}

void add_routing_kernels(Registry& registry) {
  registry.add_kernel("route", route);
  registry.add_kernel("route.gates", write_gates);
  registry.add_kernel("route.gradient", route_gradient);
  registry.add_kernel("group_merits", group_merits);
  registry.add_kernel("keep_groups", keep_groups);
  registry.add_kernel("dispatch", KEEL_TYPED(dispatch, inputs[0]));
  registry.add_kernel("dispatch.gradient", KEEL_TYPED(dispatch_gradient, inputs[0]));
  registry.add_kernel("combine", KEEL_TYPED(combine, inputs[0]));
  registry.add_kernel("combine.gradient", KEEL_TYPED(combine_gradient, inputs[0]));
  registry.add_kernel("imbalance", imbalance);
  registry.add_kernel("imbalance.gradient", imbalance_gradient);
}

}  // namespace keel::kernels
