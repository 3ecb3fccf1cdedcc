#pragma once

#include <keel/gemm.hpp>
#include <vector>

/// The two ways to multiply matrices on a GPU. Sizes are never 0.
namespace keel::cuda {

void cublas_gemm(Gemm const& product, std::span<std::byte> workspace, bool tf32);
/// Overwrites c with the product plus a row. False, having done nothing, if there is no kernel.
bool cublas_gemm_with_bias(Gemm const& product, void const* bias, std::span<std::byte> workspace,
                           bool tf32);
/// Makes cuBLAS take the memory that it keeps for itself.
void start_cublas();

/// Tensor cores want 16-byte multiples along stored rows. Where rows are padded to one but their
/// length is odd, this gives the product in two parts: the last few columns, then the rest.
std::vector<Gemm> aligned_parts(Gemm const& product);

/// One thread for each element: slow, but free of any library.
void portable_gemm(Launch const& launch, Gemm const& product);

/// Compares the two on small products of `input` matrices, in every transposition.
bool cublas_agrees(Launch const& launch, DType input, DType output, std::span<std::byte> workspace);

}  // namespace keel::cuda
