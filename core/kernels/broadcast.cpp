#include "kernels/epilogue.hpp"
#include "kernels/families.hpp"
#include "kernels/long_sum.hpp"
#include "kernels/loops.hpp"

namespace keel::kernels {
namespace {

struct Plus {
  KEEL_INLINE static float of(float a, float b) { return a + b; }
};

struct Times {
  KEEL_INLINE static float of(float a, float b) { return a * b; }
};

/// Reads a tensor as if it were stretched to a larger shape.
template <class T>
struct Stretched {
  Stretched(void const* values, Shape const& own, Shape const& shape)
      : data(static_cast<T const*>(values)),
        start(line_starts(shape, stretched_strides(own, shape.size()))),
        step(own.empty() || own.back() == 1 ? 0 : 1) {}

  T const* data;
  Strided start;
  Index step;
};

template <class Combine, class T>
void combine(Launch const& launch) {
  auto const& first = launch.inputs[0];
  auto const& second = launch.inputs[1];
  auto const& out = launch.outputs[0];
  auto* y = data<T>(out);
  if (count(first) == count(out) && count(second) == count(out)) {
    auto const* a = data<T>(first);
    auto const* b = data<T>(second);
    for_each_element(
        launch, "combine", count(out),
        KOKKOS_LAMBDA(Index, T left, T right, T & result) { result = Combine::of(left, right); }, a,
        b, y);
    return;
  }
  Stretched<T> const a(first.data, first.type.shape, out.type.shape);
  Stretched<T> const b(second.data, second.type.shape, out.type.shape);
  Index const width = last_dim(out);
  for_each_row(
      launch, "combine.stretched", line_count(out), width, KOKKOS_LAMBDA(Row const& row) {
        auto const* left = a.data + a.start(row.index);
        auto const* right = b.data + b.start(row.index);
        auto* line = y + row.index * width;
        if (a.step == 1 && b.step == 1) {
          auto const join = [](Index, T one, T other, T& result) {
            result = Combine::of(one, other);
          };
          each_element(row, width, join, left, right, line);
        } else {
          row.each(width,
                   [&](Index j) { line[j] = Combine::of(left[j * a.step], right[j * b.step]); });
        }
      });
}

template <class T>
void add(Launch const& launch) {
  combine<Plus, T>(launch);
}

template <class T>
void multiply(Launch const& launch) {
  combine<Times, T>(launch);
}

/// Sums the first input, times the second if there is one, over the dimensions in which `kept` has
/// size 1, and multiplies by `factor`.
template <class T>
void sum_into(Launch const& launch, Shape kept, float factor) {
  auto const& shape = launch.inputs[0].type.shape;
  kept.insert(kept.begin(), shape.size() - kept.size(), 1);
  auto summed = shape;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (kept[dim] == shape[dim]) summed[dim] = 1;
  }
  bool const weighted = launch.inputs.size() > 1;
  auto const* x = data<T>(launch.inputs[0]);
  auto const* weights = data<T>(launch.inputs.back());
  auto const x_strides = stretched_strides(shape, shape.size());
  auto const weight_strides = stretched_strides(launch.inputs.back().type.shape, shape.size());
  Strided const x_start(kept, x_strides), x_at(summed, x_strides);
  Strided const weight_start(kept, weight_strides), weight_at(summed, weight_strides);
  Index const terms = elements(summed);

  auto const& out = launch.outputs[0];
  auto* const wide = out.type.dtype == DType::f32 ? data<float>(out) : nullptr;
  auto* const narrow = data<T>(out);
  bool const accumulate = out.accumulate;
  for_each_row(
      launch, "sum", count(out), terms, KOKKOS_LAMBDA(Row const& row) {
        auto const* values = x + x_start(row.index);
        auto const* factors = weights + weight_start(row.index);
        auto const term = [&](Index j) {
          return values[x_at(j)] * (weighted ? float{factors[weight_at(j)]} : 1.0F);
        };
        float const total = factor * static_cast<float>(long_sum(row, terms, term));
        row.once([&] {
          if (wide == nullptr) {
            narrow[row.index] = total;
          } else {
            wide[row.index] = accumulate ? wide[row.index] + total : total;
          }
        });
      });
}

/// Whether the output is the first input's last dimensions, and so a sum of whole rows.
bool sums_whole_rows(Launch const& launch) {
  auto const& in = launch.inputs[0];
  auto const& out = launch.outputs[0];
  auto const& shape = out.type.shape;
  auto const first = std::find_if(shape.begin(), shape.end(), [](Index size) { return size != 1; });
  return out.type.dtype == DType::f32 && count(in) > count(out) &&
         std::equal(first, shape.end(), in.type.shape.end() - (shape.end() - first));
}

template <class T>
void bias_gradient(Launch const& launch) {
  auto const* dy = data<T>(launch.inputs[0]);
  Index const width = count(launch.outputs[0]);
  if (width == 0) return;
  sum_rows(
      launch, "add_bias.gradient", count(launch.inputs[0]) / width, launch.outputs[0],
      KOKKOS_LAMBDA(Index, Index, T value) { return float{value}; }, dy);
}

template <class T>
void add_gradient(Launch const& launch) {
  if (sums_whole_rows(launch)) return bias_gradient<T>(launch);
  sum_into<T>(launch, launch.outputs[0].type.shape, 1);
}

template <class T>
void multiply_gradient(Launch const& launch) {
  auto const& in = launch.inputs[0];
  auto const& out = launch.outputs[0];
  if (in.type == out.type && !out.accumulate) return multiply<T>(launch);
  if (!sums_whole_rows(launch) || count(launch.inputs[1]) != count(in)) {
    return sum_into<T>(launch, out.type.shape, 1);
  }
  auto const* dy = data<T>(in);
  auto const* other = data<T>(launch.inputs[1]);
  Index const width = count(out);
  sum_rows(
      launch, "multiply.gradient", count(in) / width, out,
      KOKKOS_LAMBDA(Index, Index, T a, T b) { return a * b; }, dy, other);
}

/// What `sum` or `mean` does to a tensor.
struct Reduction {
  Reduction(Launch const& launch, TensorRef const& tensor, bool is_mean) : kept(tensor.type.shape) {
    double terms = 1;
    for (auto const& axis : launch.attrs["axes"].items()) {
      kept[axis.integer()] = 1;
      terms *= static_cast<double>(tensor.whole[axis.integer()]);
    }
    factor = is_mean ? static_cast<float>(1 / terms) : 1;
  }

  Shape kept;
  float factor;
};

template <class T>
void spread(Launch const& launch, Shape const& kept, float factor) {
  auto const& out = launch.outputs[0];
  Stretched<T> const dy(launch.inputs[0].data, kept, out.type.shape);
  auto* dx = data<T>(out);
  Index const width = last_dim(out);
  for_each_row(
      launch, "sum.gradient", line_count(out), width, KOKKOS_LAMBDA(Row const& row) {
        auto const* line = dy.data + dy.start(row.index);
        row.each(width, [&](Index j) { dx[row.index * width + j] = line[j * dy.step] * factor; });
      });
}

template <class T>
void stretch(Launch const& launch) {
  spread<T>(launch, launch.inputs[0].type.shape, 1);
}

template <class T>
void stretch_gradient(Launch const& launch) {
  sum_into<T>(launch, launch.outputs[0].type.shape, 1);
}

void add_reduction(Registry& registry, std::string const& name, bool is_mean) {
  registry.add_kernel(name, [is_mean](Launch const& launch) {
    Reduction const reduction(launch, launch.inputs[0], is_mean);
    with_float_type(launch.inputs[0].type.dtype, [&](auto zero) {
      sum_into<decltype(zero)>(launch, reduction.kept, reduction.factor);
    });
  });
  registry.add_kernel(name + ".gradient", [is_mean](Launch const& launch) {
    Reduction const reduction(launch, launch.outputs[0], is_mean);
    with_float_type(launch.inputs[0].type.dtype, [&](auto zero) {
      spread<decltype(zero)>(launch, reduction.kept, reduction.factor);
    });
  });
}

}  // namespace

void add_broadcast_kernels(Registry& registry) {
  registry.add_kernel("add", KEEL_TYPED(add, inputs[0]));
  registry.add_kernel("add.gradient", KEEL_TYPED(add_gradient, inputs[0]));
  registry.add_kernel("add_bias", KEEL_TYPED(add, inputs[0]));
  registry.add_kernel("add_bias.gradient", add_bias_gradient);
  registry.add_kernel("multiply", KEEL_TYPED(multiply, inputs[0]));
  registry.add_kernel("multiply.gradient", KEEL_TYPED(multiply_gradient, inputs[0]));
  registry.add_kernel("stretch", KEEL_TYPED(stretch, inputs[0]));
  registry.add_kernel("stretch.gradient", KEEL_TYPED(stretch_gradient, inputs[0]));
  add_reduction(registry, "sum", false);
  add_reduction(registry, "mean", true);
}

}  // namespace keel::kernels

void keel::add_bias_gradient(Launch const& launch) {
  with_float_type(launch.inputs[0].type.dtype,
                  [&](auto zero) { kernels::bias_gradient<decltype(zero)>(launch); });
}
