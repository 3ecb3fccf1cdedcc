#pragma once

#include <keel/gemm.hpp>
#include <vector>

#include "kernels/epilogue.hpp"

/// The two ways to multiply matrices on a GPU. Sizes are never 0.
namespace keel::cuda {

void cublas_gemm(Gemm const& product, std::span<std::byte> workspace, bool tf32);
/// False, having done nothing, if cuBLASLt has no kernel for it.
bool cublas_gemm_with(Gemm const& product, Epilogue const& epilogue, std::span<std::byte> workspace,
                      bool tf32);
/// As gemm_by_tables in kernels/gemm.hpp.
void cublas_gemm_by_tables(Gemm const& products, std::span<std::byte> workspace, bool tf32);
/// Whether that has agreed with the portable product, with the launch's scratch as its workspace.
bool trusts_tables(Launch const& launch, DType input);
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
