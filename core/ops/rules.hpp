#pragma once

#include <cstdint>
#include <keel/op.hpp>
#include <keel/registry.hpp>
#include <string>
#include <vector>

#include "base/bounded_options.hpp"

/// What the definitions of the built-in ops share.
namespace keel::ops {

using Types = std::vector<TensorType>;
using Ids = std::vector<TensorId>;

constexpr int most_inputs = 64;

inline int rank(TensorType const& type) { return static_cast<int>(type.shape.size()); }

Shape slice(Shape const& shape, int first, int last);
Shape joined(Shape first, Shape const& second);
inline Shape leading_of(TensorType const& type) { return slice(type.shape, 0, type.leading); }
inline Shape features_of(TensorType const& type) {
  return slice(type.shape, type.leading, rank(type));
}

/// The items of an option that lists integers; none if it is unset.
Shape integers(Value const& list);

/// A dimension of `type` that may be counted from the end. Refuses the batch.
int axis_of(TensorType const& type, std::int64_t axis);
/// An op's `axis` option, and the dimension of its first input that it names.
Option axis_option(int fallback = -1);
int axis_of(OpSite const& site);

/// `what` names the operand in the message, as in "the input".
void require_float(TensorType const& type, std::string const& what);
void require_int(TensorType const& type, std::string const& what);
void require_rows_of_ids(TensorType const& ids);
/// As `route` gives them: a few experts' numbers for each token.
void require_choices(TensorType const& choices);
void require_same_dtype(TensorType const& first, TensorType const& second);
void require_shape(TensorType const& type, Shape const& shape, std::string const& what);

/// The tensor in that float dtype, through a cast if need be.
TensorId cast_to(NodeBuilder& node, TensorId tensor, DType dtype);
/// The node's inputs; if their float dtypes differ, in the model's precision.
Ids in_one_dtype(NodeBuilder& node);
/// A `build` that emits `op` on those.
std::function<Ids(NodeBuilder&)> build_in_one_dtype(std::string op);

/// An fp32 constant.
TensorId filled(NodeBuilder& node, Shape const& shape, double value);

/// Whether an option such as `bias`, which is true, false or a tensor's name, asks for a tensor.
bool wanted(Value const& attrs, std::string const& option);
/// A parameter, or the tensor named in its stead, in the precision and with its shape checked.
TensorId weight(NodeBuilder& node, ParameterSpec const& spec);

/// Every input and output split on `dim`.
Split split_all(OpSite const& site, int dim);
/// One such split for each of the first `dims` dimensions.
std::vector<Split> split_first(OpSite const& site, int dims);
/// A `splits` rule for ops that treat each element alike.
std::vector<Split> split_any_dim(OpSite const& site, int degree);
/// The same, but for the dimension that `axis` names.
std::vector<Split> split_off_axis(OpSite const& site, int degree);

/// The numbers of operands [first, end).
std::vector<int> operands_from(int first, std::size_t end);

/// Those of a product of input 0 and `weights`, with the kernels OP.weight_gradient and then
/// OP.input_gradient.
std::vector<Gradient> product_gradients(std::string const& op, std::vector<int> const& weights,
                                        FlopRule const& flops, ScratchRule const& of_weights,
                                        ScratchRule const& of_input);

using GradientRule = decltype(OpDef::gradients);
/// A `gradients` rule that is the same at every site.
GradientRule fixed_gradients(std::vector<Gradient> gradients);
/// That rule, with the places saved too wherever a node has them.
GradientRule saving_places(GradientRule rule);

/// What an op's gradient reads.
enum class Saved { nothing, input, output };
/// An op that treats each element of one float input by itself.
OpDef unary(std::string const& name, std::string const& summary, Saved saved);

/// A `mean_factors` rule for ops that add their inputs, or keep the mean of the only one.
std::vector<double> same_mean(OpSite const& site);

inline bool always(OpSite const& /*site*/) { return true; }
/// A `read_stripes` rule for kernels that take no notice of the order in which tokens are stored.
inline void finds_tokens_by_places(GraphRewriter& /*graph*/, Node& /*node*/, int /*stripes*/) {}
void attend_across_stripes(GraphRewriter& graph, Node& attention, int stripes);

double no_flops(OpSite const& site);
/// So many for each element of the first input.
FlopRule flops_per_element(double flops);

void add_arithmetic_ops(Registry& registry);
void add_adapter_ops(Registry& registry);
void add_attention_op(Registry& registry);
void add_broadcast_ops(Registry& registry);
void add_causal_conv_op(Registry& registry);
void add_delta_rule_op(Registry& registry);
void add_elementwise_ops(Registry& registry);
void add_embedding_ops(Registry& registry);
void add_entropy_op(Registry& registry);
void add_grouped_linear_op(Registry& registry);
void add_linear_ops(Registry& registry);
void add_loss_ops(Registry& registry);
void add_matmul_op(Registry& registry);
void add_norm_ops(Registry& registry);
void add_position_ids_op(Registry& registry);
void add_rope_op(Registry& registry);
void add_routing_ops(Registry& registry);
void add_shape_ops(Registry& registry);
void add_softmax_ops(Registry& registry);
void add_source_ops(Registry& registry);
void add_sum_tokens_op(Registry& registry);
void add_take_tokens_op(Registry& registry);

}  // namespace keel::ops
