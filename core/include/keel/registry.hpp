#pragma once

#include <keel/launch.hpp>
#include <string>

namespace keel {

struct LayoutDef;
struct ObjectiveDef;
struct OpDef;
struct OptimizerDef;
struct RecomputeDef;
struct RewardDef;
struct TransformDef;

/// Where a plugin puts what it offers. A name that is taken is an InputError.
class Registry {
 public:
  virtual ~Registry() = default;
  virtual void add(OpDef op) = 0;
  virtual void add(OptimizerDef optimizer) = 0;
  virtual void add(RecomputeDef strategy) = 0;
  virtual void add(LayoutDef layout) = 0;
  virtual void add(ObjectiveDef objective) = 0;
  virtual void add(TransformDef transform) = 0;
  virtual void add(RewardDef reward) = 0;
  virtual void add_kernel(std::string name, Kernel kernel) = 0;
};

}  // namespace keel
