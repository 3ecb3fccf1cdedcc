#pragma once

#include <keel/gemm.hpp>
#include <string>

#include "kernels/attention.hpp"
#include "kernels/epilogue.hpp"

/// What a CUDA build takes from NVIDIA's libraries. Sizes are never 0 here.
namespace keel::cuda {

void start_libraries();

/// `scratch` is the library's workspace, of at least gemm_scratch_bytes.
void gemm(Launch const& launch, Gemm const& product, std::span<std::byte> scratch);

/// Overwrites c with the product plus a row, in one kernel. False if cuBLASLt has none for it.
bool gemm_with_bias(Launch const& launch, Gemm const& product, void const* bias,
                    std::span<std::byte> scratch);

bool gemm_with(Launch const& launch, Gemm const& product, Epilogue const& epilogue,
               std::span<std::byte> scratch);

/// These return false, having written nothing, where the portable kernels must run instead.
bool attention_forward(Launch const& launch, Attention const& problem);
bool attention_backward(Launch const& launch, Attention const& problem);

}  // namespace keel::cuda

/// What a CPU build has in their place.
namespace keel::cpu {

/// `bias`, if any, is a row in c's dtype that each row of the product starts from.
void packed_gemm(Launch const& launch, Gemm const& product, void const* bias,
                 std::span<std::byte> scratch);

/// How many of so many threads get a share of it.
std::int64_t packed_gemm_threads(Gemm const& product, std::int64_t threads);

std::string describe_products(DType dtype);

void attention_forward(Launch const& launch, Attention const& problem);
void attention_backward(Launch const& launch, Attention const& problem);

}  // namespace keel::cpu
