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

TensorId router_logits(NodeBuilder& node) {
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
  return cast_to(node, logits, DType::f32);
}

/// With the bias that an option of that name asks for, if any.
TensorId with_expert_bias(NodeBuilder& node, TensorId values, char const* option) {
  if (!wanted(node.attrs(), option)) return values;
  auto const bias = weight(
      node, {option, {node.type(values).shape.back()}, Role::bias, {Init::Kind::constant, 0}});
  return node.emit("add_bias", {values, cast_to(node, bias, DType::f32)}, Value::map({}))[0];
}

/// Groups are chosen by a `route` of their own, so that `keel check` can follow that choice too.
TensorId within_best_groups(NodeBuilder& node, TensorId merits, std::int64_t groups) {
  auto const& attrs = node.attrs();
  auto const experts = node.type(merits).shape.back();
  auto const kept = attrs["active_groups"].is_null() ? 1 : attrs["active_groups"].integer();
  if (experts % groups != 0 || experts / groups < 2 || kept > groups ||
      kept * (experts / groups) < attrs["active"].integer()) {
    throw InputError(fmt::format(
        "a token cannot take {} of {} experts from {} of {} equal groups of two or more.",
        attrs["active"].integer(), experts, kept, groups));
  }
  if (kept == groups) return merits;
  auto const size = Value::map({{"size", experts / groups}});
  auto const best = node.emit(
      "route", node.emit("group_merits", {merits}, size),
      Value::map({{"active", kept}, {"score", "sigmoid"}, {"normalise", false}, {"scale", 1.0}}));
  return node.emit("keep_groups", {merits, best[0]}, size)[0];
}

/// The primitive chooses by its first input, and makes gates of its last.
Ids build_route(NodeBuilder& node) {
  auto const& attrs = node.attrs();
  auto const logits = with_expert_bias(node, router_logits(node), "bias");
  auto const groups = attrs["groups"].is_null() ? 1 : attrs["groups"].integer();
  Ids inputs = {logits};
  if (wanted(attrs, "choice_bias") || groups > 1) {
    auto const scores = node.emit(attrs["score"].text(), {logits}, Value::map({{"axis", -1}}))[0];
    auto const merits = with_expert_bias(node, scores, "choice_bias");
    inputs = {groups > 1 ? within_best_groups(node, merits, groups) : merits, logits};
  }
  auto outputs = node.emit("route", inputs, attrs);
  outputs.push_back(logits);
  return outputs;
}

std::vector<Gradient> route_gradients(OpSite const& site) {
  std::vector const logits = {static_cast<int>(required_operands(site.attrs, site.inputs.size())) -
                              1};
  return {{.kernel = "route.gradient",
           .of = logits,
           .from = {1},
           .saved_inputs = logits,
           .saved_outputs = {0, 1}}};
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
      .options =
          {integer_option("experts", {}, 1,
                          "How many a new weight scores. Without it, the input is the logits."),
           required(integer_option("active", {}, 1,
                                   "How many a token uses. Of equal ones, it takes the first.")),
           score_option(),
           {"normalise", OptionType::boolean, true, "A token's gates add up to 1."},
           {"scale", OptionType::number, 1.0, "Then multiplies the gates."},
           {"bias", OptionType::any, {}, "true, or a tensor to add to the logits."},
           {"choice_bias",
            OptionType::any,
            {},
            "Likewise for the scores, but only in choosing, so it is not trained."},
           integer_option("groups", {}, 1, "Of experts. A group is as good as its best two."),
           integer_option("active_groups", {}, 1, "From how many a token chooses; by default 1.")},
      .build = build_route,
      .infer = infer_route,
      .splits = split_tokens,
      .gradients = route_gradients,
      .flops = flops_per_element(4),
      .takes_places = true,
      .shares_starts = always,
      .choice = DiscreteChoice{"route.gates"}};
}

/// The sum of the best two in each group of `size`.
OpDef group_merits() {
  return {.name = "group_merits",
          .infer =
              [](OpSite const& site) {
                auto type = site.inputs[0];
                type.shape.back() /= site.attrs["size"].integer();
                return Types{type};
              },
          .splits = split_tokens,
          .position_free = true};
}

/// The first input, with -inf outside the groups that the second names.
OpDef keep_groups() {
  return {.name = "keep_groups",
          .min_inputs = 2,
          .max_inputs = 2,
          .infer = [](OpSite const& site) { return Types{site.inputs[0]}; },
          .splits = split_tokens,
          .position_free = true};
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
  registry.add(group_merits());
  registry.add(keep_groups());
  registry.add(dispatch());
  registry.add(combine());
  registry.add(imbalance());
}

}  // namespace keel::ops
