// A sink is one more score in each query's softmax, whose value is zero.

#include "kernels/attention.hpp"
#include "kernels/loops.hpp"
#include "kernels/math.hpp"

namespace keel {
namespace kernels {

template <class T>
void join_sinks(Launch const& launch, TensorRef const& of_heads) {
  auto const* sinks = data<T>(of_heads);
  auto* out = data<T>(launch.outputs[0]);
  auto* log_sums = data<float>(launch.outputs[1]);
  Index const heads = count(of_heads);
  Index const width = last_dim(launch.outputs[0]);
  Index const queries = line_count(launch.outputs[0]);
  for_each_row(
      launch, "attention.sinks", queries, width, KOKKOS_LAMBDA(Row const& row) {
        float const share = math::sigmoid(log_sums[row.index] - sinks[row.index % heads]);
        each_element(
            row, width, [&](Index, T& y) { y = y * share; }, updated(out + row.index * width));
      });
  for_each(
      launch, "attention.sink_sums", queries, KOKKOS_LAMBDA(Index i) {
        float const sink = sinks[i % heads];
        log_sums[i] = fmaxf(log_sums[i], sink) + log1pf(expf(-fabsf(log_sums[i] - sink)));
      });
}

template <class T>
void sum_sink_gradient(Launch const& launch) {
  auto const* d_out = data<T>(launch.inputs[0]);
  auto const* sinks = data<T>(launch.inputs[1]);
  auto const* out = data<T>(launch.inputs[2]);
  auto const* log_sums = data<float>(launch.inputs[3]);
  Index const heads = count(launch.outputs[0]);
  Index const width = last_dim(launch.inputs[0]);
  Index const tokens = extent(launch.inputs[0], 0, 2);
  Index const room = round_up(scratch::row_sum_bytes(tokens, heads), 256);
  float* const terms = scratch_of<float>(launch, room + 4 * tokens * heads) + room / 4;
  for_each_row(
      launch, "attention.sink_terms", tokens * heads, width, KOKKOS_LAMBDA(Row const& row) {
        Index const at = row.index * width;
        float const along = sum_elements(
            row, width, [](Index, T d, T y) { return d * y; }, d_out + at, out + at);
        float const chance = math::exp(sinks[row.index % heads] - log_sums[row.index]);
        row.once([&] { terms[row.index] = -chance * along; });
      });
  sum_rows(
      launch, "attention.sink_gradient", tokens, launch.outputs[0],
      KOKKOS_LAMBDA(Index, Index, float term) { return term; }, static_cast<float const*>(terms));
}

}  // namespace kernels

void add_sinks(Launch const& launch) {
  auto const sinks = find_operand(launch.attrs, launch.inputs.size(), "sinks");
  if (!sinks || count(launch.outputs[0]) == 0) return;
  with_float_type(launch.inputs[0].type.dtype, [&](auto zero) {
    kernels::join_sinks<decltype(zero)>(launch, launch.inputs[*sinks]);
  });
}

void sink_gradient(Launch const& launch) {
  with_float_type(launch.inputs[0].type.dtype,
                  [&](auto zero) { kernels::sum_sink_gradient<decltype(zero)>(launch); });
}

}  // namespace keel
