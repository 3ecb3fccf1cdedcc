#include "run/train/baseline.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text_file.hpp"
#include "base/values.hpp"
#include "run/train/earlier_file.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

std::filesystem::path baseline_in(std::filesystem::path const& run_dir) {
  return run_dir / "baseline.json";
}

}  // namespace

void write_baseline(std::filesystem::path const& run_dir, Figures const& figures) {
  std::string json = "{\"step\": 0";
  for (auto const& [name, value] : figures)
    json += fmt::format(", {}: {}", to_string(Value(name)), json_number(value));
  write_text_file(baseline_in(run_dir), json + "}\n");
}

void set_baseline_aside(std::filesystem::path const& run_dir) {
  auto const file = baseline_in(run_dir);
  if (std::filesystem::exists(file)) std::filesystem::rename(file, name_for_earlier(file));
}

std::string before_and_after(std::filesystem::path const& run_dir, Figures const& after) {
  constexpr std::int64_t largest = 1 << 20;
  auto const file = baseline_in(run_dir);
  if (after.empty() || !std::filesystem::exists(file)) return {};
  auto const before = parse_json(read_text_file(file, largest), file);
  std::size_t width = 0;
  for (auto const& figure : after) width = std::max(width, figure.first.size());
  auto table = fmt::format("{:{}} {:>10} {:>10}\n", "", width, "before", "after");
  for (auto const& [name, value] : after) {
    if (is_number(before[name]))
      table += fmt::format("{:{}} {:10.4f} {:10.4f}\n", name, width, before[name].number(), value);
  }
  return table;
}

}  // namespace keel
