#include "kernels/epilogue.hpp"
#include "kernels/families.hpp"
#include "kernels/gemm.hpp"
#include "kernels/loops.hpp"

// The ops that are matrix products.
namespace keel::kernels {
namespace {

/// A dense matrix as it is stored, or its transpose.
struct Operand {
  Matrix matrix;
  Index rows, columns;

  Operand(TensorRef const& tensor, Index stored_rows, Index stored_columns)
      : matrix{tensor.data,
               tensor.type.dtype,
               tensor.row_stride > 0 ? tensor.row_stride : stored_columns,
               false,
               stored_rows * stored_columns,
               tensor.type.encoding},
        rows(stored_rows),
        columns(stored_columns) {}

  Operand turned(bool turn = true) const {
    auto other = *this;
    if (turn) {
      other.matrix.transposed = !matrix.transposed;
      std::swap(other.rows, other.columns);
    }
    return other;
  }
};

Gemm product_into(TensorRef const& out, Operand const& a, Operand const& b, Index batch = 1) {
  return {.m = a.rows,
          .n = b.columns,
          .k = a.columns,
          .a = a.matrix,
          .b = b.matrix,
          .c = Operand(out, a.rows, b.columns).matrix,
          .accumulate = out.accumulate,
          .batch = batch};
}

/// Writes a × b to the launch's output.
void write_product(Launch const& launch, Operand const& a, Operand const& b, Index batch = 1,
                   void const* bias = nullptr) {
  gemm_with_bias(launch, product_into(launch.outputs[0], a, b, batch), bias, launch.scratch);
}

Operand tokens(TensorRef const& tensor) { return {tensor, row_count(tensor), row_width(tensor)}; }

void linear(Launch const& launch) {
  auto const x = tokens(launch.inputs[0]);
  Operand const weight(launch.inputs[1], row_width(launch.outputs[0]), x.columns);
  write_product(launch, x, weight.turned(), 1,
                launch.inputs.size() > 2 ? launch.inputs[2].data : nullptr);
}

void linear_input_gradient(Launch const& launch) {
  auto const dy = tokens(launch.inputs[0]);
  write_product(launch, dy, {launch.inputs[1], dy.columns, row_width(launch.outputs[0])});
}

void linear_weight_gradient(Launch const& launch) {
  write_product(launch, tokens(launch.inputs[0]).turned(), tokens(launch.inputs[1]));
}

void bias_and_weight_gradients(Launch const& launch) {
  auto const& bias = launch.outputs[0];
  auto const product =
      product_into(launch.outputs[1], tokens(launch.inputs[0]).turned(), tokens(launch.inputs[1]));
  Index const sum_bytes = round_up(4 * count(bias), 256);
  auto const* const sums = scratch_of<float>(launch, sum_bytes);
  if (!gemm_with(launch, product, {Epilogue::Kind::row_sums, sums},
                 launch.scratch.subspan(sum_bytes))) {
    add_bias_gradient(launch);
    return gemm(launch, product);
  }
  bool const accumulate = bias.accumulate;
  for_each_element(
      launch, "add_bias.gradient", count(bias),
      KOKKOS_LAMBDA(Index, float sum, float& total) { total = accumulate ? total + sum : sum; },
      sums, updated(data<float>(bias)));
}

void input_and_gelu_gradients(Launch const& launch) {
  auto const& out = launch.outputs[0];
  auto const dy = tokens(launch.inputs[0]);
  auto const product = product_into(out, dy, {launch.inputs[1], dy.columns, row_width(out)});
  Epilogue const slope{Epilogue::Kind::gelu_gradient, launch.inputs[2].data};
  if (gemm_with(launch, product, slope, launch.scratch)) return;
  gemm(launch, product);
  std::array const operands = {out, launch.inputs[2]};
  Launch in_place = launch;
  in_place.inputs = operands;
  gelu_tanh_gradient(in_place);
}

/// matmul's operands. With one matrix for b, a's outer dimensions count as more rows.
struct Matmul {
  Matmul(Launch const& launch, TensorRef const& a_ref, TensorRef const& b_ref,
         TensorRef const& y_ref)
      : stack(b_ref.type.shape.size() - 2),
        batch(extent(b_ref, 0, stack)),
        a(matrices(a_ref).turned(launch.attrs["transpose_a"].boolean())),
        b(matrices(b_ref).turned(launch.attrs["transpose_b"].boolean())),
        y(matrices(y_ref)) {}

  Operand matrices(TensorRef const& tensor) const {
    return {tensor, extent(tensor, stack, tensor.type.shape.size() - 1), last_dim(tensor)};
  }

  /// Writes left × right as the gradient of `of`, which may be stored transposed.
  void write_gradient(Launch const& launch, Operand const& of, Operand const& left,
                      Operand const& right) const {
    if (of.matrix.transposed) return write_product(launch, right.turned(), left.turned(), batch);
    write_product(launch, left, right, batch);
  }

  std::size_t stack;
  Index batch;
  Operand a, b, y;
};

void matmul(Launch const& launch) {
  Matmul const op(launch, launch.inputs[0], launch.inputs[1], launch.outputs[0]);
  write_product(launch, op.a, op.b, op.batch);
}

void matmul_a_gradient(Launch const& launch) {
  Matmul const op(launch, launch.outputs[0], launch.inputs[1], launch.inputs[0]);
  op.write_gradient(launch, op.a, op.y, op.b.turned());
}

void matmul_b_gradient(Launch const& launch) {
  Matmul const op(launch, launch.inputs[1], launch.outputs[0], launch.inputs[0]);
  op.write_gradient(launch, op.b, op.a.turned(), op.y);
}

}  // namespace

void add_linear_kernels(Registry& registry) {
  registry.add_kernel("linear", linear);
  registry.add_kernel("linear+bias", linear);
  registry.add_kernel("linear.input_gradient", linear_input_gradient);
  registry.add_kernel("linear.weight_gradient", linear_weight_gradient);
  registry.add_kernel("add_bias.gradient.then.linear.weight_gradient", bias_and_weight_gradients);
  registry.add_kernel("linear.input_gradient.into.gelu_tanh.gradient", input_and_gelu_gradients);
  registry.add_kernel("matmul", matmul);
  registry.add_kernel("matmul.a_gradient", matmul_a_gradient);
  registry.add_kernel("matmul.b_gradient", matmul_b_gradient);
}

}  // namespace keel::kernels
