#include "recurrent_references.hpp"

#include <cmath>

namespace keel::test::recurrent {
namespace {

std::vector<double> unit(Array const& x, Index row, double eps) {
  auto const first = x.values.begin() + row * x.dim(3);
  std::vector<double> values(first, first + x.dim(3));
  double square = eps;
  for (double const value : values) square += value * value;
  for (double& value : values) value /= std::sqrt(square);
  return values;
}

}  // namespace

void causal_conv(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = in[1].dim(-1);
  Index const features = in[1].size() / width;
  for (Index i = 0; i < out[0].size(); ++i) {
    Index const position = i / features % in[0].dim(1);
    for (Index tap = 0; tap < width; ++tap) {
      Index const lag = width - 1 - tap;
      if (lag > position) continue;
      out[0].values[i] +=
          in[1].values[i % features * width + tap] * in[0].values[i - lag * features];
    }
  }
}

void delta_rule(Value const& attrs, Arrays const& in, Arrays& out) {
  auto const& v = in[2];
  Index const key_dim = in[0].dim(3);
  Index const group = v.dim(2) / in[0].dim(2);
  double const eps = attrs["eps"].number();
  std::vector<double> memories;
  for (Index at = 0; at < in[3].size(); ++at) {
    if (at % (v.dim(1) * v.dim(2)) == 0) memories.assign(v.dim(2) * v.dim(3) * key_dim, 0);
    auto const q = unit(in[0], at / group, eps);
    auto const k = unit(in[1], at / group, eps);
    double const kept = std::exp(-in[3].values[at]);
    for (Index j = 0; j < v.dim(3); ++j) {
      double* const memory = &memories[(at % v.dim(2) * v.dim(3) + j) * key_dim];
      double error = v.values[at * v.dim(3) + j];
      for (Index p = 0; p < key_dim; ++p) error -= (memory[p] *= kept) * k[p];
      double read = 0;
      for (Index p = 0; p < key_dim; ++p)
        read += (memory[p] += in[4].values[at] * error * k[p]) * q[p];
      out[0].values[at * v.dim(3) + j] = read / std::sqrt(static_cast<double>(key_dim));
    }
  }
}

}  // namespace keel::test::recurrent
