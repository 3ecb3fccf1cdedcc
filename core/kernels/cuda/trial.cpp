#include "kernels/cuda/trial.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <keel/half.hpp>
#include <random>

namespace keel::cuda {
namespace {

template <class T>
void upload(std::vector<float> const& numbers, void* to) {
  std::vector<T> const stored(numbers.begin(), numbers.end());
  enqueue_copy(to, stored.data(), std::ssize(stored) * sizeof(T), kernel_stream());
  synchronize(kernel_stream());
}

template <class T>
std::vector<float> download(void const* from, std::int64_t count) {
  std::vector<T> stored(count);
  enqueue_copy(stored.data(), from, count * sizeof(T), kernel_stream());
  synchronize(kernel_stream());
  return {stored.begin(), stored.end()};
}

}  // namespace

TrialTensor::TrialTensor(DType dtype, std::int64_t count, unsigned seed)
    : dtype_(dtype), count_(count), memory_(count * size_of(dtype), kernel_stream()) {
  std::mt19937 random(seed);
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(random() % 256) / 128 - 1;
  if (dtype == DType::f32) upload<float>(numbers, data());
  if (dtype == DType::bf16) upload<BFloat16>(numbers, data());
  if (dtype == DType::f16) upload<Float16>(numbers, data());
}

std::vector<float> TrialTensor::read() const {
  if (dtype_ == DType::bf16) return download<BFloat16>(data(), count_);
  if (dtype_ == DType::f16) return download<Float16>(data(), count_);
  return download<float>(data(), count_);
}

bool agree(std::vector<float> const& seen, std::vector<float> const& expected, DType precision) {
  double difference = 0;
  double size = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += (double{seen[i]} - expected[i]) * (double{seen[i]} - expected[i]);
    size += double{expected[i]} * expected[i];
  }
  double const tolerance = precision == DType::f32 ? 1e-4 : 5e-2;
  return difference <= tolerance * tolerance * size;  // false for NaN
}

void warn_dropped(std::string const& what, std::string const& why) {
  fmt::print(stderr,
             "warning: {} is not used, because {}. The portable kernel runs instead, and is much "
             "slower.\n",
             what, why);
}

}  // namespace keel::cuda
