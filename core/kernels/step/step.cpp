#include "kernels/step/step.hpp"

#include <algorithm>
#include <keel/codes.hpp>
#include <keel/elements.hpp>
#include <keel/sum.hpp>

#include "plan/step_kernels.hpp"

// Not an anonymous namespace: nvcc wants the functions around device lambdas to have linkage.
namespace keel::step {

static_assert(step_kernels::reduction_scratch_bytes >= sum_scratch_bytes);

/// Calls `visit` with an unsigned integer of the dtype's size, for kernels that only move bits.
template <class Visit>
void with_bits_type(DType dtype, Visit const& visit) {
  switch (size_of(dtype)) {
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

template <class Bits>
void clear_as(Launch const& launch) {
  auto* const y = data<Bits>(launch.outputs[0]);
  constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));
  for_each_element(
      launch, step_kernels::clear, count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, Bits & value) { value = sign; }, y);
}

void clear(Launch const& launch) {
  with_bits_type(launch.outputs[0].type.dtype,
                 [&](auto bits) { clear_as<decltype(bits)>(launch); });
}

template <class From, class To>
void convert_as(Launch const& launch) {
  auto const* const x = data<From>(launch.inputs[0]);
  auto* const y = data<To>(launch.outputs[0]);
  Index const size = count(launch.outputs[0]);
  if (launch.outputs[0].accumulate) {
    for_each_element(
        launch, step_kernels::convert, size,
        KOKKOS_LAMBDA(Index, From from, To & to) { to = float{to} + float{from}; }, x, updated(y));
  } else {
    for_each_element(
        launch, step_kernels::convert, size,
        KOKKOS_LAMBDA(Index, From from, To & to) { to = float{from}; }, x, y);
  }
}

void convert(Launch const& launch) {
  with_float_type(launch.inputs[0].type.dtype, [&](auto from) {
    with_float_type(launch.outputs[0].type.dtype,
                    [&](auto to) { convert_as<decltype(from), decltype(to)>(launch); });
  });
}

template <class T>
void decode(Launch const& launch) {
  auto const encoding = launch.inputs[0].type.encoding;
  void const* const blocks = launch.inputs[0].data;
  auto* const y = data<T>(launch.outputs[0]);
  for_each(
      launch, step_kernels::decode, count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index i) { y[i] = decoded(encoding, blocks, i); });
}

template <class T>
void add_as(Launch const& launch) {
  auto const* const a = data<T>(launch.inputs[0]);
  auto const* const b = data<T>(launch.inputs[1]);
  auto* const y = data<T>(launch.outputs[0]);
  for_each_element(
      launch, step_kernels::add, count(launch.outputs[0]),
      KOKKOS_LAMBDA(Index, T one, T other, T & sum) { sum = float{one} + float{other}; }, a, b, y);
}

void add(Launch const& launch) {
  with_float_type(launch.outputs[0].type.dtype, [&](auto type) { add_as<decltype(type)>(launch); });
}

/// The elements that two boxes share, as runs that are contiguous in both.
struct SharedRuns {
  static constexpr int max_dims = 8;
  Index runs = 1;
  Index length = 1;
  Index from = 0;  // of the first run
  Index to = 0;
  int dims = 0;  // those that number the runs, innermost first
  Index sizes[max_dims] = {};
  Index from_strides[max_dims] = {};
  Index to_strides[max_dims] = {};
};

SharedRuns shared_runs(TensorRef const& x, TensorRef const& y) {
  SharedRuns shared;
  Index from_stride = 1;
  Index to_stride = 1;
  for (auto dim = x.type.shape.size(); dim-- > 0;) {
    Index const first = std::max(x.offset[dim], y.offset[dim]);
    Index const last =
        std::min(x.offset[dim] + x.type.shape[dim], y.offset[dim] + y.type.shape[dim]);
    if (last <= first) return {.runs = 0};
    Index const size = last - first;
    shared.from += (first - x.offset[dim]) * from_stride;
    shared.to += (first - y.offset[dim]) * to_stride;
    if (from_stride == shared.length && to_stride == shared.length) {
      shared.length *= size;
    } else if (size > 1) {
      if (shared.dims == SharedRuns::max_dims) throw std::logic_error("too many dimensions");
      shared.sizes[shared.dims] = size;
      shared.from_strides[shared.dims] = from_stride;
      shared.to_strides[shared.dims++] = to_stride;
      shared.runs *= size;
    }
    from_stride *= x.type.shape[dim];
    to_stride *= y.type.shape[dim];
  }
  return shared;
}

template <class Bits>
void copy_box_as(Launch const& launch) {
  // Long runs are cut up, so that a few of them still keep every thread busy.
  constexpr Index piece = 2048;
  auto const shared = shared_runs(launch.inputs[0], launch.outputs[0]);
  auto const* const x = data<Bits>(launch.inputs[0]);
  auto* const y = data<Bits>(launch.outputs[0]);
  Index const pieces = (shared.length + piece - 1) / piece;
  for_each_row(
      launch, step_kernels::copy_box, shared.runs * pieces, std::min(shared.length, piece),
      KOKKOS_LAMBDA(Row const& row) {
        Index const first = row.index % pieces * piece;
        auto const* from = x + shared.from + first;
        auto* to = y + shared.to + first;
        Index run = row.index / pieces;
        for (int dim = 0; dim < shared.dims; run /= shared.sizes[dim++]) {
          from += run % shared.sizes[dim] * shared.from_strides[dim];
          to += run % shared.sizes[dim] * shared.to_strides[dim];
        }
        Index const rest = shared.length - first;
        auto const copy = [](Index, Bits value, Bits& target) { target = value; };
        each_element(row, rest < piece ? rest : piece, copy, from, to);
      });
}

void copy_box(Launch const& launch) {
  with_bits_type(launch.outputs[0].type.dtype,
                 [&](auto bits) { copy_box_as<decltype(bits)>(launch); });
}

void log_sum(Launch const& launch) {
  auto const* const parts = data<float>(launch.inputs[0]);
  auto* const y = data<float>(launch.outputs[0]);
  Index const part_count = launch.inputs[0].type.shape[0];
  Index const size = count(launch.outputs[0]);
  for_each(
      launch, step_kernels::log_sum, size, KOKKOS_LAMBDA(Index i) {
        float most = -INFINITY;
        for (Index part = 0; part < part_count; ++part) most = fmaxf(most, parts[part * size + i]);
        float const shift = most == -INFINITY ? 0 : most;
        float sum = 0;
        for (Index part = 0; part < part_count; ++part) sum += expf(parts[part * size + i] - shift);
        y[i] = shift + logf(sum);
      });
}

/// Tells which of a tensor's items count towards the loss.
struct Counted {
  std::int32_t const* marks;
  std::int32_t uncounted;
  Index items_per_mark;
  Index real;  // padding examples come last, so the real ones' items are the first so many

  KEEL_INLINE bool operator()(Index i) const {
    return i < real && (marks == nullptr || marks[i / items_per_mark] != uncounted);
  }
};

Counted counted_items(Launch const& launch, TensorRef const& items, std::size_t marks_input) {
  Index const first = launch.step.first_example + items.offset[0];
  Index const examples = std::clamp(launch.step.examples - first, Index{0}, items.type.shape[0]);
  Index const real = examples * extent(items, 1, items.type.shape.size());
  if (launch.inputs.size() <= marks_input) return {nullptr, 0, 1, real};
  auto const& marks = launch.inputs[marks_input];
  auto const& uncounted = launch.attrs["uncounted"];
  return {data<std::int32_t>(marks),
          uncounted.is_null() ? ignored_label : static_cast<std::int32_t>(uncounted.integer()),
          extent(items, marks.type.shape.size(), items.type.shape.size()), real};
}

struct CountTerms {
  Counted counted;
  double items_per_mark;

  KEEL_INLINE void operator()(Index i, double* terms) const {
    if (counted(i)) terms[1] = items_per_mark;
  }
};

void count_items(Launch const& launch) {
  auto const counted = counted_items(launch, launch.inputs[0], 0);
  add_sums<2>(launch, step_kernels::count, counted.real,
              CountTerms{counted, launch.attrs["items_per_mark"].number()},
              data<double>(launch.outputs[0]));
}

template <class T>
struct LossTerms {
  T const* items;
  Counted counted;

  KEEL_INLINE void operator()(Index i, double* terms) const {
    if (!counted(i)) return;
    terms[0] = static_cast<float>(items[i]);
    terms[1] = 1;
  }
};

void total(Launch const& launch) {
  auto const& items = launch.inputs[0];
  auto const counted = counted_items(launch, items, 1);
  with_float_type(items.type.dtype, [&](auto type) {
    using T = decltype(type);
    add_sums<2>(launch, step_kernels::total, counted.real, LossTerms<T>{data<T>(items), counted},
                data<double>(launch.outputs[0]));
  });
}

void largest(Launch const& launch) {
  auto const counted = counted_items(launch, launch.inputs[0], 1);
  auto const* const items = data<float>(launch.inputs[0]);
  auto* const result = data<double>(launch.outputs[0]);
  for_each_row(
      launch, step_kernels::largest, 1, counted.real, KOKKOS_LAMBDA(Row const& row) {
        double const most = row.max(counted.real, [&](Index i) {
          if (!counted(i)) return 0.0F;
          return items[i] <= INFINITY ? items[i] : INFINITY;
        });
        row.once([&] {
          result[0] = most > result[0] ? most : fabs(result[0]);
          result[1] = 1;
        });
      });
}

template <class T>
void seed_as(Launch const& launch) {
  auto const counted = counted_items(launch, launch.outputs[0], 0);
  auto* const gradient = data<T>(launch.outputs[0]);
  auto const& whole = launch.outputs[0].whole;
  Index const all_items = elements(whole) / whole[0] * launch.step.examples;
  auto const& attrs = launch.attrs;
  auto const items = static_cast<float>(attrs["items"].is_null() ? static_cast<double>(all_items)
                                                                 : attrs["items"].number());
  auto const factor = static_cast<float>(attrs["factor"].is_null() ? 1 : attrs["factor"].number());
  auto const* const total = launch.inputs.size() > 1 ? data<double>(launch.inputs[1]) : nullptr;
  StepState const* const state = launch.state;
  for_each(
      launch, step_kernels::seed, count(launch.outputs[0]), KOKKOS_LAMBDA(Index i) {
        float const all = total == nullptr ? items : static_cast<float>(total[1]);
        gradient[i] = counted(i) ? state->loss_scale * factor / all : 0.0F;
      });
}

void seed(Launch const& launch) {
  with_float_type(launch.outputs[0].type.dtype,
                  [&](auto type) { seed_as<decltype(type)>(launch); });
}

/// Each term is an element's square or, on a GPU, those of 16 bytes.
struct Squares {
  float const* x;
  Index size;

#ifdef KOKKOS_ENABLE_CUDA
  Index term_count() const { return detail::pack_count<float const*>(size); }
  KEEL_INLINE void operator()(Index pack, double* terms) const {
    auto const add = [&](Index, double wide) { terms[0] += wide * wide; };
    detail::run_pack(pack, size, add, x);
  }
#else
  Index term_count() const { return size; }
  KEEL_INLINE void operator()(Index i, double* terms) const {
    double const wide = x[i];
    terms[0] = wide * wide;
  }
#endif
};

void squares(Launch const& launch) {
  Squares const terms{data<float>(launch.inputs[0]), count(launch.inputs[0])};
  add_sums<1>(launch, step_kernels::squares, terms.term_count(), terms,
              data<double>(launch.outputs[0]));
}

KEEL_INLINE void adapt_loss_scale(StepState& state, bool finite) {
  constexpr std::int64_t steps_to_double = 2000;
  // The limits keep the scale, and its inverse, ordinary numbers in a run that goes on and on.
  constexpr float least = 0x1p-24F;
  constexpr float most = 0x1p48F;
  if (finite && ++state.steps_since_rescale < steps_to_double) return;
  state.steps_since_rescale = 0;
  state.loss_scale = fminf(fmaxf(state.loss_scale * (finite ? 2.0F : 0.5F), least), most);
}

/// Sets StepState::loss and ::counted. The factors travel by value, a few to a launch.
void add_up_loss(Launch const& launch) {
  constexpr Index most = 32;
  auto const* const totals = data<double>(launch.inputs[0]);
  StepState* const state = launch.state;
  auto const& given = launch.attrs["factors"];
  auto const all = given.is_null() ? Value::List{1} : given.items();
  for (Index first = 0; first < std::ssize(all); first += most) {
    Kokkos::Array<double, most> factors{};
    Index const means = std::min(most, std::ssize(all) - first);
    for (Index i = 0; i < means; ++i) factors[i] = all[first + i].number();
    for_each(
        launch, step_kernels::decide, 1, KOKKOS_LAMBDA(Index) {
          if (first == 0) state->loss = state->counted = 0;
          for (Index i = 0; i < means; ++i) {
            double const* const total = totals + 2 * (first + i);
            if (total[1] > 0) state->loss += factors[i] * (total[0] / total[1]);
            if (state->counted == 0) state->counted = total[1];
          }
        });
  }
}

void decide(Launch const& launch) {
  add_up_loss(launch);
  auto const* const squares = data<double>(launch.inputs[0]) + count(launch.inputs[0]) - 1;
  StepState* const state = launch.state;
  double const items = launch.attrs["items"].is_null() ? 0 : launch.attrs["items"].number();
  bool const clips = !launch.attrs["clip_norm"].is_null();
  double const clip_norm = clips ? launch.attrs["clip_norm"].number() : 0;
  bool const dynamic_scale = launch.attrs["dynamic_scale"] == Value(true);
  for_each(
      launch, step_kernels::decide, 1, KOKKOS_LAMBDA(Index) {
        bool const empty = state->counted == 0;
        double const unscale = empty        ? 0
                               : items == 0 ? 1.0 / state->loss_scale
                                            : items / (state->counted * state->loss_scale);
        double const norm = empty ? 0 : sqrt(*squares) * unscale;
        bool const finite = norm < INFINITY;

        state->gradient_norm = norm;
        state->unscale = static_cast<float>(unscale);
        state->clip =
            clips && finite && norm > clip_norm ? static_cast<float>(clip_norm / norm) : 1;
        state->skip = empty || !finite ? 1 : 0;
        state->updates += 1 - state->skip;
        if (dynamic_scale && !empty) adapt_loss_scale(*state, finite);
      });
}

}  // namespace keel::step

void keel::add_step_kernels(Registry& registry) {
  registry.add_kernel(step_kernels::clear, step::clear);
  registry.add_kernel(step_kernels::convert, step::convert);
  registry.add_kernel(step_kernels::decode, KEEL_TYPED(step::decode, outputs[0]));
  registry.add_kernel(step_kernels::add, step::add);
  registry.add_kernel(step_kernels::copy_box, step::copy_box);
  registry.add_kernel(step_kernels::log_sum, step::log_sum);
  registry.add_kernel(step_kernels::total, step::total);
  registry.add_kernel(step_kernels::largest, step::largest);
  registry.add_kernel(step_kernels::count, step::count_items);
  registry.add_kernel(step_kernels::seed, step::seed);
  registry.add_kernel(step_kernels::squares, step::squares);
  registry.add_kernel(step_kernels::decide, step::decide);
  add_draw_kernel(registry);
  add_fixed_order_kernels(registry);
}
