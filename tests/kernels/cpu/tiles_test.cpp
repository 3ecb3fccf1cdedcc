// It needs only the tiles' own files, so that tools/processors can run it on an emulated Arm.

#include <doctest/doctest.h>

#include <keel/half.hpp>
#include <vector>

#include "kernels/cpu/amx.hpp"
#include "kernels/cpu/pairs.hpp"

namespace keel::cpu {
namespace {

/// Small whole numbers, whose sums are exact in any order. Around them lies NaN.
struct Operand {
  Operand(Index rows, Index columns, bool is_transposed, Index offset)
      : transposed(is_transposed),
        first(offset),
        stride((transposed ? rows : columns) + 2),
        elements(first + ((transposed ? columns : rows) + 1) * stride, __builtin_nanf("")) {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < columns; ++j)
        at(i, j) = static_cast<float>((7 * i + 3 * j + i * j + rows) % 11 - 5);
    }
  }

  BFloat16& at(Index i, Index j) {
    return elements[first + (transposed ? j * stride + i : i * stride + j)];
  }
  Stored stored() { return {&elements[first], DType::bf16, stride}; }

  bool transposed;
  Index first, stride;
  std::vector<BFloat16> elements;
};

void check_exact_products(Instructions instructions, Index m, Index n) {
  for (Index const k : {1, 18, 48, 141}) {
    for (int form = 0; form < 8; ++form) {
      INFO(m, " x ", n, " x ", k, ", form ", form);
      Operand a(m, k, form % 2 == 1, form / 4);
      Operand b(k, n, form % 4 >= 2, form / 4);
      std::vector<float> left(2 * (m + tile_rows) * k);
      std::vector<float> right(2 * (n + tile_columns) * k);
      // The last column is not the product's.
      std::vector<float> c(m * (n + 1), 3);
      auto expected = c;
      auto result = form % 3 == 0 ? Result{c.data(), n + 1} : Result::added_to(c.data(), n + 1);
      result.alpha = form % 5 < 2 ? 1 : -2;
      multiply(m, n, k, pack_left_pairs(instructions, a.stored(), a.transposed, m, k, left.data()),
               pack_right_pairs(b.stored(), b.transposed, k, n, right.data()), result);
      for (Index i = 0; i < m * n; ++i) {
        float& sum = expected[i + i / n];
        if (result.start == nullptr) sum = 0;
        for (Index p = 0; p < k; ++p) sum += result.alpha * a.at(i / n, p) * b.at(p, i % n);
      }
      CHECK((c == expected));
    }
  }
}

void check_exact_products(Instructions instructions) {
  check_exact_products(instructions, 103, 45);
  check_exact_products(instructions, 64, 64);
  check_exact_products(instructions, 1, 33);
}

}  // namespace

TEST_SUITE("kernels.tiles") {
  TEST_CASE("bf16 in pairs gives exact products, at odd sizes and addresses too") {
    check_exact_products(Instructions::pairs);
  }

  TEST_CASE("so does AMX, or its imitation") {
    // A case that asserts nothing is counted as skipped.
    if (built_for_amx() && !claim_amx()) return;
    check_exact_products(Instructions::amx);
  }
}

}  // namespace keel::cpu
