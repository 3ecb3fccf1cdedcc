#include "ops/inserted.hpp"
#include "ops/rules.hpp"

// Picks some tokens out of packed rows, or puts them in another order. The second input has their
// indices in their rows, or -1 for zeros, and its entries are shared out evenly over the rows. An
// index may repeat only with a third input, which has two numbers for each entry: whether it is the
// first with its index, and the next such entry of its row or -1.
namespace keel::ops {
namespace {

Types infer_take(OpSite const& site) {
  auto const& x = site.inputs[0];
  auto const& indices = site.inputs[1];
  require_int(indices, "the indices");
  return {{x.dtype, joined(indices.shape, slice(x.shape, 2, rank(x))),
           indices.leading + x.leading - 2, indices.extent}};
}

std::vector<Split> split_take(OpSite const& site, int /*degree*/) {
  auto const whole = Placement::replicated();
  auto const& x = site.inputs[0];
  std::vector<Split> splits = {split_all(site, 0)};
  auto const add = [&](Placement rows, Placement indices, Placement output) {
    splits.push_back({std::vector(site.inputs.size(), indices), {output}});
    splits.back().inputs[0] = rows;
  };
  if (x.dtype != DType::i32) add(Placement::split(1), whole, Placement::partial());
  for (int dim = 2; dim < rank(x); ++dim)
    add(Placement::split(dim), whole, Placement::split(dim - 2 + rank(site.inputs[1])));
  if (site.inputs.size() == 2 && has_tokens(site.inputs[1]))
    add(whole, Placement::split(1), Placement::split(1));
  return splits;
}

std::vector<Gradient> take_gradients(OpSite const& site) {
  if (site.inputs[0].dtype == DType::i32) return {};
  auto const saved = site.inputs.size() == 2 ? std::vector{1} : std::vector{1, 2};
  return {{.kernel = "take_tokens.gradient", .of = {0}, .saved_inputs = saved, .flops = no_flops}};
}

}  // namespace

void take_tokens(GraphRewriter& graph, Node const& node, std::vector<TensorId> operands) {
  graph.replace(node, "", "take_tokens", std::move(operands));
}

TensorId taken_tokens(GraphRewriter& graph, Node beside, std::string name,
                      std::vector<TensorId> operands) {
  beside.name = std::move(name);
  return graph.emit(beside, "", "take_tokens", std::move(operands))[0];
}

void add_take_tokens_op(Registry& registry) {
  registry.add(OpDef{.name = "take_tokens",
                     .min_inputs = 2,
                     .max_inputs = 3,
                     .infer = infer_take,
                     .splits = split_take,
                     .gradients = take_gradients,
                     .flops = no_flops});
}

}  // namespace keel::ops
