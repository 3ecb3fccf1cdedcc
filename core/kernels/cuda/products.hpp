#pragma once

#include <keel/gemm.hpp>

/// The two ways to multiply matrices on a GPU. Sizes are never 0.
namespace keel::cuda {

void cublas_gemm(Gemm const& product, std::span<std::byte> workspace, bool tf32);

/// One thread for each element: slow, but free of any library.
void portable_gemm(Launch const& launch, Gemm const& product);

/// Compares the two on small products of `input` matrices, in every transposition.
bool cublas_agrees(Launch const& launch, DType input, DType output, std::span<std::byte> workspace);

}  // namespace keel::cuda
