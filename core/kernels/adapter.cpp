#include <keel/gemm.hpp>

#include "kernels/families.hpp"
#include "kernels/loops.hpp"
#include "ops/adapter_scratch.hpp"

namespace keel::kernels {
namespace adapter {

Matrix rows_of(TensorRef const& tensor, bool transposed = false) {
  return {tensor.data, tensor.type.dtype, row_width(tensor), transposed};
}

template <class T>
void copy(Launch const& launch, void const* source, void* target, Index elements, bool adds) {
  auto const* from = static_cast<T const*>(source);
  auto* to = static_cast<T*>(target);
  if (adds) {
    for_each(
        launch, "adapter.add", elements, KOKKOS_LAMBDA(Index i) { to[i] = to[i] + from[i]; });
  } else {
    for_each(
        launch, "adapter.copy", elements, KOKKOS_LAMBDA(Index i) { to[i] = from[i]; });
  }
}

/// Several weights as one matrix at the start of the scratch. The rest is left for their product.
struct Stack {
  Stack(Launch const& launch, DType dtype, Index rows, Index columns)
      : matrix{scratch_of<std::byte>(launch, scratch::stack_bytes(rows, columns)), dtype, columns},
        rest(launch.scratch.subspan(scratch::stack_bytes(rows, columns))) {}

  Matrix matrix;
  std::span<std::byte> rest;
};

template <class T>
Stack stacked_weights(Launch const& launch, Index rows, Index columns) {
  Stack const stack(launch, launch.inputs[0].type.dtype, rows, columns);
  auto* next = static_cast<T*>(stack.matrix.data);
  for (auto const& weight : launch.inputs.subspan(1)) {
    copy<T>(launch, weight.data, next, count(weight), false);
    next += count(weight);
  }
  return stack;
}

template <class T>
void stacked_linear(Launch const& launch) {
  auto const& x = launch.inputs[0];
  auto const& y = launch.outputs[0];
  auto stack = stacked_weights<T>(launch, row_width(y), row_width(x));
  stack.matrix.transposed = true;
  gemm(launch, {row_count(x), row_width(y), row_width(x), rows_of(x), stack.matrix, rows_of(y)},
       stack.rest);
}

template <class T>
void stacked_input_gradient(Launch const& launch) {
  auto const& dy = launch.inputs[0];
  auto const& dx = launch.outputs[0];
  auto const stack = stacked_weights<T>(launch, row_width(dy), row_width(dx));
  gemm(launch,
       {row_count(dy), row_width(dx), row_width(dy), rows_of(dy), stack.matrix, rows_of(dx), 1,
        dx.accumulate},
       stack.rest);
}

void stacked_weight_gradient(Launch const& launch) {
  auto const& dy = launch.inputs[0];
  auto const& x = launch.inputs[1];
  Stack const stack(launch, DType::f32, row_width(dy), row_width(x));
  gemm(launch,
       {row_width(dy), row_width(x), row_count(x), rows_of(dy, true), rows_of(x), stack.matrix},
       stack.rest);
  auto const* next = static_cast<float const*>(stack.matrix.data);
  for (auto const& gradient : launch.outputs) {
    copy<float>(launch, next, gradient.data, count(gradient), gradient.accumulate);
    next += count(gradient);
  }
}

template <class T>
void add_linear(Launch const& launch) {
  auto const& x = launch.inputs[0];
  auto const& y = launch.outputs[0];
  if (y.data != launch.inputs[2].data)
    copy<T>(launch, launch.inputs[2].data, y.data, count(y), false);
  Matrix const weight{launch.inputs[1].data, x.type.dtype, row_width(x), true};
  gemm(launch, {row_count(x), row_width(y), row_width(x), rows_of(x), weight, rows_of(y), 1, true});
}

}  // namespace adapter

void add_adapter_kernels(Registry& registry) {
  registry.add_kernel("stacked_linear", KEEL_TYPED(adapter::stacked_linear, inputs[0]));
  registry.add_kernel("stacked_linear.input_gradient",
                      KEEL_TYPED(adapter::stacked_input_gradient, inputs[0]));
  registry.add_kernel("stacked_linear.weight_gradient", adapter::stacked_weight_gradient);
  registry.add_kernel("add_linear", KEEL_TYPED(adapter::add_linear, inputs[0]));
}

}  // namespace keel::kernels
