#include "ops/builtin.hpp"

#include "ops/rules.hpp"

namespace keel {
namespace {

/// Every built-in op that asks where a token is takes places, so the others are free of positions.
class PositionFree : public Registry {
 public:
  explicit PositionFree(Registry& inner) : inner_(inner) {}

  void add(OpDef op) override {
    op.position_free = !op.takes_places;
    inner_.add(std::move(op));
  }
  void add(OptimizerDef optimizer) override { inner_.add(std::move(optimizer)); }
  void add(RecomputeDef strategy) override { inner_.add(std::move(strategy)); }
  void add(LayoutDef layout) override { inner_.add(std::move(layout)); }
  void add_kernel(std::string name, Kernel kernel) override {
    inner_.add_kernel(std::move(name), std::move(kernel));
  }

 private:
  Registry& inner_;
};

}  // namespace

void add_builtin_ops(Registry& into) {
  PositionFree registry(into);
  ops::add_arithmetic_ops(registry);
  ops::add_adapter_ops(registry);
  ops::add_attention_op(registry);
  ops::add_broadcast_ops(registry);
  ops::add_elementwise_ops(registry);
  ops::add_embedding_ops(registry);
  ops::add_grouped_linear_op(registry);
  ops::add_linear_ops(registry);
  ops::add_loss_ops(registry);
  ops::add_matmul_op(registry);
  ops::add_norm_ops(registry);
  ops::add_position_ids_op(registry);
  ops::add_rope_op(registry);
  ops::add_routing_ops(registry);
  ops::add_shape_ops(registry);
  ops::add_softmax_ops(registry);
  ops::add_source_ops(registry);
  ops::add_take_tokens_op(registry);
}

}  // namespace keel
