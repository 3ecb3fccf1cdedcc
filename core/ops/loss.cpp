#include <fmt/core.h>

#include "ops/rules.hpp"

// Losses and metrics give one fp32 value for each item; the compiler averages them.
namespace keel::ops {
namespace {

/// The type of one value for each label.
TensorType item_type(OpSite const& site) {
  auto const& scores = site.inputs[0];
  auto const& labels = site.inputs[1];
  require_float(scores, "the first input");
  require_int(labels, "the second input (the labels)");
  if (rank(scores) == scores.leading) {
    throw InputError(fmt::format("the logits, of shape {}, have no dimension of classes.",
                                 to_string(scores.shape)));
  }
  require_shape(labels, slice(scores.shape, 0, rank(scores) - 1), "the labels");
  return {DType::f32, labels.shape, scores.leading};
}

std::int64_t classes(OpSite const& site) { return site.inputs[0].shape.back(); }

std::vector<Split> split_items(OpSite const& site, int /*degree*/) {
  return split_first(site, rank(site.inputs[1]));
}

/// Gives [..., 2]: the log of the summed exponentials of the logits, and the label's logit or -inf.
/// Both are logs of sums over the vocabulary, so ranks can combine them without any logits.
OpDef softmax_terms() {
  return {.name = "softmax_terms",
          .min_inputs = 2,
          .max_inputs = 2,
          .infer =
              [](OpSite const& site) {
                auto terms = item_type(site);
                terms.shape.push_back(2);
                return Types{terms};
              },
          .splits =
              [](OpSite const& site, int degree) {
                auto splits = split_items(site, degree);
                splits.push_back({{Placement::split(rank(site.inputs[1])), Placement::replicated()},
                                  {Placement::log_partial()}});
                return splits;
              },
          .gradients = fixed_gradients({{.kernel = "softmax_terms.gradient",
                                         .of = {0},
                                         .saved_inputs = {0, 1},
                                         .saved_outputs = {0},
                                         .in_place = {{0, 1}},
                                         .flops = flops_per_element(3)}}),
          .flops = flops_per_element(4),
          .index_limit = classes,
          .position_free = true,
          .loss = {.wide_scores = true},
          .kernel = {.padded_rows = true}};
}

OpDef cross_entropy() {
  return {.name = "cross_entropy",
          .summary = "The loss of logits against labels, in which -100 is not counted.",
          .min_inputs = 2,
          .max_inputs = 2,
          .build =
              [](NodeBuilder& node) {
                auto const terms = node.emit("softmax_terms", node.inputs(), node.attrs())[0];
                return node.emit("cross_entropy", {terms, node.inputs()[1]}, node.attrs());
              },
          .infer = [](OpSite const& site) { return Types{item_type(site)}; },
          .splits = split_items,
          .gradients = fixed_gradients(
              {{.kernel = "cross_entropy.gradient", .of = {0}, .saved_inputs = {1}}}),
          .labels_input = 1,
          .position_free = true,
          .loss = {.better = Better::lower}};
}

OpDef mse() {
  return {
      .name = "mse",
      .summary = "The squared difference of each element from its target.",
      .min_inputs = 2,
      .max_inputs = 2,
      .build =
          [](NodeBuilder& node) {
            auto inputs = node.inputs();
            for (auto& input : inputs) input = cast_to(node, input, DType::f32);
            return node.emit("mse", inputs, node.attrs());
          },
      .infer =
          [](OpSite const& site) {
            require_shape(site.inputs[1], site.inputs[0].shape, "the target");
            if ((site.inputs[0].leading > 0) != (site.inputs[1].leading > 0)) {
              throw InputError("only one of the inputs has a batch dimension.");
            }
            return Types{site.inputs[0]};
          },
      .splits = split_any_dim,
      .gradients = fixed_gradients(
          {{.kernel = "mse.gradient", .of = {1}, .saved_inputs = {1, 0}, .in_place = {{0, 0}}},
           {.kernel = "mse.gradient", .of = {0}, .saved_inputs = {0, 1}, .in_place = {{0, 0}}}}),
      .position_free = true,
      .loss = {.better = Better::lower}};
}

}  // namespace

void add_loss_ops(Registry& registry) {
  registry.add(softmax_terms());
  registry.add(cross_entropy());
  registry.add(mse());
  registry.add(OpDef{.name = "correct",
                     .summary = "1 where the first largest logit is the label's, else 0.",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .infer = [](OpSite const& site) { return Types{item_type(site)}; },
                     .splits = split_items,
                     .flops = flops_per_element(1),
                     .labels_input = 1,
                     .index_limit = classes,
                     .position_free = true,
                     .loss = {.better = Better::higher},
                     .kernel = {.padded_rows = true}});
}

}  // namespace keel::ops
