#include "kernels/cpu/instructions.hpp"

#include <cstdlib>
#include <keel/error.hpp>
#include <string>

#include "kernels/cpu/amx.hpp"
#include "kernels/vendor.hpp"

namespace keel::cpu {
namespace {

#if defined(__AVX512F__)
constexpr char const* vectors = "AVX-512";
#elif defined(__AVX2__)
constexpr char const* vectors = "AVX2";
#elif defined(__AVX__)
constexpr char const* vectors = "AVX";
#elif defined(__ARM_NEON)
constexpr char const* vectors = "Neon";
#else
constexpr char const* vectors = "baseline instructions";
#endif

#if defined(__AVX512BF16__)
constexpr char const* dot_instruction = "AVX512-BF16";
#elif defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
constexpr char const* dot_instruction = "Arm's BF16";
#else
constexpr char const* dot_instruction = nullptr;
#endif

Instructions choose() {
  char const* const set = std::getenv("KEEL_BF16");
  std::string const named = set == nullptr ? "" : set;
  if (named == "pairs") return Instructions::pairs;
  if (named == "fp32") return Instructions::floats;
  if (named == "amx") {
    if (!built_for_amx() || claim_amx()) return Instructions::amx;
    throw InputError("KEEL_BF16 is 'amx', but this system grants no AMX registers. Unset it.");
  }
  if (!named.empty())
    throw InputError("KEEL_BF16 is '" + named + "'. Use amx, pairs or fp32, or unset it.");
  if (claim_amx()) return Instructions::amx;
  return dot_instruction != nullptr ? Instructions::pairs : Instructions::floats;
}

}  // namespace

Instructions instructions_for(DType dtype) {
  if (dtype != DType::bf16) return Instructions::floats;
  static Instructions const chosen = choose();
  return chosen;
}

std::string describe_products(DType dtype) {
  std::string const own = vectors;
  auto const instructions = instructions_for(dtype);
  if (instructions == Instructions::floats) return dtype == DType::f32 ? own : own + " in fp32";
  if (instructions == Instructions::amx) return built_for_amx() ? "AMX" : own + ", imitating AMX";
  return dot_instruction != nullptr ? dot_instruction : own + ", imitating bf16 instructions";
}

}  // namespace keel::cpu
