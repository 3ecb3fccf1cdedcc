#pragma once

#include "array.hpp"

namespace keel::test {

/// A node as a model file would have it. Float inputs are random, and in the precision under test.
struct OpCase {
  std::string op;
  std::string options;  // a YAML map
  Arrays inputs;
  bool positive = false;  // the random floats stay above zero, as a logarithm needs
};

Array floats(Shape const& shape, int leading);
/// `values` repeat until the shape is full.
Array ints(Shape const& shape, std::vector<int> const& values);

/// One node of what an op builds, with inputs to try it on.
struct Primitive {
  OpDef const* op = nullptr;
  OpSite site;
  Arrays inputs;
};

std::vector<Primitive> build(OpCase const& node, DType precision,
                             Catalog const& catalog = builtins());

KernelCall forward_call(Primitive const& node);
KernelCall gradient_call(Primitive const& node, Gradient const& gradient, Arrays const& outputs,
                         Arrays const& d_outputs);
/// Every input's gradient, where it has one.
std::map<int, Array> backward(Primitive const& node, Arrays const& outputs,
                              Arrays const& d_outputs);

/// How far a result may lie from the truth, as a share of its norm.
double tolerance(DType dtype);
void check_close(Array const& result, Array const& truth, double share);

/// The outputs against the reference and the gradients against its finite differences; then every
/// form that the definition declares: in place, accumulating, and split over two and three ranks.
void check_primitive(Primitive const& node);

}  // namespace keel::test
