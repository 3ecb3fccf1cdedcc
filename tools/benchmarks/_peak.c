// Multiplies and adds in registers on all cores, and prints a line for each stretch of that.

#include <omp.h>
#include <stdio.h>

#ifdef __AVX512F__
enum { lanes = 16 };
#else
enum { lanes = 8 };
#endif
// Enough independent sums to hide the instruction's latency.
enum { sums = 12, repeats = 1000000 };
typedef float Vector __attribute__((vector_size(4 * lanes)));

static float volatile unknown = 0.5F;

static float work(void) {
  Vector const factor = (Vector){0} + unknown;
  Vector sum[sums];
  for (int i = 0; i < sums; ++i) sum[i] = factor * (float)i;
  for (int repeat = 0; repeat < repeats; ++repeat) {
#pragma GCC unroll 12
    for (int i = 0; i < sums; ++i) sum[i] = sum[i] * factor + factor;
  }
  for (int i = 1; i < sums; ++i) sum[0] += sum[i];
  return sum[0][0] + sum[0][lanes - 1];
}

int main(void) {
  enum { pieces_a_thread = 8 };
  int const pieces = pieces_a_thread * omp_get_max_threads();
  for (;;) {
    double const began = omp_get_wtime();
    float total = 0;
#pragma omp parallel for schedule(dynamic) reduction(+ : total)
    for (int piece = 0; piece < pieces; ++piece) total += work();
    printf("{\"seconds\": %g, \"flops\": %g, \"total\": %g}\n", omp_get_wtime() - began,
           2.0 * lanes * sums * repeats * pieces, total);
    fflush(stdout);
  }
}
