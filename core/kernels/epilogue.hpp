#pragma once

#include <keel/gemm.hpp>

namespace keel {

/// What a GPU can do in the same kernel as a product.
struct Epilogue {
  enum class Kind {
    bias,           // adds a row, in c's dtype, to each of c's
    row_sums,       // overwrites an fp32 vector with the sums of a's rows; c is fp32 too
    gelu_gradient,  // multiplies c by the slope of gelu_tanh at a matrix laid out like c
  };
  Kind kind;
  void const* operand;
};

/// False, having done nothing, where the product and the rest have to run apart.
bool gemm_with(Launch const& launch, Gemm const& product, Epilogue const& epilogue,
               std::span<std::byte> scratch);

// The kernels for that rest.
void add_bias_gradient(Launch const& launch);
void gelu_tanh_gradient(Launch const& launch);

}  // namespace keel
