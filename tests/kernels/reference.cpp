#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <keel/random.hpp>
#include <map>
#include <numbers>

#include "expert_references.hpp"
#include "recurrent_references.hpp"

namespace keel::test {
namespace {

using Reference = std::function<void(Value const& attrs, Arrays const& in, Arrays& out)>;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double dropout_factor(double rate, Index example, Index index) {
  RandomStream const stream(test_step.seed, test_step.step, test_node_key);
  return stream.uniform(index, example) < static_cast<float>(rate) ? 0 : 1 / (1 - rate);
}

Reference unary(double (*function)(double)) {
  return [function](Value const& /*attrs*/, Arrays const& in, Arrays& out) {
    std::transform(in[0].values.begin(), in[0].values.end(), out[0].values.begin(), function);
  };
}

Reference binary(double (*function)(double, double)) {
  return [function](Value const& /*attrs*/, Arrays const& in, Arrays& out) {
    for (Index i = 0; i < out[0].size(); ++i) {
      auto const at = coordinates(i, out[0].type.shape);
      out[0].values[i] = function(in[0].values[flat_index(at, in[0].type.shape)],
                                  in[1].values[flat_index(at, in[1].type.shape)]);
    }
  };
}

void scale(Value const& attrs, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i)
    out[0].values[i] = in[0].values[i] * attrs["factor"].number();
}

void dropout(Value const& attrs, Arrays const& in, Arrays& out) {
  bool const batched = in[0].type.leading > 0;
  Index const each = in[0].size() / (batched ? in[0].dim(0) : 1);
  for (Index i = 0; i < in[0].size(); ++i) {
    Index const example = batched ? test_step.first_example + i / each : 0;
    out[0].values[i] = in[0].values[i] * dropout_factor(attrs["rate"].number(), example, i % each);
  }
}

void constant(Value const& attrs, Arrays const& /*in*/, Arrays& out) {
  auto const& given = attrs["value"].items();
  for (Index i = 0; i < out[0].size(); ++i) out[0].values[i] = given[i % given.size()].number();
}

void linear(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index rows = 1;
  for (int dim = 0; dim < in[0].type.leading; ++dim) rows *= in[0].dim(dim);
  Index const depth = in[0].size() / rows;
  Index const width = out[0].size() / rows;
  for (Index i = 0; i < out[0].size(); ++i) {
    double const* x = &in[0].values[i / width * depth];
    double const* w = &in[1].values[i % width * depth];
    double sum = 0;
    for (Index p = 0; p < depth; ++p) sum += x[p] * w[p];
    out[0].values[i] = sum;
  }
}

void stacked_linear(Value const& attrs, Arrays const& in, Arrays& out) {
  Array stack;
  stack.values.clear();
  for (std::size_t i = 1; i < in.size(); ++i)
    stack.values.insert(stack.values.end(), in[i].values.begin(), in[i].values.end());
  linear(attrs, {in[0], stack}, out);
}

void add_linear(Value const& attrs, Arrays const& in, Arrays& out) {
  linear(attrs, in, out);
  for (Index i = 0; i < out[0].size(); ++i) out[0].values[i] += in[2].values[i];
}

void matmul(Value const& attrs, Arrays const& in, Arrays& out) {
  auto const element = [&](int input, Shape at, Index row, Index column) {
    if (attrs[input == 0 ? "transpose_a" : "transpose_b"].boolean()) std::swap(row, column);
    at[at.size() - 2] = row;
    at.back() = column;
    return in[input].values[flat_index(at, in[input].type.shape)];
  };
  for (Index i = 0; i < out[0].size(); ++i) {
    auto const at = coordinates(i, out[0].type.shape);
    for (Index p = 0; p < in[0].dim(attrs["transpose_a"].boolean() ? -2 : -1); ++p) {
      out[0].values[i] += element(0, at, at[at.size() - 2], p) * element(1, at, p, at.back());
    }
  }
}

Reference reduction(bool is_mean) {
  return [is_mean](Value const& attrs, Arrays const& in, Arrays& out) {
    auto kept = in[0].type.shape;
    for (auto const& axis : attrs["axes"].items()) kept[axis.integer()] = 1;
    double const share =
        is_mean ? static_cast<double>(out[0].size()) / static_cast<double>(in[0].size()) : 1;
    for (Index i = 0; i < in[0].size(); ++i) {
      out[0].values[flat_index(coordinates(i, in[0].type.shape), kept)] += share * in[0].values[i];
    }
  };
}

Index wrapped(Value const& index, Index size) { return (index.integer() + size) % size; }

Index axis_of(Value const& attrs, Array const& array) {
  return wrapped(attrs["axis"], static_cast<Index>(array.type.shape.size()));
}

/// Which part holds element i of the whole, and where.
std::pair<int, Index> find_in_parts(Value const& attrs, Array const& whole, Arrays const& parts,
                                    Index i) {
  auto const axis = axis_of(attrs, whole);
  auto at = coordinates(i, whole.type.shape);
  int part = 0;
  for (; at[axis] >= parts[part].type.shape[axis]; ++part) at[axis] -= parts[part].type.shape[axis];
  return {part, flat_index(at, parts[part].type.shape)};
}

void split(Value const& attrs, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < in[0].size(); ++i) {
    auto const [part, index] = find_in_parts(attrs, in[0], out, i);
    out[part].values[index] = in[0].values[i];
  }
}

void concat(Value const& attrs, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i) {
    auto const [part, index] = find_in_parts(attrs, out[0], in, i);
    out[0].values[i] = in[part].values[index];
  }
}

void stretch(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i)
    out[0].values[i] =
        in[0].values[flat_index(coordinates(i, out[0].type.shape), in[0].type.shape)];
}

void select(Value const& attrs, Arrays const& in, Arrays& out) {
  auto const axis = axis_of(attrs, in[0]);
  for (Index i = 0; i < out[0].size(); ++i) {
    auto at = coordinates(i, out[0].type.shape);
    at.insert(at.begin() + axis, wrapped(attrs["index"], in[0].type.shape[axis]));
    out[0].values[i] = in[0].values[flat_index(at, in[0].type.shape)];
  }
}

Reference normalise(bool centred) {
  return [centred](Value const& attrs, Arrays const& in, Arrays& out) {
    Index const width = in[1].size();
    double const offset = attrs["plus_one"] == true ? 1 : 0;
    auto const count = static_cast<double>(width);
    for (Index row = 0; row < in[0].size() / width; ++row) {
      double const* x = &in[0].values[row * width];
      double mean = 0;
      double variance = attrs["eps"].number();
      for (Index j = 0; centred && j < width; ++j) mean += x[j] / count;
      for (Index j = 0; j < width; ++j) variance += (x[j] - mean) * (x[j] - mean) / count;
      for (Index j = 0; j < width; ++j) {
        out[0].values[row * width + j] =
            (x[j] - mean) / std::sqrt(variance) * (offset + in[1].values[j]) +
            (in.size() > 2 ? in[2].values[j] : 0);
      }
      out[1].values[row * out[1].dim(-1)] = 1 / std::sqrt(variance);
      if (centred) out[1].values[2 * row + 1] = mean;
    }
  };
}

Reference look_up(bool by_position) {
  return [by_position](Value const& /*attrs*/, Arrays const& in, Arrays& out) {
    Index const width = in[1].dim(1);
    for (Index i = 0; i < out[0].size(); ++i) {
      auto const row =
          by_position ? i / width % in[0].dim(1) : static_cast<Index>(in[0].values[i / width]);
      out[0].values[i] = in[1].values[row * width + i % width];
    }
  };
}

void position_ids(Value const& attrs, Arrays const& in, Arrays& out) {
  double const padding = attrs["padding_id"].number();
  double last = padding;
  for (Index i = 0; i < in[0].size(); ++i) {
    if (i % in[0].dim(1) == 0) last = padding;
    out[0].values[i] = in[0].values[i] == padding ? padding : ++last;
  }
}

/// Slows rotations only as Llama 3 does. tests/ops/rotation_test.cpp has the others.
void rope(Value const& attrs, Arrays const& in, Arrays& out) {
  Index const skip = attrs["skip"].is_null() ? 0 : attrs["skip"].integer();
  auto const turning =
      static_cast<Index>(static_cast<double>(in[0].dim(-1) - skip) * attrs["share"].number() / 2);
  Index const half = attrs["scaling"] == "proportional" ? (in[0].dim(-1) - skip) / 2 : turning;
  Index const distance = attrs["interleaved"] == true ? 1 : half;
  double const length = attrs["original_length"].number();
  double const low = attrs["low_freq_factor"].number();
  double const high = attrs["high_freq_factor"].number();
  double const factor = attrs["scaling_factor"].number();
  for (Index i = 0; i < in[0].size(); ++i) {
    auto const at = coordinates(i, in[0].type.shape);
    out[0].values[i] = in[0].values[i];
    Index const feature = at.back() - skip;
    Index const pair = distance == 1 ? feature / 2 : feature % half;
    if (feature < 0 || feature >= 2 * half || pair >= turning) continue;
    double frequency =
        std::pow(attrs["theta"].number(), -static_cast<double>(pair) / static_cast<double>(half));
    double const wavelength = 2 * std::numbers::pi / frequency;
    if (wavelength > length / low) {
      frequency /= factor;
    } else if (wavelength > length / high) {
      double const smooth = (length / wavelength - low) / (high - low);
      frequency *= smooth + (1 - smooth) / factor;
    }
    double const angle = static_cast<double>(at[1]) * frequency;
    double const partner =
        feature / distance % 2 == 0 ? -in[0].values[i + distance] : in[0].values[i - distance];
    out[0].values[i] = in[0].values[i] * std::cos(angle) + partner * std::sin(angle);
  }
}

void attention(Value const& attrs, Arrays const& in, Arrays& out) {
  bool const packed = required_operands(attrs, in.size()) == 1;
  auto const masked = find_operand(attrs, in.size(), "mask");
  auto const sinks = find_operand(attrs, in.size(), "sinks");
  bool const causal = attrs["causal"].boolean();
  double const rate = attrs["dropout"].number();
  Index const window = attrs["window"].integer();
  Index const queries = out[0].dim(1), heads = out[0].dim(2), width = in[0].dim(-1);
  Index const value_width = out[0].dim(3);
  Index const keys = in[packed ? 0 : 1].dim(1);
  Index const sharing = heads / in[packed ? 0 : 1].dim(-2);
  double const factor = attrs["scale"].is_null() ? 1 / std::sqrt(width) : attrs["scale"].number();
  // The first token of q (0), k (1) or v (2).
  auto const first = [&](int part, Index example, Index head) {
    if (packed) return &in[0].values[flat_index({example, 0, part, head, 0}, in[0].type.shape)];
    return &in[part].values[flat_index({example, 0, head, 0}, in[part].type.shape)];
  };
  Index const q_stride = (packed ? 3 : 1) * heads * width;
  Index const kv_stride = q_stride / sharing;
  for (Index row = 0; row < out[1].size(); ++row) {
    Index const example = row / queries / heads, head = row % heads, query = row / heads % queries;
    double const* q = first(0, example, head) + query * q_stride;
    double const* k = first(1, example, head / sharing);
    double const* v = first(2, example, head / sharing);
    double const* mask = masked ? &in[*masked].values[example * keys] : nullptr;
    double* y = &out[0].values[((example * queries + query) * heads + head) * value_width];
    double total = sinks ? std::exp(in[*sinks].values[head]) : 0;
    for (Index key = 0; key < (causal ? query + 1 : keys); ++key) {
      if (mask != nullptr && mask[key] == 0) continue;
      if (window > 0 && std::abs(query - key) >= window) continue;
      double score = 0;
      for (Index j = 0; j < width; ++j) score += q[j] * k[key * kv_stride + j];
      double weight = std::exp(factor * score);
      total += weight;
      if (rate > 0) {
        weight *= dropout_factor(rate, test_step.first_example + example,
                                 (head * queries + query) * keys + key);
      }
      for (Index j = 0; j < value_width; ++j)
        y[j] += weight * v[key * kv_stride / width * value_width + j];
    }
    for (Index j = 0; total > 0 && j < value_width; ++j) y[j] /= total;
    out[1].values[row] = std::log(total);
  }
}

void clamped_swiglu(Value const& attrs, Arrays const& in, Arrays& out) {
  double const limit = attrs["limit"].number();
  for (Index i = 0; i < out[0].size(); ++i) {
    double const gate = std::min(in[0].values[2 * i], limit);
    out[0].values[i] = gate * sigmoid(attrs["alpha"].number() * gate) *
                       (std::clamp(in[0].values[2 * i + 1], -limit, limit) + 1);
  }
}

void soft_cap(Value const& attrs, Arrays const& in, Arrays& out) {
  double const cap = attrs["cap"].number();
  for (Index i = 0; i < out[0].size(); ++i)
    out[0].values[i] = cap * std::tanh(in[0].values[i] / cap);
}

Reference over_exponentials(bool normalises) {
  return [normalises](Value const& attrs, Arrays const& in, Arrays& out) {
    auto kept = in[0].type.shape;
    kept[axis_of(attrs, in[0])] = 1;
    auto const line = [&](Index i) { return flat_index(coordinates(i, in[0].type.shape), kept); };
    std::vector<double> sums(elements(kept));
    for (Index i = 0; i < in[0].size(); ++i) sums[line(i)] += std::exp(in[0].values[i]);
    for (Index i = 0; i < out[0].size(); ++i) {
      out[0].values[i] = normalises ? std::exp(in[0].values[i]) / sums[line(i)] : std::log(sums[i]);
    }
  };
}

void take_tokens(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = out[0].size() / in[1].size();
  for (Index i = 0; i < out[0].size(); ++i) {
    auto const token = static_cast<Index>(in[1].values[i / width]);
    Index const row = i / (out[0].size() / in[0].dim(0));
    if (token >= 0)
      out[0].values[i] = in[0].values[(row * in[0].dim(1) + token) * width + i % width];
  }
}

void sum_tokens(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = in[0].size() / in[1].size();
  for (Index i = 0; i < in[0].size(); ++i) {
    auto const group = static_cast<Index>(in[1].values[i / width]);
    Index const example = i / width / in[0].dim(1);
    if (group >= 0)
      out[0].values[(example * out[0].dim(1) + group) * width + i % width] += in[0].values[i];
  }
}

void softmax_terms(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  Index const width = in[0].dim(-1);
  for (Index row = 0; row < in[1].size(); ++row) {
    double total = 0;
    for (Index j = 0; j < width; ++j) total += std::exp(in[0].values[row * width + j]);
    auto const label = static_cast<Index>(in[1].values[row]);
    out[0].values[2 * row] = std::log(total);
    out[0].values[2 * row + 1] = label < 0 ? -INFINITY : in[0].values[row * width + label];
  }
}

void cross_entropy(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i) {
    if (in[1].values[i] != -100) out[0].values[i] = in[0].values[2 * i] - in[0].values[2 * i + 1];
  }
}

void entropy(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i) {
    auto const logits = std::span(in[0].values).subspan(i * in[0].dim(-1), in[0].dim(-1));
    double total = 0;
    for (double const logit : logits) total += std::exp(logit);
    out[0].values[i] = std::log(total);
    for (double const logit : logits) out[0].values[i] -= logit * std::exp(logit) / total;
  }
}

void correct(Value const& /*attrs*/, Arrays const& in, Arrays& out) {
  for (Index i = 0; i < out[0].size(); ++i) {
    auto const first = in[0].values.begin() + i * in[0].dim(-1);
    auto const best = std::max_element(first, first + in[0].dim(-1)) - first;
    out[0].values[i] = static_cast<double>(best) == in[1].values[i] ? 1 : 0;
  }
}

std::map<std::string, Reference> const& references() {
  static std::map<std::string, Reference> const all = {
      {"relu", unary([](double x) { return std::max(x, 0.0); })},
      {"relu2", unary([](double x) { return std::pow(std::max(x, 0.0), 2); })},
      {"gelu", unary([](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; })},
      {"gelu_tanh", unary([](double x) {
         return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) /
                2;
       })},
      {"quick_gelu", unary([](double x) { return x * sigmoid(1.702 * x); })},
      {"silu", unary([](double x) { return x * sigmoid(x); })},
      {"tanh", unary([](double x) { return std::tanh(x); })},
      {"sigmoid", unary(sigmoid)},
      {"cast", unary([](double x) { return x; })},
      {"reshape", unary([](double x) { return x; })},
      {"add", binary([](double a, double b) { return a + b; })},
      {"add_bias", binary([](double a, double b) { return a + b; })},
      {"multiply", binary([](double a, double b) { return a * b; })},
      {"swiglu", binary([](double gate, double up) { return gate * sigmoid(gate) * up; })},
      {"entropy", entropy},
      {"mse", binary([](double a, double b) { return (a - b) * (a - b); })},
      {"exp", unary([](double x) { return std::exp(x); })},
      {"log", unary([](double x) { return std::log(x); })},
      {"square", unary([](double x) { return x * x; })},
      {"log_sigmoid", unary([](double x) { return -std::log1p(std::exp(-x)); })},
      {"softplus", unary([](double x) { return std::log1p(std::exp(x)); })},
      {"clamped_swiglu", clamped_swiglu},
      {"stretch", stretch},
      {"log_expm1", unary([](double x) { return std::log(std::expm1(x)); })},
      {"is_positive", unary([](double x) { return x > 0 ? 1.0 : 0.0; })},
      {"reciprocal", unary([](double x) { return 1 / x; })},
      {"stop_gradient", unary([](double x) { return x; })},
      {"soft_cap", soft_cap},
      {"softmax", over_exponentials(true)},
      {"logsumexp", over_exponentials(false)},
      {"sum_tokens", sum_tokens},
      {"take_tokens", take_tokens},
      {"scale", scale},
      {"dropout", dropout},
      {"constant", constant},
      {"linear", linear},
      {"stacked_linear", stacked_linear},
      {"add_linear", add_linear},
      {"matmul", matmul},
      {"sum", reduction(false)},
      {"mean", reduction(true)},
      {"split", split},
      {"concat", concat},
      {"select", select},
      {"layer_norm", normalise(true)},
      {"rms_norm", normalise(false)},
      {"embedding", look_up(false)},
      {"position_embedding", look_up(true)},
      {"position_ids", position_ids},
      {"rope", rope},
      {"route", experts::route},
      {"group_merits", experts::group_merits},
      {"keep_groups", experts::keep_groups},
      {"dispatch", experts::dispatch},
      {"combine", experts::combine},
      {"grouped_linear", experts::grouped_linear},
      {"imbalance", experts::imbalance},
      {"attention", attention},
      {"causal_conv", recurrent::causal_conv},
      {"delta_rule", recurrent::delta_rule},
      {"softmax_terms", softmax_terms},
      {"cross_entropy", cross_entropy},
      {"correct", correct}};
  return all;
}

}  // namespace

Arrays reference(std::string const& op, OpSite const& site, Arrays const& inputs) {
  Arrays outputs(site.outputs.begin(), site.outputs.end());
  auto const found = references().find(op);
  if (found == references().end()) throw std::logic_error("op '" + op + "' has no reference");
  found->second(site.attrs, inputs, outputs);
  return outputs;
}

}  // namespace keel::test
