#include "ops/rules.hpp"

// What custom losses are made of.
namespace keel::ops {
namespace {

OpDef soft_cap() {
  auto op = unary("soft_cap", "cap × tanh(x / cap).", Saved::output);
  op.options = {{.name = "cap",
                 .type = OptionType::number,
                 .help = "The bound that the result approaches; 0 or null leaves x as it is.",
                 .min = 0}};
  op.build = [](NodeBuilder& node) {
    auto const& cap = node.attrs()["cap"];
    if (cap.is_null() || cap.number() == 0) return node.inputs();
    return node.emit("soft_cap", node.inputs(), node.attrs());
  };
  return op;
}

OpDef stop_gradient() {
  auto op = unary("stop_gradient", "Its input, through which no gradient flows.", Saved::nothing);
  op.gradients = {};
  op.flops = no_flops;
  op.mean_factors = same_mean;
  return op;
}

OpDef is_positive() {
  auto op = unary("is_positive", "1 where x is above 0, else 0.", Saved::nothing);
  op.gradients = {};
  return op;
}

OpDef subtract() {
  return {.name = "subtract",
          .summary = "The first input less the second, stretching dimensions of size 1.",
          .min_inputs = 2,
          .max_inputs = 2,
          .build = [](NodeBuilder& node) {
            auto const inputs = in_one_dtype(node);
            auto const negated = node.emit("scale", {inputs[1]}, Value::map({{"factor", -1.0}}));
            return node.emit("add", {inputs[0], negated[0]}, node.attrs());
          }};
}

/// In fp32, since the reciprocal may lie outside fp16's range where the quotient does not.
OpDef divide() {
  return {
      .name = "divide",
      .summary = "The first input over the second, stretching dimensions of size 1.",
      .min_inputs = 2,
      .max_inputs = 2,
      .build = [](NodeBuilder& node) {
        auto const inputs = node.inputs();
        auto const dtype = node.type(inputs[0]).dtype;
        auto const result = dtype == node.type(inputs[1]).dtype ? dtype : node.precision();
        auto const top = cast_to(node, inputs[0], DType::f32);
        auto const bottom = cast_to(node, inputs[1], DType::f32);
        auto const inverse = node.emit("reciprocal", {bottom}, node.attrs())[0];
        return Ids{cast_to(node, node.emit("multiply", {top, inverse}, node.attrs())[0], result)};
      }};
}

}  // namespace

void add_arithmetic_ops(Registry& registry) {
  registry.add(unary("exp", "The exponential.", Saved::output));
  registry.add(unary("log", "The natural logarithm.", Saved::input));
  registry.add(unary("square", "x × x.", Saved::input));
  registry.add(unary("log_sigmoid", "log(sigmoid(x)), finite for any x.", Saved::input));
  registry.add(unary("log_expm1", "log(exp(x) - 1), finite for any x from 0 on.", Saved::input));
  registry.add(unary("softplus", "log(1 + exp(x)), finite for any x.", Saved::input));
  registry.add(is_positive());
  registry.add(unary("reciprocal", "", Saved::output));
  registry.add(soft_cap());
  registry.add(stop_gradient());
  registry.add(subtract());
  registry.add(divide());
}

}  // namespace keel::ops
