#include "array.hpp"

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <keel/half.hpp>
#include <random>

#include "device/device.hpp"
#include "kernels/builtin.hpp"
#include "ops/builtin.hpp"

namespace keel::test {
namespace {

template <class Visit>
void with_type(DType dtype, Visit const& visit) {
  if (dtype == DType::i32) return visit(std::int32_t{}, std::int32_t{});
  if (dtype == DType::bf16) return visit(BFloat16{}, float{});
  if (dtype == DType::f16) return visit(Float16{}, float{});
  visit(float{}, float{});
}

void encode(Array const& array, std::byte* memory) {
  with_type(array.type.dtype, [&](auto stored, auto plain) {
    auto* to = reinterpret_cast<decltype(stored)*>(memory);
    for (double const value : array.values) *to++ = static_cast<decltype(plain)>(value);
  });
}

void decode(std::byte const* memory, Array& array) {
  with_type(array.type.dtype, [&](auto stored, auto plain) {
    auto const* from = reinterpret_cast<decltype(stored) const*>(memory);
    for (double& value : array.values) value = static_cast<decltype(plain)>(*from++);
  });
}

/// Where a call's operands lie, with a gap after each.
struct Arena {
  explicit Arena(KernelCall const& call) {
    for (auto const& input : call.inputs) inputs.push_back(place(input.type, call.shift));
    for (auto const& output : call.outputs) outputs.push_back(place(output.type, call.shift));
    for (auto const& pair : call.in_place) outputs[pair.output] = inputs[pair.input];
    scratch = place({DType::f32, {(call.scratch_bytes + 3) / 4}}, 0);
  }

  ArenaRange place(TensorType const& type, Index shift) {
    ArenaRange const range{Space::device, size + shift * size_of(type.dtype), bytes(type)};
    size = (range.offset + range.bytes + 511) / 256 * 256;
    return range;
  }

  Index size = 256;
  std::vector<ArenaRange> inputs, outputs;
  ArenaRange scratch;
};

std::vector<TensorRef> refs(Device const& device, Arrays const& arrays,
                            std::vector<ArenaRange> const& ranges, bool accumulate) {
  std::vector<TensorRef> all;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    all.push_back(
        {device.address(ranges[i]), arrays[i].type, arrays[i].offset, arrays[i].whole, accumulate});
  }
  return all;
}

}  // namespace

Array::Array(TensorType const& of, double fill)
    : type(of), values(elements(of.shape), fill), offset(of.shape.size(), 0), whole(of.shape) {}

Index Array::dim(int axis) const { return type.shape[axis < 0 ? axis + type.shape.size() : axis]; }

double rounded(double value, DType dtype) {
  with_type(dtype, [&](auto stored, auto plain) {
    stored = static_cast<decltype(plain)>(value);
    value = static_cast<decltype(plain)>(stored);
  });
  return value;
}

Array random_array(TensorType const& type, std::uint64_t seed, double deviation) {
  std::mt19937_64 engine(seed);
  std::normal_distribution<double> normal(0, deviation);
  Array array(type);
  for (double& value : array.values) value = rounded(normal(engine), type.dtype);
  return array;
}

Shape coordinates(Index index, Shape const& shape) {
  Shape at(shape.size());
  for (auto dim = shape.size(); dim-- > 0; index /= shape[dim]) at[dim] = index % shape[dim];
  return at;
}

Index flat_index(Shape const& at, Shape const& shape) {
  Index index = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    index = index * shape[dim] + (shape[dim] == 1 ? 0 : at[at.size() - shape.size() + dim]);
  }
  return index;
}

double norm(Array const& array) {
  double squares = 0;
  for (double const value : array.values) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares);
}

double distance(Array const& a, Array const& b) {
  if (a.type.shape != b.type.shape) return INFINITY;
  double squares = 0;
  double const* other = b.values.data();
  for (double const value : a.values) {
    if (value != *other) squares += (value - *other) * (value - *other);
    ++other;
  }
  return std::isnan(squares) ? INFINITY : std::sqrt(squares);
}

bool same_bits(Array const& a, Array const& b) {
  return a.size() == b.size() &&
         (a.values.empty() || std::memcmp(a.values.data(), b.values.data(), a.size() * 8) == 0);
}

Catalog const& builtins() {
  static Catalog const catalog = [] {
    Catalog all;
    add_builtin_ops(all);
    add_builtin_kernels(all);
    return all;
  }();
  return catalog;
}

Arrays run(KernelCall const& call) {
  Arena const arena(call);
  // These bytes are NaN in every float dtype, so whatever is read before it is written shows.
  std::vector<std::byte> before(arena.size);
  std::memset(before.data(), 0xff, before.size());
  for (std::size_t i = 0; i < call.inputs.size(); ++i)
    encode(call.inputs[i], &before[arena.inputs[i].offset]);
  for (std::size_t i = 0; call.accumulate && i < call.outputs.size(); ++i) {
    encode(call.outputs[i], &before[arena.outputs[i].offset]);
  }

  auto const device = make_device({.device_bytes = arena.size});
  ArenaRange const all{Space::device, 0, arena.size};
  device->write(all, before.data());
  auto const inputs = refs(*device, call.inputs, arena.inputs, false);
  auto const outputs = refs(*device, call.outputs, arena.outputs, call.accumulate);
  Launch launch{
      .inputs = inputs,
      .outputs = outputs,
      .attrs = call.attrs,
      .scratch = {device->address(arena.scratch), static_cast<std::size_t>(call.scratch_bytes)},
      .step = call.step,
      .node_key = test_node_key};
  device->launch(call.kernel, launch);
  std::vector<std::byte> after(arena.size);
  device->read(all, after.data());

  auto results = call.outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    decode(&after[arena.outputs[i].offset], results[i]);
  auto writable = arena.outputs;
  writable.push_back(arena.scratch);
  for (auto const& range : writable)
    std::memcpy(&after[range.offset], &before[range.offset], range.bytes);
  bool const wrote_only_its_own = std::memcmp(after.data(), before.data(), before.size()) == 0;
  CHECK(wrote_only_its_own);
  return results;
}

}  // namespace keel::test
