#include "run/tune/fit_rates.hpp"

#include <algorithm>
#include <cmath>

namespace keel {
namespace {

/// Keeps a profile short: a kernel is listed only if that changes the samples' time by this share.
constexpr double least_effect = 1e-3;

/// Some work and the seconds that it took.
struct Sum {
  double work = 0;
  double seconds = 0;

  void add(double more_work, double more_seconds) {
    work += more_work;
    seconds += more_seconds;
  }
  double rate() const { return work / seconds; }
};

double working_seconds(KernelSample const& sample, double launch) {
  return std::max(sample.seconds - launch, sample.seconds / 4);
}

double nearest_power(double base, double size) {
  return std::pow(base, std::round(std::log(size) / std::log(base)));
}

Curve curve_of(std::map<double, Sum> const& sums) {
  Curve curve;
  for (auto const& [size, sum] : sums) curve.points[size] = sum.rate();
  return curve;
}

}  // namespace

void remove_round_trips(std::vector<KernelSample>& samples, StepTimes const& step) {
  constexpr double least_left = 0.1;  // noise must not leave a kernel without any time
  auto const round_trip = std::max(0.0, step.waiting - step.flowing) / step.waits;
  for (auto& sample : samples)
    sample.seconds = std::max(sample.seconds - round_trip, least_left * sample.seconds);
}

double fit_launch(std::vector<KernelSample> samples) {
  std::ranges::sort(samples, {}, &KernelSample::seconds);
  return samples.at(samples.size() / 20).seconds;
}

Curve fit_bandwidth(std::vector<KernelSample> const& samples, double launch) {
  constexpr double least_bytes = 1 << 14;
  // Large and small calls are of different kernels, so the curve and their speeds take turns.
  std::map<std::string, Sum> speeds;
  Curve curve;
  for (int turn = 0; turn < 3; ++turn) {
    std::map<double, Sum> sums;
    std::map<std::string, Sum> next_speeds;
    for (auto const& sample : samples) {
      auto const bytes = sample.work.bytes;
      if (sample.work.is_product() || bytes < least_bytes) continue;
      auto const speed = turn == 0 ? 1 : speeds[sample.kernel].rate();
      sums[nearest_power(8, bytes)].add(bytes, working_seconds(sample, launch) * speed);
    }
    curve = curve_of(sums);
    for (auto const& sample : samples) {
      next_speeds[sample.kernel].add(sample.work.bytes / curve.at(sample.work.bytes),
                                     working_seconds(sample, launch));
    }
    speeds = std::move(next_speeds);
  }
  return curve;
}

Rates fit_rates(std::vector<KernelSample> const& samples, double launch, Curve const& bandwidth) {
  std::map<double, Sum> sums;
  for (auto const& sample : samples) {
    if (!sample.only_multiplies || !sample.work.is_product()) continue;
    sums[nearest_power(2, sample.work.side())].add(sample.work.flops,
                                                   working_seconds(sample, launch));
  }
  Rates rates{.products = curve_of(sums)};
  for (auto const& [side, rate] : rates.products.points) rates.peak = std::max(rates.peak, rate);

  std::map<std::string, Sum> speeds;
  double all_seconds = 0;
  for (auto const& sample : samples) {
    speeds[sample.kernel].add(roofline_seconds(sample.work, rates.products, bandwidth),
                              working_seconds(sample, launch));
    all_seconds += sample.seconds;
  }
  for (auto const& [kernel, sum] : speeds) {
    // A kernel without an entry would get its op's.
    bool const has_listed_op = rates.kernels.contains(kernel.substr(0, kernel.find('.')));
    if (has_listed_op || std::abs(sum.work - sum.seconds) > least_effect * all_seconds)
      rates.kernels[kernel] = std::clamp(sum.rate(), 1e-3, 1e3);
  }
  return rates;
}

}  // namespace keel
