#include "plan/report/summary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "base/units.hpp"
#include "graph/queries.hpp"
#include "plan/access.hpp"
#include "plan/describe.hpp"
#include "plan/simulate/step_timer.hpp"

namespace keel {
namespace {

constexpr std::size_t largest_listed = 5;

template <class Numbers>
std::int64_t sum_of(Numbers const& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), std::int64_t{0});
}

void find_peak(Plan const& plan, RankSummary& summary) {
  auto const lifetimes = lifetimes_of(plan);
  auto& timeline = summary.timeline;
  timeline.resize(plan.instructions.size() + 1);
  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    auto const& buffer = plan.buffers[index];
    if (buffer.space != Space::device || lifetimes[index].last < 0) continue;
    timeline[lifetimes[index].first][static_cast<int>(buffer.part)] += aligned(buffer.bytes);
    timeline[lifetimes[index].last + 1][static_cast<int>(buffer.part)] -= aligned(buffer.bytes);
  }
  timeline.pop_back();
  int peak = 0;
  for (int time = 1; time < std::ssize(timeline); ++time) {
    for (std::size_t part = 0; part < part_names.size(); ++part)
      timeline[time][part] += timeline[time - 1][part];
    if (sum_of(timeline[time]) > sum_of(timeline[peak])) peak = time;
  }
  summary.parts = timeline[peak];
  summary.unused_bytes = summary.arenas.device - sum_of(summary.parts);

  for (std::size_t index = 0; index < plan.buffers.size(); ++index) {
    auto const& buffer = plan.buffers[index];
    if (buffer.space == Space::device && !buffer.persistent && lifetimes[index].first <= peak &&
        peak <= lifetimes[index].last) {
      summary.largest.push_back({buffer.name, buffer.bytes});
    }
  }
  std::stable_sort(summary.largest.begin(), summary.largest.end(),
                   [](auto const& a, auto const& b) { return a.bytes > b.bytes; });
  summary.largest.resize(std::min(largest_listed, summary.largest.size()));
}

/// The elements that a rank sends, on average over the members.
double sent_elements(Collective const& collective, int degree) {
  auto const members = collective.members.empty() ? degree : std::ssize(collective.members);
  auto const whole = static_cast<double>(sum_of(collective.counts));
  auto const to_others = whole * static_cast<double>(members - 1) / static_cast<double>(members);
  switch (collective.kind) {
    case Collective::Kind::send: return whole;
    case Collective::Kind::receive: return 0;
    case Collective::Kind::all_reduce: return 2 * to_others;
    default: return to_others;
  }
}

std::vector<Traffic> traffic_of(Plan const& plan, Mesh const& mesh) {
  std::vector<Traffic> traffic;
  std::map<std::tuple<std::string, Collective::Kind, int, std::int64_t>, std::size_t> rows;
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const* collective = std::get_if<Collective>(&plan.instructions[index].action);
    if (collective == nullptr) continue;
    auto const& axis = mesh.axes[collective->axis];
    auto const width = size_of(collective->dtype);
    auto const bytes = sum_of(collective->counts) * width;
    auto const [row, is_new] = rows.try_emplace(
        {collective->label, collective->kind, collective->axis, bytes}, traffic.size());
    if (is_new)
      traffic.push_back({collective->label, name_of(collective->kind), axis.name, 0, bytes});
    auto const calls = index >= plan.loop.begin && index < plan.loop.end ? plan.loop.count : 1;
    traffic[row->second].calls += calls;
    traffic[row->second].sent_bytes +=
        calls * static_cast<std::int64_t>(sent_elements(*collective, axis.degree) * width);
  }
  return traffic;
}

/// All that is reported of a rank, so that ranks which agree in it are reported once.
std::string figures_of(RankSummary const& rank) {
  auto text = to_string(rank) +
              to_string(Shape{rank.arenas.device, rank.arenas.host, rank.arenas.disk}) +
              to_string(Shape(rank.parts.begin(), rank.parts.end()));
  for (auto const& row : rank.traffic)
    text += fmt::format("{} {} {} {}\n", row.kind, row.label, row.calls, row.bytes);
  return text;
}

}  // namespace

std::string part_label(std::size_t part) {
  std::string name = part_names.at(part);
  std::replace(name.begin(), name.end(), '_', ' ');
  return name;
}

RankSummary summarize(Program const& program, Mesh const& mesh) {
  RankSummary summary{.arenas = program.arenas};
  summary.arenas.host += program.bookkeeping;
  auto const& last = program.plans.back();
  bool const peaks_in_decoding =
      program.decoding && last.arenas.device > program.plan().arenas.device;
  find_peak(peaks_in_decoding ? last : program.plan(), summary);
  summary.traffic = traffic_of(program.plan(), mesh);
  return summary;
}

PlanSummary summarize(Compiler const& compiler) {
  auto const& job = compiler.job();
  PlanSummary summary{.parameters = parameter_count(job.graph),
                      .flops = compiler.flops(),
                      .recompute_flops = compiler.recompute_flops(),
                      .schedule = compiler.schedule()};

  std::map<std::string, std::size_t> entry_with;
  std::map<int, std::size_t> entry_of;
  StepTimer timer(compiler, flops_pace());
  compiler.verify([&](int rank, Program const& program) {
    timer.add(rank, program);
    add_kernel_choices(program, summary.kernels);
    auto made = summarize(program, job.mesh);
    auto const [entry, is_new] = entry_with.try_emplace(figures_of(made), summary.ranks.size());
    if (is_new) summary.ranks.push_back(std::move(made));
    entry_of[rank] = entry->second;
  });
  summary.pipeline_bubble = idle_share(timer.stages());
  for (int rank = 0; rank < job.mesh.ranks(); ++rank) {
    summary.ranks[entry_of.at(compiler.representatives()[rank])].ranks.push_back(rank);
  }
  return summary;
}

std::vector<NamedBytes> sent_by_axis(RankSummary const& rank, Mesh const& mesh) {
  std::vector<NamedBytes> sums;
  for (auto const& axis : mesh.axes) {
    if (axis.degree == 1) continue;
    auto& sum = sums.emplace_back(NamedBytes{axis.name});
    for (auto const& row : rank.traffic) sum.bytes += row.axis == sum.name ? row.sent_bytes : 0;
  }
  return sums;
}

std::string to_string(RankSummary const& rank) {
  std::string text;
  auto const line = [&](int indent, std::string const& name, std::int64_t bytes) {
    text += fmt::format("{:{}}{:<{}}{:>11}\n", "", indent, name, 22 - indent, format_bytes(bytes));
  };
  line(2, "device", rank.arenas.device);
  for (std::size_t part = 0; part < part_names.size(); ++part)
    line(4, part_label(part), rank.parts[part]);
  line(4, "gaps", rank.unused_bytes);
  line(2, "host", rank.arenas.host);
  if (rank.arenas.disk > 0) line(2, "disk", rank.arenas.disk);
  if (!rank.largest.empty()) text += "  largest at the peak\n";
  for (auto const& [name, bytes] : rank.largest)
    text += fmt::format("  {:>11}  {}\n", format_bytes(bytes), name);
  return text;
}

}  // namespace keel
