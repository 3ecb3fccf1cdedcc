#include "run/report/plan_page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text_file.hpp"
#include "base/units.hpp"
#include "plan/simulate/forecast.hpp"
#include "run/report/chart.hpp"
#include "run/report/html.hpp"

namespace keel {
namespace {

using html::Chart;

constexpr double chart_width = 1130;
constexpr std::size_t most_columns = 400;
constexpr std::size_t most_segments = 8192;
constexpr std::size_t most_traffic_rows = 40;

std::int64_t total_bytes(PartBytes const& parts) {
  return std::accumulate(parts.begin(), parts.end(), std::int64_t{0});
}

std::string memory_chart(RankSummary const& rank) {
  auto const& timeline = rank.timeline;
  auto const arena = static_cast<double>(rank.arenas.device);
  Chart chart(html::count_axis(0, static_cast<double>(timeline.size())),
              html::bytes_axis(arena * 1.03), "instruction", chart_width, 300);
  // A column shows its fullest instruction, so that the peak is always drawn.
  auto const stride = (timeline.size() + most_columns - 1) / most_columns;
  std::array<std::vector<Chart::Point>, part_names.size() + 1> levels;
  std::vector<std::string> tooltips;
  for (std::size_t first = 0; first < timeline.size(); first += stride) {
    auto const end = std::min(first + stride, timeline.size());
    auto const fullest =
        std::ranges::max_element(timeline.begin() + first, timeline.begin() + end, {}, total_bytes);
    auto& tooltip = tooltips.emplace_back(fmt::format(
        "instruction {}: {}", fullest - timeline.begin(), format_bytes(total_bytes(*fullest))));
    double level = 0;
    for (std::size_t part = 0; part < levels.size(); ++part) {
      levels[part].push_back({static_cast<double>(first), level});
      levels[part].push_back({static_cast<double>(end), level});
      if (part == part_names.size() || (*fullest)[part] == 0) continue;
      level += static_cast<double>((*fullest)[part]);
      tooltip += fmt::format("\n{}: {}", part_label(part), format_bytes((*fullest)[part]));
    }
  }
  std::vector<std::string> names;
  for (std::size_t part = 0; part < part_names.size(); ++part) {
    auto outline = levels[part + 1];
    outline.insert(outline.end(), levels[part].rbegin(), levels[part].rend());
    chart.area(outline, part, 0.9);
    names.push_back(part_label(part));
  }
  chart.limit(arena, "device arena, " + format_bytes(rank.arenas.device));
  for (std::size_t i = 0; i < tooltips.size(); ++i)
    chart.probe(levels[0][2 * i].x, levels[0][2 * i + 1].x, tooltips[i]);
  return html::card("Device memory over the step", html::legend(names) + chart.markup());
}

std::string peak_tables(RankSummary const& rank) {
  auto const row = [&](std::string const& name, std::int64_t bytes) {
    return html::Row{
        name, format_bytes(bytes),
        html::percent(static_cast<double>(bytes) /
                      static_cast<double>(std::max<std::int64_t>(rank.arenas.device, 1)))};
  };
  std::vector<html::Row> parts;
  for (std::size_t part = 0; part < part_names.size(); ++part)
    parts.push_back(row(part_label(part), rank.parts[part]));
  parts.push_back(row("gaps", rank.unused_bytes));
  std::vector<html::Row> largest;
  for (auto const& tensor : rank.largest) largest.push_back(row(tensor.name, tensor.bytes));
  return html::grid(
      html::card("At the peak", html::table({"part", "size", "of the arena"}, parts)) +
      html::card("Largest temporary tensors at the peak",
                 html::table({"tensor", "size", "of the arena"}, largest)));
}

std::int64_t sent_bytes(std::vector<Traffic> const& traffic) {
  std::int64_t sent = 0;
  for (auto const& row : traffic) sent += row.sent_bytes;
  return sent;
}

std::string traffic_table(std::vector<Traffic> traffic) {
  if (traffic.empty()) return "";
  std::ranges::stable_sort(traffic, std::greater(), &Traffic::sent_bytes);
  auto const all = traffic.size();
  traffic.resize(std::min(all, most_traffic_rows));
  std::vector<html::Row> rows;
  for (auto const& row : traffic) {
    rows.push_back({row.label, row.kind, row.axis, std::to_string(row.calls),
                    format_bytes(row.bytes), format_bytes(row.sent_bytes)});
  }
  auto markup =
      html::table({"tensor", "collective", "axis", "calls", "size", "sent in a step"}, rows, 3);
  if (all > rows.size())
    markup += html::note(fmt::format(
        "The {} that send most, of {}. `keel plan --collectives` lists all.", rows.size(), all));
  return html::card("", html::folded("Communication", markup));
}

/// What a stage does for a while. Those of one kind share a colour, which the legend names.
struct StageWork {
  double begin = 0;
  double end = 0;
  std::string kind;
  std::string tooltip;
  std::string label = {};
};

/// A row for each stage, from the start of a step until `drawn`.
std::string stage_chart(std::vector<std::vector<StageWork>> const& stages, double step,
                        double drawn, std::string const& x_title) {
  html::Axis rows{0, static_cast<double>(stages.size())};
  auto const middle = [&](std::size_t row) { return rows.high - static_cast<double>(row) - 0.5; };
  for (std::size_t row = 0; row < stages.size(); ++row)
    rows.ticks.emplace_back(middle(row), fmt::format("stage {}", row));
  auto const percent = [&](double at) { return step > 0 ? 100 * std::min(at, drawn) / step : 0; };
  Chart chart(html::count_axis(0, std::ceil(percent(drawn))), rows, x_title, chart_width,
              48 + 26 * rows.high);
  std::vector<std::string> kinds;
  for (std::size_t row = 0; row < stages.size(); ++row) {
    for (auto const& [begin, end, kind, tooltip, label] : stages[row]) {
      if (begin > drawn) break;
      auto const series = std::ranges::find(kinds, kind) - kinds.begin();
      if (series == std::ssize(kinds)) kinds.push_back(kind);
      chart.box({percent(begin), middle(row) - 0.42}, {percent(end), middle(row) + 0.42}, series,
                label, tooltip);
    }
  }
  return html::legend(kinds) + chart.markup();
}

std::string pipeline_chart(PipelineSchedule const& schedule) {
  if (schedule.size() < 2) return "";
  auto const shown = std::max<std::size_t>(most_segments / schedule.size(), 1);
  double step = 0;
  double drawn = 0;
  std::vector<std::vector<StageWork>> stages;
  for (auto const& segments : schedule) {
    auto& boxes = stages.emplace_back();
    for (auto const& [segment, start, finish] : segments) {
      step = std::max(step, finish);
      if (boxes.size() < shown) drawn = std::max(drawn, finish);
      auto const pass = pass_name(segment);
      auto const lap = segment.chunk / std::ssize(schedule);
      boxes.push_back(
          {start, finish, lap == 0 ? pass : fmt::format("{}, a stage's chunk {}", pass, lap),
           fmt::format("micro-batch {}, chunk {}, {}", segment.micro_batch, segment.chunk, pass),
           std::to_string(segment.micro_batch)});
    }
  }
  std::string const cut = drawn < step ? " Only the start of the step is drawn." : "";
  return html::heading("Pipeline") +
         html::card("", stage_chart(stages, step, drawn, "% of the step, by FLOPs") +
                            html::note("A box is one micro-batch." + cut));
}

std::string time_chart(Forecast const& forecast) {
  // A stall takes two boxes, and a stage records only its first ones.
  auto const shown =
      std::min(most_segments / 2 / forecast.stages.size(), RankTime::most_stalls - 1);
  auto drawn = forecast.step_seconds;
  std::vector<std::vector<StageWork>> stages;
  for (auto const& stage : forecast.stages) {
    if (stage.stalls.size() > shown) drawn = std::min(drawn, stage.stalls[shown].begin);
    auto& boxes = stages.emplace_back();
    auto const add = [&](double begin, double end, std::string const& kind) {
      if (begin < end)
        boxes.push_back({begin, end, kind, kind + ", " + format_duration(end - begin)});
    };
    double now = 0;
    for (auto const& stall : stage.stalls) {
      add(now, stall.begin, "computation");
      if (stall.stream >= 0)
        add(stall.begin, stall.end, forecast.streams[stall.stream] + " traffic");
      now = stall.end;
    }
    add(now, stage.end, "computation");
  }
  auto const figures = html::figures({{"a step", format_duration(forecast.step_seconds)},
                                      {"tokens a second", format_count(forecast.tokens_per_second)},
                                      {"of the peak", html::percent(forecast.share_of_peak)},
                                      {"in memory", forecast.fits() ? "fits" : "does not fit"}});
  return html::heading("Time on " + forecast.machine.name) +
         html::card(
             "", figures + stage_chart(stages, forecast.step_seconds, drawn, "% of the step") +
                     html::note("Traffic is drawn where computation waits for it. Gaps are idle."));
}

std::string plan_overview(PlanSummary const& plan) {
  std::size_t ranks = 0;
  std::int64_t most = 0;
  std::vector<html::Row> rows;
  for (auto const& rank : plan.ranks) {
    ranks += rank.ranks.size();
    most = std::max(most, rank.arenas.device);
    rows.push_back({name_ranks(rank.ranks), format_bytes(rank.arenas.device),
                    format_bytes(rank.arenas.host), format_bytes(rank.arenas.disk),
                    format_bytes(sent_bytes(rank.traffic))});
  }
  std::vector<std::pair<std::string, std::string>> figures = {
      {"parameters", format_count(static_cast<double>(plan.parameters))},
      {ranks == 1 ? "rank" : "ranks", std::to_string(ranks)},
      {"on the fullest device", format_bytes(most)},
      {"a step", format_flops(plan.flops)},
      {"more for recompute",
       html::percent(plan.flops > 0 ? plan.recompute_flops / plan.flops : 0)}};
  if (plan.schedule.size() > 1)
    figures.emplace_back("pipeline bubble", html::percent(plan.pipeline_bubble));
  return html::card("", html::figures(figures)) +
         html::card("", html::table({"each of", "device", "host", "disk", "sent in a step"}, rows));
}

}  // namespace

void write_plan_page(PlanSummary const& plan, std::string const& title,
                     std::filesystem::path const& file, Forecast const* forecast) {
  auto markup = plan_overview(plan) + (forecast != nullptr ? time_chart(*forecast) : "") +
                pipeline_chart(plan.schedule) + html::heading("Memory and traffic");
  auto const fullest =
      std::ranges::max_element(plan.ranks, {}, [](auto const& one) { return one.arenas.device; });
  for (auto const& rank : plan.ranks) {
    markup += html::folded(name_ranks(rank.ranks) + ": " + format_bytes(rank.arenas.device),
                           memory_chart(rank) + peak_tables(rank) + traffic_table(rank.traffic),
                           &rank == &*fullest);
  }
  write_text_file(file, html::page("Plan of " + title, markup));
}

}  // namespace keel
