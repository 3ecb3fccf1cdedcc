#include <fmt/core.h>

#include "ops/rules.hpp"

// The ops that choose experts for tokens, and move between a token's row and its choices' rows.
namespace keel::ops {
namespace {

std::vector<Split> split_tokens(OpSite const& site, int /*degree*/) {
  return split_first(site, site.inputs[0].leading);
}

/// Also by the features of the first input and the output.
std::vector<Split> split_rows(OpSite const& site, int degree) {
  auto splits = split_tokens(site, degree);
  splits.push_back({{Placement::split(rank(site.inputs[0]) - 1), Placement::replicated()},
                    {Placement::split(rank(site.outputs[0]) - 1)}});
  return splits;
}

void require_row_for_each_token(TensorType const& x, std::string const& what) {
  require_float(x, what);
  if (x.leading > 0 && rank(x) == x.leading + 1) return;
  throw InputError(
      fmt::format("{} must be one row of features for each token, such as [batch, seq, width], but "
                  "is {}.",
                  what, to_string(x.shape)));
}

Option score_option() {
  return {.name = "score",
          .type = OptionType::text,
          .fallback = "softmax",
          .help = "What makes scores of the logits.",
          .choices = {"softmax", "sigmoid"}};
}

Ids build_route(NodeBuilder& node) {
  auto logits = node.inputs()[0];
  require_row_for_each_token(node.type(logits), "the input");
  if (auto const& experts = node.attrs()["experts"]; !experts.is_null()) {
    // Not a linear, which LoRA would adapt.
    auto const x = cast_to(node, logits, node.precision());
    auto const router =
        weight(node, {.name = "weight", .shape = {experts.integer(), node.type(x).shape.back()}});
    logits = node.emit("matmul", {x, router},
                       Value::map({{"transpose_a", false}, {"transpose_b", true}}))[0];
  }
  logits = cast_to(node, logits, DType::f32);
  auto outputs = node.emit("route", {logits}, node.attrs());
  outputs.push_back(logits);
  return outputs;
}

Types infer_route(OpSite const& site) {
  auto const& logits = site.inputs[0];
  auto const active = site.attrs["active"].integer();
  if (active > logits.shape.back()) {
    throw InputError(
        fmt::format("a token cannot use {} of {} experts.", active, logits.shape.back()));
  }
  auto const shape = joined(leading_of(logits), {active});
  return {{DType::i32, shape, logits.leading}, {DType::f32, shape, logits.leading}};
}

OpDef route() {
  return {
      .name = "route",
      .summary = "Chooses each token's best experts. Its outputs are choices, gates and logits.",
      .options = {integer_option(
                      "experts", {}, 1,
                      "How many a new weight scores. Without it, the input is the logits."),
                  required(
                      integer_option("active", {}, 1,
                                     "How many a token uses. Of equal ones, it takes the first.")),
                  score_option(),
                  {"normalise", OptionType::boolean, true, "A token's gates add up to 1."},
                  {"scale", OptionType::number, 1.0, "Then multiplies the gates."}},
      .build = build_route,
      .infer = infer_route,
      .splits = split_tokens,
      .gradients = fixed_gradients({{.kernel = "route.gradient",
                                     .of = {0},
                                     .from = {1},
                                     .saved_inputs = {0},
                                     .saved_outputs = {0, 1}}}),
      .flops = flops_per_element(4),
      .takes_places = true,
      .shares_starts = always,
      .choice = DiscreteChoice{"route.gates"}};
}

OpDef dispatch() {
  return {.name = "dispatch",
          .summary = "Repeats each token's row for each of its choices.",
          .min_inputs = 2,
          .max_inputs = 2,
          .infer =
              [](OpSite const& site) {
                auto const& x = site.inputs[0];
                auto const& choices = site.inputs[1];
                require_row_for_each_token(x, "the input");
                require_choices(choices);
                require_shape(choices, joined(leading_of(x), {choices.shape.back()}),
                              "the choices");
                return Types{{x.dtype, joined(choices.shape, {x.shape.back()}), x.leading}};
              },
          .splits = split_rows,
          .gradients = fixed_gradients({{.kernel = "dispatch.gradient", .of = {0}}}),
          .flops = no_flops,
          .position_free = true};
}

OpDef combine() {
  return {.name = "combine",
          .summary = "Adds up the rows of each token's choices, each times its gate.",
          .min_inputs = 2,
          .max_inputs = 2,
          .build =
              [](NodeBuilder& node) {
                return node.emit("combine",
                                 {node.inputs()[0], cast_to(node, node.inputs()[1], DType::f32)},
                                 node.attrs());
              },
          .infer =
              [](OpSite const& site) {
                auto const& x = site.inputs[0];
                auto const& gates = site.inputs[1];
                require_float(x, "the input");
                require_row_for_each_token(gates, "the gates");
                require_shape(x, joined(gates.shape, {x.shape.back()}), "the input");
                return Types{{x.dtype, joined(leading_of(gates), {x.shape.back()}), gates.leading}};
              },
          .splits = split_rows,
          .gradients = fixed_gradients(
              {{.kernel = "combine.gradient", .of = {0, 1}, .saved_inputs = {0, 1}}}),
          .flops = flops_per_element(2),
          .position_free = true};
}

/// The last output is how often the token's example chooses each expert, for the backward pass.
Types infer_imbalance(OpSite const& site) {
  auto const& logits = site.inputs[0];
  require_row_for_each_token(logits, "the logits");
  if (logits.leading != 2) {
    throw InputError(fmt::format("the logits must be [batch, seq, experts], but are {}.",
                                 to_string(logits.shape)));
  }
  auto const& choices = site.inputs[1];
  require_choices(choices);
  require_shape(choices, joined(leading_of(logits), {choices.shape.back()}), "the choices");
  if (site.inputs.size() < 3) throw InputError("its third input must be the attention mask.");
  require_int(site.inputs[2], "the mask");
  require_shape(site.inputs[2], leading_of(logits), "the mask");
  TensorType const for_each_token{DType::f32, leading_of(logits), 2};
  return {for_each_token, for_each_token, logits};
}

OpDef imbalance() {
  return {
      .name = "imbalance",
      .summary = "From logits, choices and a mask: each example's balancing loss, and peak load.",
      .options = {score_option()},
      .min_inputs = 2,
      .max_inputs = 3,
      .build =
          [](NodeBuilder& node) {
            auto inputs = node.inputs();
            inputs[0] = cast_to(node, inputs[0], DType::f32);
            auto const outputs = node.emit("imbalance", inputs, node.attrs());
            return Ids{outputs[0], outputs[1]};
          },
      .infer = infer_imbalance,
      .splits = [](OpSite const& site, int /*degree*/) { return std::vector{split_all(site, 0)}; },
      .gradients = fixed_gradients({{.kernel = "imbalance.gradient",
                                     .of = {0},
                                     .saved_inputs = {0},
                                     .saved_outputs = {0, 2}}}),
      .flops = flops_per_element(4),
      .scratch = [](OpSite const& site, Target const& /*target*/) { return bytes(site.inputs[2]); },
      .optional_inputs = {{"mask"}},
      .mixer = Mixer{.looks_ahead = always, .read_stripes = finds_tokens_by_places}};
}

}  // namespace

void require_choices(TensorType const& choices) {
  require_int(choices, "the choices");
  if (choices.leading > 0 && rank(choices) == choices.leading + 1) return;
  throw InputError(
      fmt::format("the choices must be as `route` gives them, such as [batch, seq, active], but "
                  "are {}.",
                  to_string(choices.shape)));
}

void add_routing_ops(Registry& registry) {
  registry.add(route());
  registry.add(dispatch());
  registry.add(combine());
  registry.add(imbalance());
}

}  // namespace keel::ops
