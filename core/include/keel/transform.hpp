#pragma once

#include <functional>
#include <keel/options.hpp>
#include <keel/rewriter.hpp>
#include <string>

namespace keel {

/// Rewrites a model's graph before it is planned.
struct TransformDef {
  std::string name;
  std::string summary = {};
  Options options = {};
  std::function<void(GraphRewriter&, Value const& options)> apply = {};
};

}  // namespace keel
