// Stops a binary whose kernels need instructions that this processor lacks. The file is compiled
// with the kernels' flags, so the compiler's macros say what they need. Its one function runs
// before any other initialiser, and calls nothing that may have been compiled with those flags.

#include <unistd.h>

#include <cstdio>

#if defined(__x86_64__)
#define KEEL_ON_ANY_PROCESSOR target("arch=x86-64,no-sse3,no-bmi,no-bmi2")
#define KEEL_NEED(name) \
  if (!__builtin_cpu_supports(name)) lacking = name
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#define KEEL_ON_ANY_PROCESSOR target("arch=armv8-a")
#define KEEL_NEED(name, word, bit) \
  if ((getauxval(word) & (bit)) == 0) lacking = name
#endif

#ifdef KEEL_ON_ANY_PROCESSOR
namespace {

/// The oldest instructions come last, so that the message names the most basic one that is lacking.
__attribute__((constructor(101), KEEL_ON_ANY_PROCESSOR)) void check_processor() {
  char const* lacking = nullptr;
#ifdef __x86_64__
  __builtin_cpu_init();
#endif
#if defined(__AVX512FP16__) && __GNUC__ >= 12
  KEEL_NEED("avx512fp16");
#endif
#if defined(__AVXVNNI__) && __GNUC__ >= 12
  KEEL_NEED("avxvnni");
#endif
#ifdef __GFNI__
  KEEL_NEED("gfni");
#endif
#ifdef __AVX512BF16__
  KEEL_NEED("avx512bf16");
#endif
#ifdef __AVX512BITALG__
  KEEL_NEED("avx512bitalg");
#endif
#ifdef __AVX512VPOPCNTDQ__
  KEEL_NEED("avx512vpopcntdq");
#endif
#ifdef __AVX512VBMI2__
  KEEL_NEED("avx512vbmi2");
#endif
#ifdef __AVX512VBMI__
  KEEL_NEED("avx512vbmi");
#endif
#ifdef __AVX512VNNI__
  KEEL_NEED("avx512vnni");
#endif
#ifdef __AVX512BW__
  KEEL_NEED("avx512bw");
#endif
#ifdef __AVX512DQ__
  KEEL_NEED("avx512dq");
#endif
#ifdef __AVX512VL__
  KEEL_NEED("avx512vl");
#endif
#ifdef __AVX512F__
  KEEL_NEED("avx512f");
#endif
#ifdef __FMA4__
  KEEL_NEED("fma4");
#endif
#ifdef __SSE4A__
  KEEL_NEED("sse4a");
#endif
#ifdef __BMI2__
  KEEL_NEED("bmi2");
#endif
#ifdef __FMA__
  KEEL_NEED("fma");
#endif
#ifdef __AVX2__
  KEEL_NEED("avx2");
#endif
#ifdef __AVX__
  KEEL_NEED("avx");
#endif
#ifdef __SSE4_2__
  KEEL_NEED("sse4.2");
#endif
#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) && defined(HWCAP2_BF16)
  KEEL_NEED("bf16", AT_HWCAP2, HWCAP2_BF16);
#endif
#if defined(__ARM_FEATURE_SVE2) && defined(HWCAP2_SVE2)
  KEEL_NEED("sve2", AT_HWCAP2, HWCAP2_SVE2);
#endif
#if defined(__ARM_FEATURE_SVE) && defined(HWCAP_SVE)
  KEEL_NEED("sve", AT_HWCAP, HWCAP_SVE);
#endif
#if defined(__ARM_FEATURE_DOTPROD) && defined(HWCAP_ASIMDDP)
  KEEL_NEED("dotprod", AT_HWCAP, HWCAP_ASIMDDP);
#endif
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC) && defined(HWCAP_ASIMDHP)
  KEEL_NEED("fp16", AT_HWCAP, HWCAP_ASIMDHP);
#endif
#if defined(__ARM_FEATURE_ATOMICS) && defined(HWCAP_ATOMICS)
  KEEL_NEED("lse", AT_HWCAP, HWCAP_ATOMICS);
#endif
  if (lacking == nullptr) return;
  std::fprintf(stderr,
               "This Keel was built for a processor with %s, which this one lacks. Build it on "
               "this machine, or name this processor with tools/build -Dmarch=NAME.\n",
               lacking);
  _exit(1);
}

}  // namespace
#endif
