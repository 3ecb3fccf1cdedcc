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
    auto const fullest = std::max_element(
        timeline.begin() + first, timeline.begin() + end,
        [](auto const& a, auto const& b) { return total_bytes(a) < total_bytes(b); });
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
  std::stable_sort(traffic.begin(), traffic.end(),
                   [](auto const& a, auto const& b) { return a.sent_bytes > b.sent_bytes; });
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

std::string pipeline_chart(PipelineSchedule const& schedule) {
  if (schedule.size() < 2) return "";
  auto const stages = static_cast<double>(schedule.size());
  auto const shown = std::max<std::size_t>(most_segments / schedule.size(), 1);
  html::Axis rows{0, stages};
  double step = 0;
  double drawn = 0;
  std::vector<std::string> passes;
  int chunks = 0;
  bool cut = false;
  for (std::size_t stage = 0; stage < schedule.size(); ++stage) {
    auto const& segments = schedule[stage];
    rows.ticks.emplace_back(stages - static_cast<double>(stage) - 0.5,
                            fmt::format("stage {}", stage));
    if (segments.empty()) continue;
    step = std::max(step, segments.back().finish);
    drawn = std::max(drawn, segments[std::min(shown, segments.size()) - 1].finish);
    for (auto const& timed : segments) {
      chunks = std::max(chunks, timed.segment.chunk / static_cast<int>(schedule.size()) + 1);
      if (std::ranges::count(passes, pass_name(timed.segment)) == 0)
        passes.push_back(pass_name(timed.segment));
    }
    cut = cut || segments.size() > shown;
  }
  auto const percent = [&](double time) { return step > 0 ? 100 * time / step : 0; };
  Chart chart(html::count_axis(0, std::ceil(percent(drawn))), rows, "% of the step, by FLOPs",
              chart_width, 48 + 26 * stages);
  for (std::size_t stage = 0; stage < schedule.size(); ++stage) {
    double const bottom = stages - static_cast<double>(stage) - 0.92;
    for (auto const& [segment, start, finish] : schedule[stage]) {
      if (finish > drawn) break;
      auto const pass = pass_name(segment);
      auto const color = passes.size() * (segment.chunk / schedule.size()) +
                         (std::ranges::find(passes, pass) - passes.begin());
      chart.box(
          {percent(start), bottom}, {percent(finish), bottom + 0.84}, color,
          std::to_string(segment.micro_batch),
          fmt::format("micro-batch {}, chunk {}, {}", segment.micro_batch, segment.chunk, pass));
    }
  }
  std::vector<std::string> names;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    auto const which = chunks > 1 ? fmt::format(", a stage's chunk {}", chunk) : "";
    for (auto const& pass : passes) names.push_back(pass + which);
  }
  return html::heading("Pipeline") +
         html::card(
             "",
             html::legend(names) + chart.markup() +
                 html::note(cut ? "A box is one micro-batch. Only the start of the step is drawn."
                                : "A box is one micro-batch."));
}

std::string time_chart(Forecast const& forecast) {
  auto const stages = static_cast<double>(forecast.stages.size());
  // A stall takes two boxes, and a stage records only its first ones.
  auto const shown =
      std::min(most_segments / 2 / forecast.stages.size(), RankTime::most_stalls - 1);
  html::Axis rows{0, stages};
  auto drawn = forecast.step_seconds;
  for (std::size_t stage = 0; stage < forecast.stages.size(); ++stage) {
    rows.ticks.emplace_back(stages - static_cast<double>(stage) - 0.5,
                            fmt::format("stage {}", stage));
    auto const& stalls = forecast.stages[stage].stalls;
    if (stalls.size() > shown) drawn = std::min(drawn, stalls[shown].begin);
  }
  auto const percent = [&](double time) { return 100 * time / forecast.step_seconds; };
  Chart chart(html::count_axis(0, std::ceil(percent(drawn))), rows, "% of the step", chart_width,
              48 + 26 * stages);
  std::vector<std::string> names;
  for (std::size_t stage = 0; stage < forecast.stages.size(); ++stage) {
    double const bottom = stages - static_cast<double>(stage) - 0.92;
    auto const draw = [&](double begin, double end, std::string const& name) {
      if (begin >= std::min(end, drawn)) return;
      auto const series = std::ranges::find(names, name) - names.begin();
      if (series == std::ssize(names)) names.push_back(name);
      chart.box({percent(begin), bottom}, {percent(std::min(end, drawn)), bottom + 0.84}, series,
                "", name + ", " + format_duration(end - begin));
    };
    double now = 0;
    for (auto const& stall : forecast.stages[stage].stalls) {
      draw(now, stall.begin, "computation");
      if (stall.stream >= 0)
        draw(stall.begin, stall.end, forecast.streams[stall.stream] + " traffic");
      now = stall.end;
    }
    draw(now, forecast.stages[stage].end, "computation");
  }
  auto const figures = html::figures({{"a step", format_duration(forecast.step_seconds)},
                                      {"tokens a second", format_count(forecast.tokens_per_second)},
                                      {"of the peak", html::percent(forecast.share_of_peak)},
                                      {"in memory", forecast.fits() ? "fits" : "does not fit"}});
  return html::heading("Time on " + forecast.machine.name) +
         html::card(
             "", figures + html::legend(names) + chart.markup() +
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
  auto const fullest = std::max_element(
      plan.ranks.begin(), plan.ranks.end(),
      [](auto const& a, auto const& b) { return a.arenas.device < b.arenas.device; });
  for (auto const& rank : plan.ranks) {
    markup += html::folded(name_ranks(rank.ranks) + ": " + format_bytes(rank.arenas.device),
                           memory_chart(rank) + peak_tables(rank) + traffic_table(rank.traffic),
                           &rank == &*fullest);
  }
  write_text_file(file, html::page("Plan of " + title, markup));
}

}  // namespace keel
