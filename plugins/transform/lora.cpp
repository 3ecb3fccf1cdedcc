#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <keel/plugin.hpp>

// Gives each target NAME.weight the parameters NAME.lora_A.weight [rank, inputs...] and
// NAME.lora_B.weight [features..., rank]. It then acts as weight + scale × B A.
//
// DoRA scales each row of that sum to a trained length. NAME.lora_magnitude.weight [features...]
// holds how far that is from the length of the weight's own row: it starts at 0, whatever the
// weight, and 16 bits resolve its steps.

namespace {

using namespace keel;

/// A kernel is told in one bit for each of its outputs whether to add to it.
constexpr std::size_t most_sharing = 32;

struct Settings {
  explicit Settings(Value const& options)
      : rank(options["rank"].integer()),
        dropout(options["dropout"].number()),
        dora(options["dora"].boolean()) {
    auto const width = static_cast<double>(rank);
    scale = options["alpha"].number() / (options["rslora"].boolean() ? std::sqrt(width) : width);
  }

  std::int64_t rank;
  double scale = 1;
  double dropout;
  bool dora;
};

std::string part_name(std::string weight, char const* part) {
  if (weight.ends_with(".weight")) weight.erase(weight.rfind('.'));
  return fmt::format("{}.lora_{}.weight", weight, part);
}

/// A node whose weight gets an adapter.
struct Adapted {
  Node const* node;
  Parameter const* weight;
  int output_dims;  // how many of the weight's dimensions come before its inputs
  bool is_product;  // so the adapter can be two thin products beside it

  bool has_experts() const { return weight->experts > 0; }
};

Adapted adapted_use(Graph const& graph, Node const& node, Parameter const& weight) {
  auto const& shape = graph.tensors[weight.tensor].type.shape;
  bool const is_product = node.op->weight && node.op->weight->is_product;
  int dims = static_cast<int>(shape.size()) - 1;
  if (is_product && weight.experts == 0) {
    auto const& x = graph.tensors[node.inputs[0]].type;
    dims = static_cast<int>(std::ssize(shape) - std::ssize(x.shape) + x.leading);
  } else {
    while (dims > 1 && elements({shape.begin(), shape.begin() + dims}) > weight.rows) --dims;
  }
  if (dims < 1 || elements({shape.begin(), shape.begin() + dims}) != weight.rows) {
    throw InputError(
        fmt::format("model.lora: the weight of {}, of shape {}, is no matrix of the "
                    "kind that its op declares. Leave it out of model.lora.targets.",
                    node.name, to_string(shape)));
  }
  return {&node, &weight, dims, is_product};
}

class Lora {
 public:
  Lora(GraphRewriter& rewriter, Settings const& settings)
      : rewriter_(rewriter), settings_(settings) {}

  /// `uses` are the one that is next in the graph, and all later ones.
  void adapt(std::span<Adapted const> uses) {
    auto const& use = uses.front();
    if (settings_.dora && use.has_experts()) {
      throw InputError(
          fmt::format("model.lora.dora cannot adapt the experts of {}, as in PEFT. "
                      "Name other linears in model.lora.targets.",
                      use.node->name));
    }
    if (!use.is_product) return adapt_weight(use);
    if (!projected_.contains(use.node)) project_down(sharing_a_pass(uses));
    project_up(use);
  }

 private:
  struct Matrices {
    TensorId a, b;
    TensorId magnitude = -1;
  };

  /// Whether one product can serve both adapters' first halves. Each has its own dropout mask, and
  /// a weight that is split by its inputs needs a sum over ranks.
  bool share_a_pass(Adapted const& one, Adapted const& other) const {
    auto const is_plain = [](Adapted const& use) {
      return use.is_product && !use.has_experts() && use.weight->split_hint < use.output_dims;
    };
    return settings_.dropout == 0 && is_plain(one) && is_plain(other) &&
           one.node->inputs[0] == other.node->inputs[0] && one.node->tags == other.node->tags &&
           one.weight != other.weight;
  }

  std::vector<Adapted> sharing_a_pass(std::span<Adapted const> uses) const {
    std::vector group = {uses.front()};
    for (auto const& later : uses.subspan(1)) {
      if (later.node->unit != uses.front().node->unit || group.size() == most_sharing) break;
      auto const suits = [&](Adapted const& member) { return share_a_pass(member, later); };
      if (!projected_.contains(later.node) && std::ranges::all_of(group, suits))
        group.push_back(later);
    }
    return group;
  }

  void project_down(std::vector<Adapted> const& group) {
    auto const& first = *group.front().node;
    std::vector inputs = {first.inputs[0]};
    if (settings_.dropout > 0) {
      inputs = rewriter_.emit(first, "/lora_dropout", "dropout", inputs,
                              Value::map({{"rate", settings_.dropout}}));
    }
    dropped_ = inputs[0];
    for (auto const& member : group) inputs.push_back(matrices(member).a);
    auto const* op = group.size() == 1 ? "linear" : "stacked_linear";
    if (group.front().has_experts()) {
      inputs.push_back(first.inputs.at(2));  // the choices
      op = "grouped_linear";
    }
    std::vector parts = {
        scaled(first, "/lora_scale", emit(first, "/lora_A", op, inputs), settings_.scale)};
    if (group.size() > 1) {
      parts = rewriter_.emit(first, "/lora_parts", "split", parts,
                             Value::map({{"axis", -1}, {"parts", std::ssize(group)}}));
    }
    for (std::size_t i = 0; i < group.size(); ++i) projected_[group[i].node] = parts[i];
  }

  void project_up(Adapted const& use) {
    auto const& node = *use.node;
    auto const base = rewriter_.keep_as_base(node);
    std::vector inputs = {projected_.at(&node), matrices(use).b};
    if (use.has_experts()) {
      // The second half takes the gates as well as the choices.
      inputs.insert(inputs.end(), node.inputs.begin() + 2, node.inputs.end());
      auto const up = emit(node, "/lora_B", "grouped_linear", inputs);
      rewriter_.replace(node, "/lora_add", "add", {base, up});
      return;
    }
    inputs.push_back(base);
    if (!settings_.dora) return rewriter_.replace(node, "/lora_B", "add_linear", inputs);
    auto const sum = emit(node, "/lora_B", "add_linear", inputs);
    auto rescaled = sum;
    if (settings_.dropout > 0) {
      // As in PEFT, all that the adapter adds comes of its own input.
      inputs.back() = emit(node, "/dora_base", "linear", {dropped_, use.weight->tensor});
      rescaled = emit(node, "/dora_sum", "add_linear", inputs);
    }
    auto const more =
        emit(node, "/dora_more", "multiply", {rescaled, growth(use, summed_weight(use))});
    rewriter_.replace(node, "/dora_add", "add", {sum, more});
  }

  /// For each row of `summed`, its trained length over its own, less 1. As in the paper, no
  /// gradient flows through the lengths.
  TensorId growth(Adapted const& use, TensorId summed) {
    auto const& node = *use.node;
    auto const type = rewriter_.type(summed);
    Value::List axes;
    for (int dim = use.output_dims; dim < std::ssize(type.shape); ++dim) axes.emplace_back(dim);
    auto const lengths = [&](std::string const& name, TensorId weight) {
      auto x =
          emit(node, name + "_square", "square", {cast(node, name + "_fp32", weight, DType::f32)});
      x = emit(node, name + "_sum", "sum", {x},
               Value::map({{"axes", Value::list(axes)}, {"keep_dims", false}}));
      x = emit(node, name + "_fixed", "stop_gradient", {x});
      x = scaled(node, name + "_half", emit(node, name + "_log", "log", {x}), 0.5);
      return emit(node, name, "exp", {x});
    };
    auto const own = lengths("/dora_length", summed);
    auto gap = scaled(node, "/dora_less", own, -1);
    gap =
        emit(node, "/dora_shrunk", "add", {lengths("/dora_base_length", use.weight->tensor), gap});
    gap = emit(node, "/dora_gap", "add",
               {gap, cast(node, "/dora_magnitude", matrices(use).magnitude, DType::f32)});
    auto const inverse = emit(node, "/dora_inverse", "reciprocal", {own});
    return cast(node, "/dora_growth", emit(node, "/dora_share", "multiply", {gap, inverse}),
                type.dtype);
  }

  /// An op that does more than multiply gets the sum as its weight.
  void adapt_weight(Adapted const& use) {
    auto node = *use.node;
    if (settings_.dropout > 0) {
      throw InputError(
          fmt::format("model.lora.dropout cannot reach {}, whose adapter is added to "
                      "its weight. Set it to 0, or leave that out of the targets.",
                      node.name));
    }
    auto weight = summed_weight(use);
    if (settings_.dora) {
      auto shape = rewriter_.type(weight).shape;
      std::fill(shape.begin() + use.output_dims, shape.end(), 1);
      auto const by_row = reshaped(node, "/dora_rows", growth(use, weight), shape);
      weight = emit(node, "/dora_add", "add",
                    {weight, emit(node, "/dora_more", "multiply", {weight, by_row})});
    }
    std::ranges::replace(node.inputs, use.weight->tensor, weight);
    rewriter_.keep(std::move(node));
  }

  TensorId summed_weight(Adapted const& use) {
    auto const& node = *use.node;
    auto const& weight = *use.weight;
    auto const shape = rewriter_.type(weight.tensor).shape;
    auto const stacked = [&](std::int64_t rows, std::int64_t columns) {
      return use.has_experts() ? Shape{weight.experts, rows, columns} : Shape{rows, columns};
    };
    auto const rows = weight.rows / std::max<std::int64_t>(weight.experts, 1);
    auto const made = matrices(use);
    auto const left =
        reshaped(node, "/lora_left", scaled(node, "/lora_scaled_B", made.b, settings_.scale),
                 stacked(rows, settings_.rank));
    auto const right = reshaped(node, "/lora_right", made.a,
                                stacked(settings_.rank, elements(shape) / weight.rows));
    auto const product = emit(node, "/lora_product", "matmul", {left, right},
                              Value::map({{"transpose_a", false}, {"transpose_b", false}}));
    return emit(node, "/lora_weight", "add",
                {weight.tensor, reshaped(node, "/lora_change", product, shape)});
  }

  TensorId emit(Node const& node, std::string const& suffix, char const* op,
                std::vector<TensorId> inputs, Value attrs = Value::map({})) {
    return rewriter_.emit(node, suffix, op, std::move(inputs), std::move(attrs))[0];
  }

  TensorId scaled(Node const& node, std::string const& suffix, TensorId tensor, double factor) {
    return emit(node, suffix, "scale", {tensor}, Value::map({{"factor", factor}}));
  }

  TensorId cast(Node const& node, std::string const& suffix, TensorId tensor, DType dtype) {
    if (rewriter_.type(tensor).dtype == dtype) return tensor;
    return emit(node, suffix, "cast", {tensor}, Value::map({{"dtype", to_string(dtype)}}));
  }

  TensorId reshaped(Node const& node, char const* suffix, TensorId tensor, Shape const& shape) {
    if (rewriter_.type(tensor).shape == shape) return tensor;
    return emit(node, suffix, "reshape", {tensor},
                Value::map({{"shape", Value::list({shape.begin(), shape.end()})}}));
  }

  /// Nodes that share a weight share its adapter.
  Matrices matrices(Adapted const& use) {
    auto const& weight = *use.weight;
    if (made_.contains(weight.tensor)) return made_.at(weight.tensor);
    auto const type = rewriter_.type(weight.tensor);
    int const stacked = use.has_experts() ? 1 : 0;
    Shape a_shape(type.shape.begin() + use.output_dims, type.shape.end());
    Shape b_shape(type.shape.begin(), type.shape.begin() + use.output_dims);
    // As in PEFT: A is filled like a PyTorch linear, and B with zeros, so nothing changes at first.
    Parameter a{
        .init = {Init::Kind::uniform, 1 / std::sqrt(static_cast<double>(elements(a_shape)))},
        .rows = settings_.rank * std::max<std::int64_t>(weight.experts, 1),
        .experts = weight.experts,
        .active_experts = weight.active_experts};
    auto b = a;
    b.init = {Init::Kind::constant, 0};
    b.rows = weight.rows;
    a_shape.insert(a_shape.begin(), settings_.rank);
    a_shape.insert(a_shape.begin(), type.shape.begin(), type.shape.begin() + stacked);
    b_shape.push_back(settings_.rank);
    auto const in_a = [&](int dim) { return dim - use.output_dims + stacked + 1; };
    if (weight.split_hint >= use.output_dims) {
      a.split_hint = in_a(weight.split_hint);
    } else {
      b.split_hint = weight.split_hint;
    }
    for (int const dim : weight.even_dims) {
      if (dim >= use.output_dims) {
        a.even_dims.push_back(in_a(dim));
      } else {
        b.even_dims.push_back(dim);
      }
    }
    auto const name = rewriter_.name(weight.tensor);
    Matrices made{rewriter_.add_parameter({part_name(name, "A"), {type.dtype, a_shape}}, a),
                  rewriter_.add_parameter({part_name(name, "B"), {type.dtype, b_shape}}, b)};
    if (settings_.dora) {
      b_shape.pop_back();
      b.role = Role::norm;
      b.rows = 1;
      made.magnitude =
          rewriter_.add_parameter({part_name(name, "magnitude"), {type.dtype, b_shape}}, b);
    }
    return made_[weight.tensor] = made;
  }

  GraphRewriter& rewriter_;
  Settings settings_;
  std::map<TensorId, Matrices> made_;
  std::map<Node const*, TensorId> projected_;
  TensorId dropped_ = -1;  // the last adapter's input
};

void apply(GraphRewriter& rewriter, TransformSite const& site) {
  if (site.options["alpha"].number() == 0)
    throw InputError(site.options["alpha"].position(), "model.lora.alpha must be above 0.");
  auto targets = site.weights_named_by("targets");
  std::erase_if(targets, [&](auto const& entry) {
    return entry.second.frozen || site.is_fresh(entry.second);
  });
  if (targets.empty()) {
    throw InputError(
        site.options["targets"].position(),
        "model.lora has no linear to adapt. Name some that are not fresh in model.lora.targets.");
  }
  for (auto& parameter : rewriter.graph().parameters)
    parameter.frozen = parameter.frozen || !site.is_fresh(parameter);

  auto const nodes = rewriter.take_nodes();
  std::vector<Adapted> uses;
  for (auto const& node : nodes) {
    if (auto const target = targets.find(weight_of(node)); target != targets.end())
      uses.push_back(adapted_use(rewriter.graph(), node, target->second));
  }
  Lora lora(rewriter, Settings(site.options));
  std::span<Adapted const> left = uses;
  for (auto const& node : nodes) {
    if (left.empty() || left.front().node != &node) {
      rewriter.keep(node);
    } else {
      lora.adapt(left);
      left = left.subspan(1);
    }
  }
}

RowMerge merge(MergeSite const& site) {
  Settings const settings(site.options);
  auto a = site.trained(part_name(site.name, "A"));
  if (a.empty()) return {};
  auto const rows_for_each_a = site.rows * settings.rank * site.columns / std::ssize(a);
  return [settings, rows_for_each_a, a = std::move(a), b = site.trained(part_name(site.name, "B")),
          magnitudes = site.trained(part_name(site.name, "magnitude"))](std::int64_t row,
                                                                        std::span<float> values) {
    auto const columns = std::ssize(values);
    auto const* const own_a = &a[row / rows_for_each_a * settings.rank * columns];
    std::vector<double> sums(columns);
    for (std::int64_t k = 0; k < settings.rank; ++k) {
      double const factor = settings.scale * b[row * settings.rank + k];
      for (std::int64_t i = 0; i < columns; ++i) sums[i] += factor * own_a[k * columns + i];
    }
    double before = 0;
    double after = 0;
    for (std::int64_t i = 0; i < columns; ++i) {
      before += static_cast<double>(values[i]) * values[i];
      sums[i] += values[i];
      after += sums[i] * sums[i];
    }
    double const gain =
        settings.dora ? (std::sqrt(before) + magnitudes[row]) / std::sqrt(after) : 1;
    for (std::int64_t i = 0; i < columns; ++i) values[i] = static_cast<float>(gain * sums[i]);
  };
}

}  // namespace

KEEL_PLUGIN(registry) {
  registry.add(TransformDef{
      .name = "lora",
      .summary = "Freezes the model and trains low-rank adapters.",
      .options = {{.name = "rank",
                   .type = OptionType::integer,
                   .fallback = 8,
                   .help = "The adapters' inner width.",
                   .min = 1,
                   .max = 1 << 16},
                  {.name = "alpha",
                   .type = OptionType::number,
                   .fallback = 16,
                   .help = "An adapter's output is scaled by alpha / rank.",
                   .min = 0},
                  {.name = "dropout",
                   .type = OptionType::number,
                   .fallback = 0.0,
                   .help =
                       "In training, the chance that an element of an adapter's input is zeroed.",
                   .min = 0,
                   .max = 1},
                  {.name = "targets",
                   .type = OptionType::texts,
                   .help = "Patterns of linears. Default: all inside the repeated blocks."},
                  {"rslora", OptionType::boolean, false, "Scale by alpha / sqrt(rank) instead."},
                  {"dora", OptionType::boolean, false,
                   "Also train the length of each row of a weight."}},
      .apply = apply,
      .merge = merge,
      .order = -10,
      .training_options = {"dropout"},
  });
}
