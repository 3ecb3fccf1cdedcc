#pragma once

#include <keel/layout.hpp>
#include <keel/objective.hpp>
#include <keel/op.hpp>
#include <keel/optimizer.hpp>
#include <keel/recompute.hpp>
#include <keel/registry.hpp>
#include <keel/reward.hpp>
#include <keel/transform.hpp>
#include <map>
#include <string>

namespace keel {

/// Every op, kernel and plugin of a run. Specs, graphs and plans point into it, so it outlives
/// them.
class Catalog : public Registry {
 public:
  void add(OpDef op) override;
  void add(OptimizerDef optimizer) override;
  void add(RecomputeDef strategy) override;
  void add(LayoutDef layout) override;
  void add(ObjectiveDef objective) override;
  void add(TransformDef transform) override;
  void add(RewardDef reward) override;
  void add_kernel(std::string name, Kernel kernel) override;

  std::map<std::string, OpDef> ops;
  std::map<std::string, OptimizerDef> optimizers;
  std::map<std::string, RecomputeDef> strategies;
  std::map<std::string, LayoutDef> layouts;
  std::map<std::string, ObjectiveDef> objectives;
  std::map<std::string, TransformDef> transforms;
  std::map<std::string, RewardDef> rewards;
  std::map<std::string, Kernel> kernels;
};

}  // namespace keel
