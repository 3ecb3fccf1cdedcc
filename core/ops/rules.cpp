#include "ops/rules.hpp"

#include <fmt/core.h>

#include <numeric>
#include <utility>

namespace keel::ops {

Shape slice(Shape const& shape, int first, int last) {
  return {shape.begin() + first, shape.begin() + last};
}

Shape joined(Shape first, Shape const& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape integers(Value const& list) {
  if (list.is_null()) return {};
  Shape values;
  for (auto const& item : list.items()) values.push_back(item.integer());
  return values;
}

Option axis_option(int fallback) {
  return {"axis", OptionType::integer, fallback, "The dimension; -1 is the last."};
}

int axis_of(OpSite const& site) { return axis_of(site.inputs[0], site.attrs["axis"].integer()); }

int axis_of(TensorType const& type, std::int64_t axis) {
  if (axis < -rank(type) || axis >= rank(type)) {
    throw InputError(
        fmt::format("a tensor of shape {} has no axis {}. Axes count from 0, or back "
                    "from -1.",
                    to_string(type.shape), axis));
  }
  auto const dim = static_cast<int>(axis < 0 ? axis + rank(type) : axis);
  if (dim == 0 && type.leading > 0) {
    throw InputError(
        fmt::format("axis {} of {} is the batch, and an op may not mix examples. Use "
                    "another axis.",
                    axis, to_string(type.shape)));
  }
  return dim;
}

void require_float(TensorType const& type, std::string const& what) {
  if (type.dtype == DType::i32 || type.dtype == DType::f64) {
    throw InputError(
        fmt::format("{} must be fp32, bf16 or fp16, but is {}.", what, to_string(type.dtype)));
  }
}

void require_int(TensorType const& type, std::string const& what) {
  if (type.dtype != DType::i32) {
    throw InputError(fmt::format("{} must be int32, but is {}.", what, to_string(type.dtype)));
  }
}

void require_rows_of_ids(TensorType const& ids) {
  if (rank(ids) == 2 && ids.leading > 0) return;
  throw InputError(fmt::format("the input must be [batch, seq], but is {}.", to_string(ids.shape)));
}

void require_same_dtype(TensorType const& first, TensorType const& second) {
  require_float(first, "each input");
  require_float(second, "each input");
  if (first.dtype != second.dtype) {
    throw InputError(fmt::format("the inputs are {} and {}. Cast one of them.",
                                 to_string(first.dtype), to_string(second.dtype)));
  }
}

void require_shape(TensorType const& type, Shape const& shape, std::string const& what) {
  if (type.shape != shape) {
    throw InputError(fmt::format("{} must have shape {}, but has {}.", what, to_string(shape),
                                 to_string(type.shape)));
  }
}

TensorId cast_to(NodeBuilder& node, TensorId tensor, DType dtype) {
  auto const type = node.type(tensor);
  require_float(type, "the input");
  if (type.dtype == dtype) return tensor;
  return node.emit("cast", {tensor}, Value::map({{"dtype", to_string(dtype)}}))[0];
}

Ids in_one_dtype(NodeBuilder& node) {
  auto inputs = node.inputs();
  auto const first = node.type(inputs[0]).dtype;
  bool mixed = false;
  for (auto const input : inputs) {
    auto const dtype = node.type(input).dtype;
    mixed = mixed || (dtype != first && dtype != DType::i32);
  }
  for (auto& input : inputs) {
    if (mixed && node.type(input).dtype != DType::i32)
      input = cast_to(node, input, node.precision());
  }
  return inputs;
}

std::function<Ids(NodeBuilder&)> build_in_one_dtype(std::string op) {
  return [op = std::move(op)](NodeBuilder& node) {
    return Ids{node.emit(op, in_one_dtype(node), node.attrs())[0]};
  };
}

TensorId filled(NodeBuilder& node, Shape const& shape, double value) {
  return node.emit("constant", {},
                   Value::map({{"value", Value::list({value})},
                               {"shape", Value::list({shape.begin(), shape.end()})}}))[0];
}

bool wanted(Value const& attrs, std::string const& option) {
  auto const& value = attrs[option];
  if (value.is_null()) return false;
  if (value.kind() == Value::Kind::boolean) return value.boolean();
  if (value.kind() == Value::Kind::text) return true;
  throw InputError(fmt::format("'{}' must be true, false or the name of a tensor, but is {}.",
                               option, to_string(value)));
}

TensorId weight(NodeBuilder& node, ParameterSpec const& spec) {
  auto const tensor = node.parameter(spec);
  auto const type = node.type(tensor);
  require_float(type, "the " + spec.name);
  if (!spec.shape.empty()) require_shape(type, spec.shape, "the " + spec.name);
  if (type.leading > 0) {
    throw InputError(
        fmt::format("the {} may not depend on the examples. Name a parameter, a "
                    "constant or something computed from them.",
                    spec.name));
  }
  return cast_to(node, tensor, node.precision());
}

Split split_all(OpSite const& site, int dim) {
  return {std::vector(site.inputs.size(), Placement::split(dim)),
          std::vector(site.outputs.size(), Placement::split(dim))};
}

std::vector<Split> split_first(OpSite const& site, int dims) {
  std::vector<Split> splits;
  for (int dim = 0; dim < dims; ++dim) splits.push_back(split_all(site, dim));
  return splits;
}

std::vector<Split> split_any_dim(OpSite const& site, int /*degree*/) {
  return split_first(site, rank(site.inputs[0]));
}

std::vector<Split> split_off_axis(OpSite const& site, int degree) {
  auto splits = split_any_dim(site, degree);
  splits.erase(splits.begin() + axis_of(site));
  return splits;
}

std::vector<int> operands_from(int first, std::size_t end) {
  std::vector<int> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::vector<Gradient> product_gradients(std::string const& op, std::vector<int> const& weights,
                                        FlopRule const& flops, ScratchRule const& of_weights,
                                        ScratchRule const& of_input) {
  return {{.kernel = op + ".weight_gradient",
           .of = weights,
           .saved_inputs = {0},
           .fp32 = true,
           .accumulates = true,
           .flops = flops,
           .scratch = of_weights},
          {.kernel = op + ".input_gradient",
           .of = {0},
           .saved_inputs = weights,
           .accumulates = true,
           .flops = flops,
           .scratch = of_input}};
}

GradientRule fixed_gradients(std::vector<Gradient> gradients) {
  return [all = std::move(gradients)](OpSite const& /*site*/) { return all; };
}

GradientRule saving_places(GradientRule rule) {
  return [plain = std::move(rule)](OpSite const& site) { return with_places(site, plain(site)); };
}

OpDef unary(std::string const& name, std::string const& summary, Saved saved) {
  Gradient gradient{.kernel = name + ".gradient", .of = {0}, .in_place = {{0, 0}}};
  if (saved == Saved::input) gradient.saved_inputs = {0};
  if (saved == Saved::output) gradient.saved_outputs = {0};
  return {.name = name,
          .summary = summary,
          .infer =
              [](OpSite const& site) {
                require_float(site.inputs[0], "the input");
                return Types{site.inputs[0]};
              },
          .splits = split_any_dim,
          .gradients = fixed_gradients({gradient}),
          .in_place = {{0, 0}},
          .position_free = true};
}

std::vector<double> same_mean(OpSite const& site) { return std::vector(site.inputs.size(), 1.0); }

double no_flops(OpSite const& /*site*/) { return 0; }

FlopRule flops_per_element(double flops) {
  return [flops](OpSite const& site) {
    return flops * static_cast<double>(elements(site.inputs[0].shape));
  };
}

}  // namespace keel::ops
