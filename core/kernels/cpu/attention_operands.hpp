#pragma once

#include <algorithm>

#include "kernels/cpu/pairs.hpp"
#include "ops/scratch.hpp"

/// The operands of attention's products: in fp32 or, for bf16 instructions, in pairs.
namespace keel::cpu {

constexpr Index tallest_strip = std::max(scratch::query_tile, scratch::amx_query_tile);

/// A row of `width` for each query. It takes that many floats for an even number of queries.
class QueryRows {
 public:
  QueryRows(float* data, Index queries, Index width, Instructions instructions)
      : data_(data), queries_(queries), width_(width), instructions_(instructions) {}

  /// In fp32, whatever the products take.
  void widen(Stored const& source, Index columns, float factor = 1) const {
    if (columns != width_) std::fill_n(data_, queries_ * width_, 0.0F);
    load(source, queries_, columns, data_, width_, factor);
  }

  /// For products in pairs: `as_right` needs a second copy.
  void pair(Stored const& source, Index columns, bool as_right) const {
    pair_along(source, queries_, columns, data_, width_ / 2);
    if (!as_right) return;
    if (columns != width_) std::fill_n(down(), words_for(queries_) * width_, 0.0F);
    pair_down(source, queries_, columns, down(), width_);
  }

  float* row(Index query) const { return data_ + query * width_; }

  /// The rows from an even `query` on.
  Left as_left(Index query) const {
    if (instructions_ == Instructions::floats) return Left::rows(row(query), width_);
    return Left::rows(data_ + query * width_ / 2, width_ / 2).made_for(instructions_);
  }
  Right as_right(Index query) const {
    if (instructions_ == Instructions::floats) return Right::rows(row(query), width_);
    return Right::rows(down() + query / 2 * width_, width_);
  }

 private:
  float* down() const { return data_ + queries_ * width_ / 2; }

  float* data_;
  Index queries_, width_;
  Instructions instructions_;
};

/// Hands a tile of fp32 scores to one product. In pairs, that is a rounded copy.
class ScoreOperand {
 public:
  ScoreOperand(Index stride, Instructions instructions)
      : stride_(stride), instructions_(instructions) {}

  Left plain(float* scores, Index rows, Index columns) {
    if (instructions_ == Instructions::floats) return Left::rows(scores, stride_);
    pair_along({scores, DType::f32, stride_}, rows, columns, words_, scratch::key_tile / 2);
    return Left::rows(words_, scratch::key_tile / 2).made_for(instructions_);
  }

  Left transposed(float* scores, Index rows, Index columns) {
    if (instructions_ == Instructions::floats) return Left::columns(scores, stride_);
    if (instructions_ == Instructions::amx) {
      pair_down_turned({scores, DType::f32, stride_}, rows, columns, words_, tallest_strip / 2);
      return Left::rows(words_, tallest_strip / 2).made_for(instructions_);
    }
    pair_down({scores, DType::f32, stride_}, rows, columns, words_, scratch::key_tile);
    return Left::columns(words_, scratch::key_tile).made_for(instructions_);
  }

 private:
  Index stride_;
  Instructions instructions_;
  alignas(64) float words_[tallest_strip * scratch::key_tile / 2];
};

}  // namespace keel::cpu
