// Reads an attention launch, and hands it to the kernels that suit this build.

#include "kernels/attention.hpp"

#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "kernels/vendor.hpp"

namespace keel {
namespace kernels {
namespace {

HeadsRef heads_of(TensorRef const& tensor) {
  return {tensor.data, extent(tensor, 2, tensor.type.shape.size())};
}

/// q (0), k (1) or v (2) of one packed tensor or of three.
HeadsRef part_of(std::span<TensorRef const> tensors, int part) {
  if (tensors.size() == 3) return heads_of(tensors[part]);
  auto heads = heads_of(tensors[0]);
  heads.data =
      data<std::byte>(tensors[0]) + part * heads.token_stride / 3 * size_of(tensors[0].type.dtype);
  return heads;
}

Attention describe(Launch const& launch, std::span<TensorRef const> inputs,
                   std::span<TensorRef const> outputs) {
  auto const& out = outputs[0];
  auto const& shape = out.type.shape;
  auto const& attrs = launch.attrs;
  auto const qkv = inputs.first(required_operands(attrs, inputs.size()));
  auto const& kv_shape = qkv.size() == 3 ? qkv[1].type.shape : shape;
  auto const optional = [&](char const* name) {
    auto const index = find_operand(attrs, inputs.size(), name);
    return index ? inputs[*index].data : nullptr;
  };
  auto const integer = [&](char const* name, Index unset) {
    return attrs[name].is_null() ? unset : attrs[name].integer();
  };
  if (count(outputs[1]) < shape[0] * shape[1] * shape[2])
    throw std::logic_error("attention's two outputs have to be split on the same dimension");
  Index const head_dim = last_dim(qkv[0]);
  bool const scaled = !launch.attrs["scale"].is_null();
  return {.dtype = out.type.dtype,
          .batch = shape[0],
          .queries = shape[1],
          .keys = kv_shape[1],
          .heads = shape[2],
          .kv_heads = kv_shape[2],
          .head_dim = head_dim,
          .value_dim = shape[3],
          .scale = scaled ? number(launch, "scale") : 1 / std::sqrt(static_cast<float>(head_dim)),
          .visibility = {.causal = attrs["causal"].boolean(),
                         .window = integer("window", 0),
                         .places = static_cast<Place const*>(optional("places")),
                         .stripes = integer("stripes", 1),
                         .first_query = out.offset[1]},
          .q = part_of(qkv, 0),
          .k = part_of(qkv, 1),
          .v = part_of(qkv, 2),
          .out = heads_of(out),
          .log_sum = {outputs[1].data, shape[2]},
          .mask = static_cast<std::int32_t const*>(optional("mask")),
          .dropout = launch.step.training ? number(launch, "dropout") : 0,
          .first_example = launch.step.first_example + out.offset[0],
          .first_head = out.offset[2],
          .padded_length = padded_length(attrs, 0)};
}

/// Copies the new tokens' keys, or values, to their rows in a cache.
template <class T>
void remember(Launch const& launch, Attention const& problem, HeadsRef fresh, HeadsRef cache) {
  auto const* places = problem.visibility.places;
  for_each_row(
      launch, "attention.cache", problem.queries, cache.token_stride,
      KOKKOS_LAMBDA(Row const& row) {
        auto const* from = static_cast<T const*>(fresh.data) + row.index * fresh.token_stride;
        Index const own = key_row(problem, 0, row.index, places[row.index].index);
        auto* to = static_cast<T*>(cache.data) + own * cache.token_stride;
        row.each(cache.token_stride, [&](Index j) { to[j] = from[j]; });
      });
}

/// If the node has a cache, adds to it, and makes it the problem's keys and values.
void use_cache(Launch const& launch, Attention& problem) {
  auto const operand = [&](char const* name) {
    auto const index = find_operand(launch.attrs, launch.inputs.size(), name);
    return index ? &launch.inputs[*index] : nullptr;
  };
  auto const* const rows = operand("cache_rows");
  if (rows == nullptr) return;
  problem.cache_rows = data<std::int32_t>(*rows);
  problem.keys = last_dim(*rows);
  problem.visibility.cached = true;
  for (auto const& part : {std::pair{"key_cache", &problem.k}, {"value_cache", &problem.v}}) {
    auto const& tensor = *operand(part.first);
    HeadsRef const cache{tensor.data, extent(tensor, 1, 3)};
    with_float_type(problem.dtype, [&](auto zero) {
      remember<decltype(zero)>(launch, problem, *part.second, cache);
    });
    *part.second = cache;
  }
}

void attention(Launch const& launch) {
  if (count(launch.outputs[0]) == 0) return;
  auto problem = attention_of(launch);
  use_cache(launch, problem);
#ifdef KOKKOS_ENABLE_CUDA
  if (!cuda::attention_forward(launch, problem)) portable::attention_forward(launch, problem);
#else
  cpu::attention_forward(launch, problem);
#endif
}

void attention_gradient(Launch const& launch) {
  if (count(launch.inputs[0]) == 0) return;
  auto const problem = attention_gradient_of(launch);
#ifdef KOKKOS_ENABLE_CUDA
  if (!cuda::attention_backward(launch, problem)) portable::attention_backward(launch, problem);
#else
  cpu::attention_backward(launch, problem);
#endif
}

}  // namespace

void add_attention_kernels(Registry& registry) {
  registry.add_kernel("attention", [](Launch const& launch) {
    attention(launch);
    add_sinks(launch);
  });
  registry.add_kernel("attention.sink_gradient", sink_gradient);
  registry.add_kernel("attention.gradient", attention_gradient);
}

}  // namespace kernels

Attention attention_of(Launch const& launch) {
  return kernels::describe(launch, launch.inputs, launch.outputs);
}

Attention attention_gradient_of(Launch const& launch) {
  auto problem = kernels::describe(launch, launch.inputs.subspan(1, launch.inputs.size() - 3),
                                   launch.inputs.last(2));
  problem.d_out = kernels::heads_of(launch.inputs[0]);
  problem.d_q = kernels::part_of(launch.outputs, 0);
  problem.d_k = kernels::part_of(launch.outputs, 1);
  problem.d_v = kernels::part_of(launch.outputs, 2);
  return problem;
}

}  // namespace keel
