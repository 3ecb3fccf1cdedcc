#include "run/report/run_page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/units.hpp"
#include "base/values.hpp"
#include "run/report/html.hpp"

namespace keel {
namespace {

using Runs = std::vector<RunRecord>;
using Points = std::vector<html::Chart::Point>;

Points const& points_of(RunRecord const& run, std::string const& metric) {
  static Points const none;
  auto const found = run.metrics.find(metric);
  return found == run.metrics.end() ? none : found->second;
}

double total_of(RunRecord const& run, std::string const& metric) {
  double total = 0;
  for (auto const& point : points_of(run, metric)) total += std::isfinite(point.y) ? point.y : 0;
  return total;
}

std::string last_of(RunRecord const& run, std::string const& metric) {
  auto const& points = points_of(run, metric);
  if (points.empty()) return "–";
  return std::isfinite(points.back().y) ? fmt::format("{:.5g}", points.back().y) : "not finite";
}

std::set<std::string> metrics_like(Runs const& runs, std::string_view prefix) {
  std::set<std::string> names;
  for (auto const& run : runs) {
    for (auto const& metric : run.metrics) {
      if (metric.first.starts_with(prefix)) names.insert(metric.first);
    }
  }
  return names;
}

std::string plain(Value const& value) { return value.is_null() ? "–" : unquoted_text(value); }

std::string overview(Runs const& runs) {
  auto const validation = metrics_like(runs, "valid_");
  html::Row header = {"run", "status", "step", "skipped", "last loss"};
  header.insert(header.end(), validation.begin(), validation.end());
  header.insert(header.end(), {"tokens", "time in steps", "tokens/s"});
  std::vector<html::Row> rows;
  for (auto const& run : runs) {
    auto const planned = run.status["steps"].is_null() ? "" : " of " + plain(run.status["steps"]);
    auto const reason =
        run.status["reason"].is_null() ? "" : " (" + plain(run.status["reason"]) + ")";
    auto& row = rows.emplace_back(html::Row{
        run.name, plain(run.status["status"]) + reason, std::to_string(run.last_step) + planned,
        std::to_string(run.skipped_steps), last_of(run, "loss")});
    for (auto const& metric : validation) row.push_back(last_of(run, metric));
    double const tokens = total_of(run, "tokens");
    double const seconds = total_of(run, "seconds");
    row.insert(row.end(), {format_count(tokens), format_duration(seconds),
                           seconds > 0 ? format_count(tokens / seconds) : "–"});
  }
  return html::card("", html::table(header, rows, 2));
}

struct Plot {
  std::string title;
  std::string metric;
  bool from_zero = false;
  double after_step = -1;
};

std::string plot_card(Runs const& runs, Plot const& plot) {
  std::vector<html::Curve> curves;
  for (auto const& run : runs) {
    auto points = points_of(run, plot.metric);
    std::erase_if(points, [&](auto const& point) { return point.x <= plot.after_step; });
    curves.push_back({run.name, curves.size(), std::move(points), plot.metric == "throughput"});
  }
  if (std::ranges::all_of(curves, [](auto const& one) { return one.points.empty(); })) return "";
  auto const chart = html::curve_chart(curves, plot.from_zero);
  return html::card(plot.title, chart.empty() ? html::note("No value was finite.") : chart);
}

std::string curves(Runs const& runs) {
  std::vector<Plot> plots = {{"Loss", "loss"}};
  std::int64_t steps = 0;
  std::vector<std::string> names;
  for (auto const& run : runs) {
    steps = std::max(steps, run.last_step);
    names.push_back(run.name);
  }
  if (steps == 0) return html::note("No step has finished yet.");
  // The first fall would flatten all that follows it.
  if (auto const early = steps / 10; early >= 20) {
    plots.push_back(
        {fmt::format("Loss after step {}", early), "loss", false, static_cast<double>(early)});
  }
  for (auto const& term : metrics_like(runs, "loss_")) {
    if (term != "loss_scale") plots.push_back({"Term " + term.substr(term.find('_') + 1), term});
  }
  for (auto const& metric : metrics_like(runs, "valid_"))
    plots.push_back({"Validation " + metric.substr(metric.find('_') + 1), metric});
  plots.insert(plots.end(), {{"Learning rate", "lr", true},
                             {"Gradient norm, before clipping", "grad_norm"},
                             {"Throughput, in tokens a second", "throughput", true},
                             {"Loss scale", "loss_scale"}});
  std::string cards;
  for (auto const& plot : plots) cards += plot_card(runs, plot);
  return html::heading("Curves") + (runs.size() > 1 ? html::legend(names) : "") + html::grid(cards);
}

std::string profile_card(RunRecord const& run) {
  double const whole = run.profile["seconds"].number();
  std::vector<html::Row> rows;
  for (auto const& op : run.profile["ops"].items()) {
    constexpr double full_bar = 40;
    double const seconds = op["seconds"].number();
    double const share = whole > 0 ? std::clamp(seconds / whole, 0.0, 1.0) : 0;
    std::string bar;
    for (auto blocks = std::lround(share * full_bar); blocks > 0; --blocks) bar += "█";
    auto const rate = [&](char const* key) {
      return op[key].number() > 0 && seconds > 0
                 ? fmt::format("{:.1f}", op[key].number() / seconds / 1e9)
                 : "–";
    };
    rows.push_back({op["op"].text(), bar, html::percent(share),
                    fmt::format("{:.3f}", seconds * 1e3),
                    fmt::format("{:.6g}", op["calls"].number()), rate("flops"), rate("bytes")});
  }
  return html::card(fmt::format("{}: {} a step on one rank", run.name, format_duration(whole)),
                    html::table({"op", "", "share", "ms", "calls", "GFLOP/s", "GB/s"}, rows, 2));
}

std::string profiles(Runs const& runs) {
  std::string cards;
  for (auto const& run : runs) {
    if (!run.profile.is_null()) cards += profile_card(run);
  }
  return html::heading("Time per op") +
         (cards.empty() ? html::note("To measure it, train with --profile.") : cards);
}

void flatten(Value const& value, std::string const& path, Value::Map& settings) {
  if (value.kind() != Value::Kind::map) {
    settings.emplace_back(path, value);
    return;
  }
  for (auto const& [key, entry] : value.entries())
    flatten(entry, path.empty() ? key : path + "." + key, settings);
}

std::string settings(Runs const& runs) {
  html::Row header = {"key"};
  std::vector<std::string> keys;
  std::map<std::string, std::map<std::size_t, Value>> values;
  for (auto const& run : runs) {
    if (run.spec.is_null()) continue;
    Value::Map flat;
    flatten(run.spec, "", flat);
    for (auto const& [key, value] : flat) {
      if (!values.contains(key)) keys.push_back(key);
      values[key][header.size()] = value;
    }
    header.push_back(run.name);
  }
  if (keys.empty()) return "";
  std::vector<html::Row> all;
  std::vector<html::Row> different;
  for (auto const& key : keys) {
    auto& row = all.emplace_back(html::Row{key});
    while (row.size() < header.size()) row.push_back(plain(values[key][row.size()]));
    if (std::count(row.begin() + 1, row.end(), row.back()) + 1 < std::ssize(row))
      different.push_back(row);
  }
  auto markup = html::heading("Settings");
  if (!different.empty())
    markup += html::card("Where the runs differ", html::table(header, different, header.size()));
  return markup +
         html::card("", html::folded("All settings", html::table(header, all, header.size())));
}

}  // namespace

std::string run_page(Runs const& runs) {
  auto const title = runs.size() == 1 ? "Report on " + runs.front().name
                                      : fmt::format("Report on {} runs", runs.size());
  return html::page(title, overview(runs) + curves(runs) + profiles(runs) + settings(runs));
}

}  // namespace keel
