#include "kernels/cuda/fused_attention.hpp"

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "base/arithmetic.hpp"
#include "device/backend.hpp"
#include "kernels/cuda/attention_tiles.hpp"
#include "kernels/cuda/trial.hpp"

namespace keel::cuda {
namespace {

using Index = std::int64_t;
using Name = FusedOperand;

std::array<HeadsRef, Name::log_sum> operands_of(Attention const& p) {
  return {p.q, p.k, p.v, p.out, p.d_out, p.d_q, p.d_k, p.d_v};
}

bool is_aligned(HeadsRef const& heads) {
  return reinterpret_cast<std::uintptr_t>(heads.data) % 16 == 0 && heads.token_stride % 8 == 0;
}

FusedAddresses addresses_of(AttentionTile const& tile, FusedShape const& shape) {
  auto const& p = tile.problem;
  FusedAddresses at{};
  for (int name = 0; name < (shape.backward ? Name::log_sum : Name::d_out); ++name) {
    auto const& strides = shape.strides[name];
    bool const is_key = Name::has_keys(name);
    at[name] = tile.tiling.staged
                   ? tile.staged[name] + (is_key ? 0 : tile.first_query * strides.token)
                   : static_cast<std::uint16_t*>(tile.stored[name].data) +
                         tile.first_sequence * strides.sequence +
                         (is_key ? tile.first_kv_head : tile.first_head()) * p.head_dim;
  }
  if (shape.backward) {
    at[Name::log_sum] = tile.log_sum;
  } else if (tile.tiling.staged) {
    at[Name::log_sum] = tile.log_sum + tile.first_query * shape.heads;
  } else {
    at[Name::log_sum] = &log_sum_of(p, tile.first_sequence, tile.first_head(), 0);
  }
  at[Name::query_lengths] = tile.query_lengths;
  at[Name::key_lengths] = tile.key_lengths;
  at[Name::seed] = tile.seed;
  at[Name::offset] = tile.seed + 2;
  at[Name::kept] = tile.kept;
  return at;
}

void run_tile(AttentionLibrary& library, Launch const& launch, AttentionTile tile,
              FusedShape const& shape, std::span<std::byte> workspace) {
  auto const& tiling = tile.tiling;
  bool const takes_mask = shape.dropout > 0 && shape.repeatable;
  bool const takes_seed = shape.dropout > 0 && !shape.repeatable;
  if (tiling.staged) stage_inputs(launch, tile);
  for (; tile.first_query < tiling.queries; tile.first_query += tiling.band) {
    if (tiling.staged || shape.backward || takes_seed) describe_band(launch, tile);
    if (takes_mask) write_dropout_mask(launch, tile);
    library.run(shape, addresses_of(tile, shape), workspace);
    if (shape.backward && tiling.has_bands()) add_key_gradients(launch, tile);
  }
  if (tile.is_striped()) join_stripe(launch, tile);
  if (tiling.staged) unstage_results(launch, tile);
}

/// An upper bound, since the host does not read the places.
Index sequence_count(Launch const& launch, Attention const& p) {
  if (p.visibility.places == nullptr) return p.batch;
  auto const tokens = p.batch * p.queries;
  return launch.step.documents > 0 ? std::min(launch.step.documents, tokens) : tokens;
}

/// A small shape that takes the same features of the library. `queries` is a band of `keys`.
FusedShape kind_of(FusedShape const& shape, bool has_bands) {
  return {.dtype = shape.dtype,
          .repeatable = shape.repeatable,
          .batch = 2,
          .queries = has_bands ? 64 : 128,
          .keys = 128,
          .heads = 4,
          .kv_heads = shape.heads == shape.kv_heads ? 4 : 2,
          .head_dim = shape.head_dim,
          .scale = 0.25F,
          .causal = shape.causal,
          .window = shape.window > 0 ? 24 : 0,
          .has_lengths = shape.has_lengths,
          // The library's own masks have nothing to be compared with.
          .dropout = shape.repeatable && shape.dropout > 0 ? 0.5F : 0};
}

/// Without its data.
Attention trial_problem(FusedShape const& kind) {
  constexpr Index tokens = 72;
  Attention p{.dtype = kind.dtype,
              .batch = kind.batch,
              .queries = tokens,
              .keys = tokens,
              .heads = kind.heads,
              .kv_heads = kind.kv_heads,
              .head_dim = kind.head_dim,
              .value_dim = kind.head_dim,
              .scale = kind.scale,
              .visibility = {.causal = kind.causal, .window = kind.window},
              .log_sum = {nullptr, kind.heads},
              .dropout = kind.dropout};
  p.q = p.out = p.d_out = p.d_q = {nullptr, p.heads * p.head_dim};
  p.k = p.v = p.d_k = p.d_v = {nullptr, p.kv_heads * p.head_dim};
  return p;
}

fused::Tiling trial_tiling(FusedShape const& kind) {
  auto const p = trial_problem(kind);
  if (!kind.has_lengths) return {false, p.batch, p.heads, p.kv_heads, p.queries, p.keys, p.queries};
  return {true, p.batch, p.heads, p.kv_heads, kind.keys, kind.keys, kind.queries};
}

struct Results {
  explicit Results(Attention const& p)
      : out(p.dtype, p.batch * p.queries * p.heads * p.head_dim, 5),
        log_sum(DType::f32, p.batch * p.heads * p.queries, 6),
        d_q(p.dtype, p.batch * p.queries * p.heads * p.head_dim, 7),
        d_k(p.dtype, p.batch * p.keys * p.kv_heads * p.head_dim, 8),
        d_v(p.dtype, p.batch * p.keys * p.kv_heads * p.head_dim, 9) {}

  Attention into(Attention p) const {
    p.out.data = out.data();
    p.log_sum.data = log_sum.data();
    p.d_q.data = d_q.data();
    p.d_k.data = d_k.data();
    p.d_v.data = d_v.data();
    return p;
  }

  TrialTensor out, log_sum, d_q, d_k, d_v;
};

}  // namespace

fused::Problem planned_problem(Launch const& launch, Attention const& p, bool backward) {
  auto const& sees = p.visibility;
  // A plan makes room for dropout whether or not it trains.
  auto const& rate = launch.attrs["dropout"];
  return {.dtype = p.dtype,
          .batch = p.batch,
          .queries = p.queries,
          .keys = p.keys,
          .heads = p.heads,
          .kv_heads = p.kv_heads,
          .head_dim = p.head_dim,
          .longest_document = sees.places == nullptr ? 0 : p.padded_length,
          .scale = p.scale,
          .causal = sees.causal,
          .windowed = sees.window > 0,
          .masked = p.mask != nullptr,
          .stripes = sees.stripes,
          .cached = sees.cached,
          .dropout = rate.is_null() ? p.dropout : rate.number(),
          .backward = backward,
          .repeatable = launch.variant != fused::fast,
          .values_narrower_by = p.head_dim - p.value_dim};
}

std::vector<Attention> by_stripe(Attention const& problem) {
  auto const& sees = problem.visibility;
  auto const reached = sees.window > 0 ? std::min(sees.window, sees.stripes) : sees.stripes;
  std::vector<Attention> parts(reached, problem);
  for (Index back = 0; back < reached; ++back)
    parts[back].visibility.window =
        sees.window > 0 ? ceil_div(sees.window - back, sees.stripes) : 0;
  return parts;
}

FusedShape shape_of(Attention const& p, fused::Problem const& planned,
                    fused::Tiling const& tiling) {
  FusedShape shape{.dtype = p.dtype,
                   .backward = planned.backward,
                   .repeatable = planned.repeatable,
                   .batch = tiling.sequences,
                   .queries = tiling.band,
                   .keys = tiling.keys,
                   .heads = tiling.heads,
                   .kv_heads = tiling.kv_heads,
                   .head_dim = p.head_dim,
                   .scale = p.scale,
                   .causal = p.visibility.causal,
                   .window = p.visibility.window < tiling.keys ? p.visibility.window : 0,
                   .has_lengths = tiling.staged,
                   .dropout = p.dropout};
  auto const operands = operands_of(p);
  for (int name = 0; name < (shape.backward ? Name::log_sum : Name::d_out); ++name) {
    bool const is_key = Name::has_keys(name);
    auto const dense = (is_key ? tiling.kv_heads : tiling.heads) * p.head_dim;
    auto const token = tiling.staged ? dense : operands[name].token_stride;
    shape.strides[name] = {(is_key ? tiling.keys : tiling.queries) * token, token};
  }
  if (!shape.backward) {
    auto const token = tiling.staged ? tiling.heads : p.log_sum.token_stride;
    shape.strides[Name::log_sum] = {tiling.queries * token, token};
  }
  return shape;
}

FusedShape trial_shape(FusedShape const& shape, fused::Tiling const& tiling) {
  auto const kind = kind_of(shape, tiling.has_bands());
  return shape_of(trial_problem(kind), {.backward = shape.backward, .repeatable = shape.repeatable},
                  trial_tiling(kind));
}

std::string FusedAttention::run_group(Launch const& launch, Attention const& problem,
                                      fused::Group const& group) const {
  auto const& planned = group.problem;
  auto const& tiling = group.tiling;
  fused::ScratchLayout const layout(planned, tiling);
  auto const parts = by_stripe(problem);
  for (auto const& part : parts) {
    auto const support = library_.support(shape_of(part, planned, tiling));
    if (!support.refusal.empty()) return support.refusal;
    if (layout.workspace + support.workspace_bytes > std::ssize(launch.scratch))
      return "it wants more workspace than was planned";
  }
  auto const operands = operands_of(problem);
  if (!tiling.staged && !std::all_of(operands.begin(), operands.end(), is_aligned))
    return "an operand is not aligned to 16 bytes";

  AttentionTile tile(problem, tiling, layout, launch.scratch.data(), planned.backward);
  if (group.first_sequence == 0) find_sequences(launch, tile, sequence_count(launch, problem));
  tile.first_sequence = group.first_sequence;
  auto const stripes = problem.visibility.stripes;
  for (; tile.first_kv_head < problem.kv_heads; tile.first_kv_head += tiling.kv_heads) {
    for (Index back = 0; back < std::ssize(parts); ++back) {
      tile.problem = parts[back];
      tile.stripe = (tile.own_stripe + stripes - back) % stripes;
      run_tile(library_, launch, tile, shape_of(parts[back], planned, tiling),
               launch.scratch.subspan(layout.workspace));
    }
  }
  return "";
}

std::string FusedAttention::try_out(Launch const& launch, FusedShape const& kind) const {
  auto p = trial_problem(kind);
  auto const tiling = trial_tiling(kind);
  TrialTensor const q(p.dtype, p.batch * p.queries * p.q.token_stride, 1);
  TrialTensor const k(p.dtype, p.batch * p.keys * p.k.token_stride, 2);
  TrialTensor const v(p.dtype, p.batch * p.keys * p.k.token_stride, 3);
  TrialTensor const d_out(p.dtype, p.batch * p.queries * p.q.token_stride, 4);
  p.q.data = q.data();
  p.k.data = k.data();
  p.v.data = v.data();
  p.d_out.data = d_out.data();

  constexpr std::int64_t scratch_bytes = 16 << 20;
  DeviceMemory const scratch(scratch_bytes, kernel_stream());
  Launch const trial{.scratch = {scratch.data(), scratch_bytes},
                     .space = launch.space,
                     .variant = kind.repeatable ? fused::exact : fused::fast};
  Results const expected(p);
  Results const seen(p);
  portable::attention_forward(trial, expected.into(p));
  portable::attention_backward(trial, expected.into(p));
  for (bool const backward : {false, true}) {
    auto refusal = run_group(trial, seen.into(p), {0, planned_problem(trial, p, backward), tiling});
    if (!refusal.empty()) return refusal;
  }
  for (auto const result :
       {&Results::out, &Results::log_sum, &Results::d_q, &Results::d_k, &Results::d_v}) {
    if (!agree(seen.*result, expected.*result, p.dtype))
      return "it gave a wrong result on a small problem";
  }
  return "";
}

bool FusedAttention::run(Launch const& launch, Attention const& problem, bool backward) {
  auto const planned = planned_problem(launch, problem, backward);
  if (launch.variant == fused::portable ||
      fused::choose(planned, built_target()).variant == fused::portable)
    return false;
  std::string refusal;
  bool failed_trial = false;
  for (auto const& group : fused::groups_of(planned, sequence_count(launch, problem),
                                            launch.step.longer_documents, budget_)) {
    auto const kind = kind_of(shape_of(by_stripe(problem)[0], group.problem, group.tiling),
                              group.tiling.has_bands());
    if (!refusals_.contains(kind)) refusals_[kind] = try_out(launch, kind);
    failed_trial = !refusals_[kind].empty();
    refusal = failed_trial ? refusals_[kind] : run_group(launch, problem, group);
    if (!refusal.empty()) break;
  }
  if (refusal.empty()) return true;
  bool const has_own_masks = !planned.repeatable && problem.dropout > 0;
  if (has_own_masks && !failed_trial) {
    throw std::runtime_error("cuDNN cannot run, because " + refusal +
                             ", and no other kernel has its dropout masks. Set train.attention: "
                             "exact.");
  }
  if (warnings_.insert(refusal).second) warn_dropped("cuDNN's attention", refusal);
  return false;
}

}  // namespace keel::cuda
