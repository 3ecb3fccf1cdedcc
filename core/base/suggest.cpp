#include "base/suggest.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace keel {
namespace {

bool alike(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

/// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  auto above = row;
  auto two_above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min(
          {above[j] + 1, row[j - 1] + 1, above[j - 1] + (alike(a[i - 1], b[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1])) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string did_you_mean(std::string_view name, std::vector<std::string> const& known) {
  constexpr std::size_t longest = 200;
  if (name.size() > longest) return {};
  std::size_t least = std::clamp<std::size_t>(name.size() / 3, 1, 3) + 1;
  std::string const* best = nullptr;
  for (auto const& candidate : known) {
    if (candidate.size() >= name.size() + least || candidate == name) continue;
    auto const distance = edit_distance(name, candidate);
    if (distance < least && distance < std::max(name.size(), candidate.size())) {
      least = distance;
      best = &candidate;
    }
  }
  return best != nullptr ? " Did you mean '" + *best + "'?" : "";
}

std::string suggest(std::string_view name, std::vector<std::string> const& known) {
  auto guess = did_you_mean(name, known);
  if (!guess.empty() || known.empty()) return guess;
  return " Use " + listing(known) + ".";
}

std::string spelled_as(std::string const& name, std::vector<std::string> const& known) {
  auto const same_letters = [&](std::string const& candidate) {
    return std::equal(name.begin(), name.end(), candidate.begin(), candidate.end(), alike);
  };
  if (std::count_if(known.begin(), known.end(), same_letters) != 1) return name;
  return *std::find_if(known.begin(), known.end(), same_letters);
}

std::string listing(std::vector<std::string> const& items, std::string_view last) {
  constexpr std::size_t most = 40;
  std::string const conjunction = " " + std::string(last) + " ";
  std::string text;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i == most) return text + conjunction + std::to_string(items.size() - most) + " more";
    if (i > 0) text += i + 1 == items.size() ? conjunction : ", ";
    text += items[i];
  }
  return text;
}

}  // namespace keel
