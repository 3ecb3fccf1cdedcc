#include "base/units.hpp"

#include <fmt/core.h>

#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace keel {
namespace {

constexpr std::array<std::string_view, 7> prefixes = {"", "k", "M", "G", "T", "P", "E"};

struct Scaled {
  std::string digits;
  std::string_view prefix;
};

/// Three significant digits, or the whole number if it needs no prefix.
Scaled scale(double amount, double base) {
  std::size_t power = 0;
  while (std::abs(amount) >= base - 0.5 && power + 1 < prefixes.size()) {
    amount /= base;
    ++power;
  }
  double const size = std::abs(amount);
  int decimals = size < 9.995 ? 2 : (size < 99.95 ? 1 : 0);
  if (power == 0 && amount == std::floor(amount)) decimals = 0;
  return {fmt::format("{:.{}f}", amount, decimals), prefixes[power]};
}

void skip_spaces(std::string_view& text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
}

std::optional<double> take_amount(std::string_view& text) {
  std::string digits;
  for (; !text.empty(); text.remove_prefix(1)) {
    auto const c = static_cast<unsigned char>(text.front());
    if (std::isdigit(c) != 0 || c == '.') {
      digits += text.front();
    } else if (c != '_' || digits.empty()) {
      break;
    }
  }
  double amount = 0;
  auto const [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), amount);
  if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  skip_spaces(text);
  return amount;
}

std::string take_unit(std::string_view& text) {
  std::string unit;
  while (!text.empty() && std::isalpha(static_cast<unsigned char>(text.front())) != 0) {
    unit += static_cast<char>(std::tolower(static_cast<unsigned char>(text.front())));
    text.remove_prefix(1);
  }
  skip_spaces(text);
  return unit;
}

std::optional<double> seconds_in(std::string const& unit) {
  if (unit == "ms") return 1e-3;
  if (unit == "s" || unit == "sec") return 1;
  if (unit == "m" || unit == "min") return 60;
  if (unit == "h") return 3600;
  if (unit == "d") return 86400;
  return std::nullopt;
}

/// Only all three fields will do: "3:50" means minutes to Slurm and hours to most people.
std::optional<double> parse_clock(std::string_view text) {
  double seconds = 0;
  for (int field = 0; field < 3; ++field) {
    if (field > 0 && !text.starts_with(':')) return std::nullopt;
    if (field > 0) text.remove_prefix(1);
    auto const amount = take_amount(text);
    if (!amount) return std::nullopt;
    seconds = seconds * 60 + *amount;
  }
  if (!text.empty() || !std::isfinite(seconds)) return std::nullopt;
  return seconds;
}

}  // namespace

std::string format_bytes(std::int64_t bytes) {
  auto const scaled = scale(static_cast<double>(bytes), 1024);
  if (scaled.prefix.empty()) return scaled.digits + " B";
  return fmt::format("{} {}iB", scaled.digits, scaled.prefix == "k" ? "K" : scaled.prefix);
}

std::string format_count(double count) {
  auto const scaled = scale(count, 1000);
  return fmt::format("{}{}", scaled.digits, scaled.prefix);
}

std::string format_flops(double flops) {
  auto const scaled = scale(flops, 1000);
  return fmt::format("{} {}FLOP", scaled.digits, scaled.prefix);
}

std::string format_duration(double seconds) {
  if (!(std::abs(seconds) < 1e15)) return "?";
  if (seconds < 0.9995) return fmt::format("{:.1f}ms", seconds * 1e3);
  if (seconds < 59.95) return fmt::format("{:.1f}s", seconds);
  auto const whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

std::string counted(std::int64_t count, std::string const& noun, std::string const& plural) {
  if (count == 1) return "1 " + noun;
  return fmt::format("{} {}", count, plural.empty() ? noun + "s" : plural);
}

std::string name_ranks(std::vector<int> const& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (text.size() > 50) return text + fmt::format(" and {} more", ranks.size() - first);
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? ", " : "", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  auto const amount = take_amount(text);
  auto unit = take_unit(text);
  if (!amount || !text.empty()) return std::nullopt;
  if (unit.ends_with('b')) unit.pop_back();
  double bytes = *amount;
  if (!unit.empty()) {
    auto const power = std::string_view("kmgtp").find(unit.front());
    bool const binary = unit.substr(1) == "i";
    if (power == std::string_view::npos || (unit.size() > 1 && !binary)) return std::nullopt;
    bytes *= std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
  }
  if (bytes >= 0x1p62) return std::nullopt;
  return std::llround(bytes);
}

std::optional<double> parse_duration(std::string_view text) {
  if (text.find(':') != std::string_view::npos) return parse_clock(text);
  double seconds = 0;
  do {
    auto const amount = take_amount(text);
    auto const unit = seconds_in(take_unit(text));
    if (!amount || !unit) return std::nullopt;
    seconds += *amount * *unit;
  } while (!text.empty());
  if (!std::isfinite(seconds)) return std::nullopt;
  return seconds;
}

}  // namespace keel
