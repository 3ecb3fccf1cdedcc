#include <fmt/core.h>

#include "ops/rules.hpp"

// Ops that have no inputs.
namespace keel::ops {
namespace {

/// A constant is made in fp32 and then cast, so that its kernel need not know the precision.
Types infer_constant(OpSite const& site) {
  auto const given = static_cast<std::int64_t>(site.attrs["value"].items().size());
  auto const shape = site.attrs["shape"].is_null() ? Shape{given} : integers(site.attrs["shape"]);
  if (given == 0) throw InputError("'value' needs at least one number.");
  if (given != 1 && given != elements(shape)) {
    throw InputError(fmt::format("'value' has {} numbers, but shape {} needs 1 or {}.", given,
                                 to_string(shape), elements(shape)));
  }
  return {{DType::f32, shape, 0}};
}

Ids build_parameter(NodeBuilder& node) {
  static std::map<std::string, Role> const roles = {{"matrix", Role::matrix},
                                                    {"embedding", Role::embedding},
                                                    {"bias", Role::bias},
                                                    {"norm", Role::norm}};
  auto const shape = integers(node.attrs()["shape"]);
  if (shape.empty()) throw InputError("'shape' needs at least one size.");
  auto const& named = node.attrs()["role"];
  auto const by_rank = shape.size() > 1 ? Role::matrix : Role::bias;
  return {node.parameter({.name = "weight",
                          .shape = shape,
                          .role = named.is_null() ? by_rank : roles.at(named.text())})};
}

}  // namespace

void add_source_ops(Registry& registry) {
  registry.add(OpDef{
      .name = "constant",
      .summary = "Fixed numbers.",
      .options = {{"value",
                   OptionType::numbers,
                   {},
                   "One number for all elements, or one for each.",
                   true},
                  integers_option("shape", 1, "By default, as long as `value`.")},
      .min_inputs = 0,
      .max_inputs = 0,
      .build =
          [](NodeBuilder& node) {
            return Ids{cast_to(node, node.emit("constant", {}, node.attrs())[0], node.precision())};
          },
      .infer = infer_constant,
      .splits = [](OpSite const& /*site*/, int /*degree*/) { return std::vector<Split>{}; },
      .flops = no_flops});

  registry.add(
      OpDef{.name = "parameter",
            .summary = "A trained tensor of any shape, named NODE.weight.",
            .options = {required(integers_option("shape", 1, "Its shape.")),
                        {"role",
                         OptionType::text,
                         {},
                         "Decides weight decay; by default bias for a vector, else matrix.",
                         false,
                         {"matrix", "embedding", "bias", "norm"}}},
            .min_inputs = 0,
            .max_inputs = 0,
            .build = build_parameter});
}

}  // namespace keel::ops
