#include "ops/rotation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/rules.hpp"

namespace keel::ops {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

double number_or(Value const& setting, double fallback) {
  return setting.is_null() ? fallback : setting.number();
}

/// A plugin's op may emit `rope` with only the options that it knows.
std::string scaling_of(Value const& attrs) {
  return attrs["scaling"].is_null() ? "llama3" : attrs["scaling"].text();
}

void check_options(Value const& attrs) {
  auto const scaling = scaling_of(attrs);
  auto const only_for = [&](std::string const& own, std::initializer_list<char const*> options) {
    for (auto const* option : options) {
      if (scaling == own || scaling == "none" || attrs[option].is_null()) continue;
      throw InputError(fmt::format("{} belongs to the scaling {}, not {}.", option, own, scaling));
    }
  };
  only_for("yarn", {"beta_fast", "beta_slow", "truncate"});
  only_for("longrope", {"short_factor", "long_factor"});
  if (scaling != "yarn") only_for("longrope", {"magnitude"});
  if (attrs["high_freq_factor"].number() <= attrs["low_freq_factor"].number())
    throw InputError("high_freq_factor must be greater than low_freq_factor.");
}

std::vector<double> plain(double theta, std::int64_t pairs) {
  std::vector<double> frequencies(pairs);
  for (std::int64_t i = 0; i < pairs; ++i)
    frequencies[i] =
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(pairs)) / full_turn;
  return frequencies;
}

/// The pair, perhaps between two, that makes so many turns in the original length.
double pair_with(double turns, Value const& attrs, double pairs) {
  return pairs * std::log(attrs["original_length"].number() / (turns * full_turn)) /
         std::log(attrs["theta"].number());
}

void apply_yarn(Rotation& rotation, Value const& attrs) {
  auto const pairs = static_cast<double>(rotation.frequencies.size());
  double const factor = attrs["scaling_factor"].number();
  double low = pair_with(number_or(attrs["beta_fast"], 32), attrs, pairs);
  double high = pair_with(number_or(attrs["beta_slow"], 1), attrs, pairs);
  if (attrs["truncate"] != false) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  double const span = high == low ? 0.001 : high - low;
  for (std::size_t i = 0; i < rotation.frequencies.size(); ++i) {
    double const slowed = std::clamp((static_cast<double>(i) - low) / span, 0.0, 1.0);
    rotation.frequencies[i] *= 1 - slowed + slowed / factor;
  }
  rotation.magnitude = number_or(attrs["magnitude"], 1 + 0.1 * std::log(factor));
}

void apply_longrope(Rotation& rotation, Value const& attrs, bool is_long) {
  for (auto const* option : {"short_factor", "long_factor"}) {
    if (!attrs[option].is_null() && attrs[option].items().size() == rotation.frequencies.size())
      continue;
    throw InputError(fmt::format("longrope needs {} numbers in {}, one for each pair that turns.",
                                 rotation.frequencies.size(), option));
  }
  auto const& divisors = attrs[is_long ? "long_factor" : "short_factor"].items();
  for (std::size_t i = 0; i < divisors.size(); ++i) rotation.frequencies[i] /= divisors[i].number();
  rotation.magnitude =
      number_or(attrs["magnitude"], std::sqrt(1 + std::log(attrs["scaling_factor"].number()) /
                                                      std::log(attrs["original_length"].number())));
}

void apply_llama3(Rotation& rotation, Value const& attrs) {
  double const factor = attrs["scaling_factor"].number();
  double const length = attrs["original_length"].number();
  double const low = attrs["low_freq_factor"].number();
  double const high = attrs["high_freq_factor"].number();
  for (double& frequency : rotation.frequencies) {
    double const kept = std::clamp((length * frequency - low) / (high - low), 0.0, 1.0);
    frequency = kept * frequency + (1 - kept) * frequency / factor;
  }
}

}  // namespace

Options rotation_options() {
  static constexpr double tiny = 1e-6;
  auto const divisors = [](char const* name, char const* help) {
    return Option{.name = name, .type = OptionType::numbers, .help = help, .min = tiny};
  };
  return {
      number_option("theta", 10000.0, 1, "The base of the wavelengths."),
      at_most(1, number_option("share", 1.0, 0,
                               "Only this share of the features turn, the first ones.")),
      integer_option("skip", {}, 0, "So many first features are left out, also of `share`."),
      {"interleaved", OptionType::boolean, {}, "Neighbouring features turn together instead."},
      {.name = "scaling",
       .type = OptionType::text,
       .fallback = "llama3",
       .help = "How rotations are slowed, as in Transformers. `none` switches off all below.",
       .choices = {"llama3", "linear", "dynamic", "yarn", "longrope", "proportional", "none"}},
      number_option("scaling_factor", 1.0, 1, "How much longer the context has become."),
      number_option("original_length", 8192.0, 1, "The context length before scaling."),
      number_option("low_freq_factor", 1.0, 0,
                    "llama3: rotations with fewer turns in original_length are slowed in full."),
      number_option("high_freq_factor", 4.0, 0, "llama3: those with more turns are left alone."),
      number_option("beta_slow", {}, tiny, "yarn: like low_freq_factor; by default 1."),
      number_option("beta_fast", {}, tiny, "yarn: like high_freq_factor; by default 32."),
      {"truncate", OptionType::boolean, {}, "yarn: round those two to whole pairs, as by default."},
      divisors("short_factor", "longrope: divides each pair's frequency."),
      divisors("long_factor", "longrope: instead, in an example above original_length."),
      number_option("magnitude", {}, 0,
                    "yarn, longrope: multiplies what turns; by default as published.")};
}

Rotation rotation_of(Value const& attrs, std::int64_t head_dim, std::int64_t length) {
  check_options(attrs);
  double const share = number_or(attrs["share"], 1);
  auto const scaling = scaling_of(attrs);
  auto const skipped = attrs["skip"].is_null() ? 0 : attrs["skip"].integer();
  if (skipped >= head_dim)
    throw InputError(
        fmt::format("skip is {}, but a head has only {} features.", skipped, head_dim));
  head_dim -= skipped;
  auto const shared = static_cast<std::int64_t>(static_cast<double>(head_dim) * share);
  // Proportional pairs and frequencies are the whole head's, and the slower pairs stand still.
  auto const turning = scaling == "proportional" ? head_dim : shared;
  if (turning == 0 || turning % 2 != 0) {
    throw InputError(fmt::format("features turn in pairs, but a share of {} of {} is {}.", share,
                                 head_dim, turning));
  }
  double const factor = attrs["scaling_factor"].number();
  double const stretch = static_cast<double>(length) / attrs["original_length"].number();
  double theta = attrs["theta"].number();
  if (scaling == "dynamic" && stretch > 1 && turning > 2) {
    theta *= std::pow(factor * stretch - factor + 1,
                      static_cast<double>(turning) / static_cast<double>(turning - 2));
  }
  Rotation rotation{plain(theta, turning / 2), 1, skipped, attrs["interleaved"] == true};
  std::fill(rotation.frequencies.begin() + shared / 2, rotation.frequencies.end(), 0);
  if (scaling == "llama3") apply_llama3(rotation, attrs);
  if (scaling == "yarn") apply_yarn(rotation, attrs);
  if (scaling == "longrope") apply_longrope(rotation, attrs, stretch > 1);
  if (scaling == "linear" || scaling == "proportional") {
    for (double& frequency : rotation.frequencies) frequency /= factor;
  }
  return rotation;
}

std::optional<LongRotation> long_rotation_of(Value const& attrs, std::int64_t head_dim) {
  auto const scaling = scaling_of(attrs);
  if (scaling != "dynamic" && scaling != "longrope") return std::nullopt;
  double const original = std::min(attrs["original_length"].number(), 0x1p52);
  auto const beyond = static_cast<std::int64_t>(original);
  if (scaling == "longrope")
    return LongRotation{beyond, rotation_of(attrs, head_dim, beyond + 1).frequencies};
  return LongRotation{beyond, rotation_of(attrs, head_dim, beyond).frequencies,
                      attrs["scaling_factor"].number() / original};
}

}  // namespace keel::ops
