#pragma once

#include <keel/block_update.hpp>
#include <keel/elements.hpp>
#include <keel/kernel.hpp>
#include <keel/optimizer.hpp>
#include <keel/sum.hpp>
#include <string>
#include <type_traits>
#include <utility>

// An update rule says what happens to one element. It is a plain struct, copied to the device:
//
//   struct Rule {
//     explicit Rule(Value const& options);   // on the host; may throw InputError
//     KEEL_INLINE void update(UpdateStep const&, float& weight, float gradient,
//                             float& slot...) const;
//
//     // Optional: works out what is the same for all elements, once a step.
//     KEEL_INLINE void prepare(UpdateStep const&);
//
//     // Optional: sums over the whole parameter, which `prepare` then finds in UpdateStep::sums.
//     static constexpr int sums = 2;
//     KEEL_INLINE void measure(UpdateStep const&, double* terms, float weight, float gradient,
//                              float slot...) const;
//
//     // Optional: numbers kept for the whole parameter, which start at zero. `advance` changes
//     them
//     // once a step, and `prepare` then finds them in UpdateStep::scalars.
//     static constexpr int scalars = 1;
//     KEEL_INLINE void advance(UpdateStep const&, double* scalars) const;
//
//     // Optional: if true, the rows of an embedding that no token touched are left alone.
//     bool lazy;
//   };
//
// The gradient is already unscaled and clipped, and the weight is the fp32 master. For host and
// device to agree, compile without FMA contraction, as Keel's pkg-config flags do.

namespace keel {

/// What a rule knows about the step, for one parameter.
struct UpdateStep {
  float lr = 0;  // the schedule's rate times the parameter's lr_ratio
  float weight_decay = 0;
  std::int64_t updates = 0;  // from 1; skipped steps do not count
  /// Read it in `prepare`. It holds zeros in the call that comes before `measure`.
  double const* sums = nullptr;
  /// Likewise, with zeros in the calls before `measure` and `advance`.
  double const* scalars = nullptr;
};

/// A slot of an update rule, stored as float, BFloat16 or Float16. The rule sees a float.
/// Under `optimizer.state: int8` it is stored as `Codes`: int8, or uint8 if it is never negative.
template <class Storage = float, Encoding Codes = Encoding::plain>
struct SlotOf {
  std::string name;
};

/// base to a power that is not negative, with the same bits on host and device.
KEEL_INLINE double power(double base, std::int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

/// For kernels written by hand: the gradient that an optimizer is meant to see.
KEEL_INLINE float true_gradient(float stored, StepState const& state) {
  return stored * state.unscale * state.clip;
}

/// For kernels written by hand: the parameter's rate and decay. The rest is on the device.
inline UpdateStep rate_and_decay(Launch const& launch) {
  return {.lr = static_cast<float>(launch.step.learning_rate * launch.attrs["lr_ratio"].number()),
          .weight_decay = static_cast<float>(launch.attrs["weight_decay"].number())};
}

namespace detail {

template <class Rule>
constexpr int sums_of() {
  if constexpr (requires { Rule::sums; }) {
    return Rule::sums;
  } else {
    return 0;
  }
}

template <class Rule>
constexpr int scalars_of() {
  if constexpr (requires { std::integral_constant<int, Rule::scalars>(); }) {
    return Rule::scalars;
  } else {
    return 0;
  }
}

/// Where a kernel finds what a rule keeps for the whole parameter; null if it does not get it.
struct Wholes {
  double const* sums = nullptr;
  double const* scalars = nullptr;
};

template <class Storage>
constexpr DType dtype_of() {
  static_assert(std::is_same_v<Storage, float> || std::is_same_v<Storage, BFloat16> ||
                std::is_same_v<Storage, Float16>);
  if (std::is_same_v<Storage, float>) return DType::f32;
  return std::is_same_v<Storage, BFloat16> ? DType::bf16 : DType::f16;
}

/// A rule with all that it needs from the StepState.
template <class Rule>
struct Prepared {
  static constexpr bool has_prepare = requires(Rule r, UpdateStep s) { r.prepare(s); };
  Rule rule;
  UpdateStep step;
  StepState state;

  KEEL_INLINE Prepared completed(StepState const& now, Wholes wholes) const {
    double const zeros[sums_of<Rule>() + scalars_of<Rule>() + 1] = {};
    Prepared ready = *this;
    ready.state = now;
    ready.step.updates = now.updates;
    ready.step.sums = wholes.sums != nullptr ? wholes.sums : zeros;
    ready.step.scalars = wholes.scalars != nullptr ? wholes.scalars : zeros;
    if constexpr (has_prepare) ready.rule.prepare(ready.step);
    ready.step.sums = wholes.sums;
    ready.step.scalars = wholes.scalars;
    return ready;
  }
};

/// An element's work, with the prepared rule at hand.
template <class Rule, class Work>
struct WithRule {
  Prepared<Rule> ready;
  Work work;

  template <class... Arguments>
  KEEL_INLINE void operator()(Arguments... arguments) const {
    work(ready, arguments...);
  }
};

#ifdef KOKKOS_ENABLE_CUDA

template <class Rule>
struct PrepareOnDevice {
  Prepared<Rule> start;
  StepState const* state;
  Wholes wholes;
  Prepared<Rule>* ready;

  KEEL_INLINE void operator()(Index) const { *ready = start.completed(*state, wholes); }
};

template <class Rule, class Work>
struct WithRuleOnDevice {
  Prepared<Rule> const* ready;
  Work work;

  template <class... Arguments>
  KEEL_INLINE void operator()(Arguments... arguments) const {
    if (ready->state.skip == 0) work(*ready, arguments...);
  }
};

#endif

/// The scratch holds the partial sums, if any, and then a GPU's copy of the prepared rule.
template <class Rule>
constexpr std::int64_t prepared_offset = sums_of<Rule>() > 0 ? sum_scratch_bytes : 0;

/// Hands `run` the work for one element, such that nothing happens in a skipped step.
template <class Rule, class Work, class Run>
void run_rule(Launch const& launch, Wholes wholes, Work const& work, Run const& run) {
  Prepared<Rule> const start{Rule(launch.attrs), rate_and_decay(launch), {}};
#ifdef KOKKOS_ENABLE_CUDA
  if (!launch.on_host) {
    auto* ready = reinterpret_cast<Prepared<Rule>*>(launch.scratch.data() + prepared_offset<Rule>);
    for_each(launch, "optimizer.prepare", 1,
             PrepareOnDevice<Rule>{start, launch.state, wholes, ready});
    run(WithRuleOnDevice<Rule, Work>{ready, work});
    return;
  }
#endif
  if (launch.state->skip != 0) return;
  run(WithRule<Rule, Work>{start.completed(*launch.state, wholes), work});
}

/// The gradient of an embedding's row that no token touched.
KEEL_INLINE bool is_untouched(float gradient) { return bits_of(gradient) == 0x80000000U; }

/// The kernels for `Slots`, numbered by `Numbers`.
template <class Rule, class Numbers, class... Slots>
struct RuleKernels;

template <class Rule, std::size_t... I, class... Storage, Encoding... Codes>
struct RuleKernels<Rule, std::index_sequence<I...>, SlotOf<Storage, Codes>...> {
  static constexpr std::size_t slot_count = sizeof...(I);
  static constexpr bool has_codes = ((Codes != Encoding::plain) || ...);
  static_assert(!has_codes || sums_of<Rule>() == 0, "`measure` reads no encoded slots");

  /// `Rounded` is the type of the weight's 16-bit copy, or float if it has none.
  template <class Rounded, bool Lazy>
  struct Update {
    float const* gradient;
    float* weight;
    Rounded* rounded;
    void* slots[slot_count + 1];

    /// Returns the weight.
    KEEL_INLINE static float apply(Prepared<Rule> const& ready, float stored_gradient,
                                   float& master, Storage&... stored) {
      float value = master;
      if (!Lazy || !is_untouched(stored_gradient)) {
        [[maybe_unused]] float state[slot_count + 1] = {stored...};
        ready.rule.update(ready.step, value, true_gradient(stored_gradient, ready.state),
                          state[I]...);
        ((stored = state[I]), ...);
        master = value;
      }
      return value;
    }

    KEEL_INLINE void operator()(Prepared<Rule> const& ready, Index i) const {
      [[maybe_unused]] float const value =
          apply(ready, gradient[i], weight[i], static_cast<Storage*>(slots[I])[i]...);
      if constexpr (!std::is_same_v<Rounded, float>) rounded[i] = value;
    }
  };

  /// An Update, a block of the encoded slots at a time. The weight gets the unrounded state.
  template <class Rounded, bool Lazy>
  struct UpdateBlocks {
    using Each = Update<Rounded, Lazy>;
    Each each;
    Index total;

    template <class Team>
    KEEL_INLINE void operator()(Prepared<Rule> const& ready, Team const& team) const {
      Index const first = team.index * state_block;
      int const length =
          total - first < state_block ? static_cast<int>(total - first) : state_block;
      if (Lazy && !is_touched(team, each.gradient + first, length)) return;
      update_block(ready, team, length,
                   OpenBlock<Codes, Storage, Team::workers>(team, each.slots[I], length)...);
    }

    template <class Team>
    KEEL_INLINE static bool is_touched(Team const& team, float const* gradient, int length) {
      return team.max(Team::workers, [&](Index worker) {
        int touched = 0;
        for (Index j = worker; j < length; j += Team::workers)
          touched |= is_untouched(gradient[j]) ? 0 : 1;
        return static_cast<float>(touched);
      }) > 0;
    }

    template <class Team, class... Open>
    KEEL_INLINE void update_block(Prepared<Rule> const& ready, Team const& team, int length,
                                  Open&&... open) const {
      auto const element = [&](Index k, Index i) {
        [[maybe_unused]] float const value =
            Each::apply(ready, each.gradient[i], each.weight[i], open.at(k, i)...);
        if constexpr (!std::is_same_v<Rounded, float>) each.rounded[i] = value;
      };
      team.each(Team::workers, [&](Index worker) {
        Index const first = team.index * state_block + worker;
        for_own_elements<Team::workers>(length, worker,
                                        [&](Index k) { element(k, first + k * Team::workers); });
      });
      (open.close(team), ...);
    }
  };

#ifdef KOKKOS_ENABLE_CUDA
  /// An Update, 16 bytes at a time.
  template <class Rounded, bool Lazy>
  struct UpdatePacks {
    using Each = Update<Rounded, Lazy>;
    Each each;
    Index total;

    Index packs() const { return pack_count<Rounded*, Storage*...>(total); }

    KEEL_INLINE void operator()(Prepared<Rule> const& ready, Index pack) const {
      if constexpr (std::is_same_v<Rounded, float>) {
        auto const body = [&](Index, float gradient, float& weight, Storage&... stored) {
          Each::apply(ready, gradient, weight, stored...);
        };
        run_pack(pack, total, body, each.gradient, updated(each.weight),
                 updated(static_cast<Storage*>(each.slots[I]))...);
      } else {
        auto const body = [&](Index, Rounded& rounded, float gradient, float& weight,
                              Storage&... stored) {
          rounded = Each::apply(ready, gradient, weight, stored...);
        };
        run_pack(pack, total, body, each.rounded, each.gradient, updated(each.weight),
                 updated(static_cast<Storage*>(each.slots[I]))...);
      }
    }
  };
#endif

  struct Measure {
    float const* gradient;
    float const* weight;
    void* slots[slot_count + 1];

    KEEL_INLINE void operator()(Prepared<Rule> const& ready, Index i, double* terms) const {
      ready.rule.measure(ready.step, terms, weight[i], true_gradient(gradient[i], ready.state),
                         static_cast<float>(static_cast<Storage*>(slots[I])[i])...);
    }
  };

  template <bool Lazy>
  static void update_with(Launch const& launch) {
    auto const& out = launch.outputs;
    Wholes const wholes{sums_of<Rule>() > 0 ? data<double>(launch.inputs[1]) : nullptr,
                        scalars_of<Rule>() > 0 ? data<double>(launch.inputs[2]) : nullptr};
    // Without a 16-bit copy, the last output is a slot or the weight itself.
    DType const rounded = out.size() > slot_count + 1 ? out.back().type.dtype : DType::f32;
    [[maybe_unused]] bool const is_encoded = ((out[I + 1].type.encoding != Encoding::plain) || ...);
    with_float_type(rounded, [&](auto type) {
      using Rounded = decltype(type);
      Update<Rounded, Lazy> const work{data<float>(launch.inputs[0]),
                                       data<float>(out[0]),
                                       data<Rounded>(out.back()),
                                       {out[I + 1].data...}};
      if constexpr (has_codes) {
        if (is_encoded) {
          UpdateBlocks<Rounded, Lazy> const blocks{work, count(out[0])};
          return run_rule<Rule>(launch, wholes, blocks, [&](auto const& body) {
            for_each_block(launch, "optimizer.update", blocks.total, body);
          });
        }
      }
#ifdef KOKKOS_ENABLE_CUDA
      if (!launch.on_host) {
        UpdatePacks<Rounded, Lazy> const packed{work, count(out[0])};
        return run_rule<Rule>(launch, wholes, packed, [&](auto const& body) {
          for_each_on_device(launch, "optimizer.update", packed.packs(), body);
        });
      }
#endif
      run_rule<Rule>(launch, wholes, work, [&](auto const& body) {
        for_each_on_host(launch, "optimizer.update", count(out[0]), body);
      });
    });
  }

  static void update(Launch const& launch) {
    if constexpr (requires(Rule rule) { rule.lazy; }) {
      if (launch.attrs["sparse"].boolean() && Rule(launch.attrs).lazy) {
        return update_with<true>(launch);
      }
    }
    update_with<false>(launch);
  }

  static void measure(Launch const& launch) {
    auto const& in = launch.inputs;
    Measure const work{data<float>(in[0]), data<float>(in[1]), {in[I + 2].data...}};
    run_rule<Rule>(launch, {}, work, [&](auto const& terms) {
      add_sums<sums_of<Rule>()>(launch, "optimizer.measure", count(in[0]), terms,
                                data<double>(launch.outputs[0]));
    });
  }
};

template <class Rule>
struct Advance {
  double* scalars;

  KEEL_INLINE void operator()(Prepared<Rule> const& ready, Index) const {
    ready.rule.advance(ready.step, scalars);
  }
};

template <class Rule>
void advance(Launch const& launch) {
  Wholes const wholes{sums_of<Rule>() > 0 ? data<double>(launch.inputs[0]) : nullptr};
  run_rule<Rule>(launch, wholes, Advance<Rule>{data<double>(launch.outputs[0])},
                 [&](auto const& body) { for_each(launch, "optimizer.advance", 1, body); });
}

}  // namespace detail

/// Completes `optimizer`, which has its name and options, with the slots and kernels of a rule.
template <class Rule, class... Storage, Encoding... Codes>
OptimizerDef with_update_rule(OptimizerDef optimizer, SlotOf<Storage, Codes> const&... slots) {
  static_assert(std::is_trivially_copyable_v<Rule>, "a rule is copied to the device as bytes");
  using Kernels =
      detail::RuleKernels<Rule, std::index_sequence_for<Storage...>, SlotOf<Storage, Codes>...>;

  std::vector<Slot> const declared = {Slot{slots.name, detail::dtype_of<Storage>(), {}, Codes}...};
  optimizer.slots = [declared](ParameterInfo const&, Value const& options) {
    // Lets the rule refuse its options while the job is being planned.
    [[maybe_unused]] Rule const checked(options);
    return std::vector<Slot>(declared);
  };
  optimizer.update = Kernels::update;
  if constexpr (requires(Rule rule) { rule.lazy; })
    optimizer.lazy = [](Value const& options) { return Rule(options).lazy; };
  optimizer.sums = detail::sums_of<Rule>();
  optimizer.elementwise = optimizer.sums == 0;
  if constexpr (detail::sums_of<Rule>() > 0) optimizer.measure = Kernels::measure;
  optimizer.scalars = detail::scalars_of<Rule>();
  if constexpr (detail::scalars_of<Rule>() > 0) optimizer.advance = detail::advance<Rule>;
  optimizer.scratch = [](ParameterInfo const&, std::int64_t, Target const& target) {
    std::int64_t const rule = sizeof(detail::Prepared<Rule>);
    return detail::prepared_offset<Rule> + (target.kind == Target::Kind::cuda ? rule : 0);
  };
  return optimizer;
}

}  // namespace keel
