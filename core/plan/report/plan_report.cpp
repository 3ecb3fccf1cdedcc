#include "plan/report/plan_report.hpp"

#include <fmt/core.h>

#include "base/units.hpp"
#include "plan/describe.hpp"
#include "plan/report/allowances.hpp"

namespace keel {
namespace {

std::string heading(Job const& job, PlanSummary const& summary) {
  auto text = describe(job) + "\n";
  text += fmt::format(
      "{} a step: {} of {} on each rank, {}\n", counted(job.batching.batch, "example"),
      counted(job.batching.micro_batches, "micro-batch", "micro-batches"), job.batching.per_rank,
      job.target.kind == Target::Kind::cuda ? "on a GPU" : counted(job.target.threads, "thread"));
  text +=
      fmt::format("{} a step; recompute `{}` adds {:.1f}%\n", format_flops(summary.flops),
                  job.recompute.strategy.def->name, 100 * summary.recompute_flops / summary.flops);
  if (summary.schedule.size() > 1)
    text += fmt::format("pipeline bubble {:.1f}%\n", 100 * summary.pipeline_bubble);
  return text;
}

std::string traffic_text(RankSummary const& rank, Mesh const& mesh, bool every_collective) {
  std::string text;
  for (auto const& [axis, bytes] : sent_by_axis(rank, mesh)) {
    text += fmt::format("  sends {} a step on the {} axis\n", format_bytes(bytes), axis);
  }
  if (!every_collective) return text;
  for (auto const& row : rank.traffic) {
    text += fmt::format("  {:>6} × {:<14} {:>11}  {:<8}  {}\n", row.calls, row.kind,
                        format_bytes(row.bytes), row.axis, row.label);
  }
  return text;
}

Value placements_value(Compiler::Placed const& placed, Mesh const& mesh) {
  Value::Map axes;
  for (std::size_t axis = 0; axis < mesh.axes.size(); ++axis) {
    axes.emplace_back(mesh.axes[axis].name, to_string(placed.placements[axis]));
  }
  return Value::map(std::move(axes));
}

Value map_of(std::vector<NamedBytes> const& sizes) {
  Value::Map entries;
  for (auto const& [name, bytes] : sizes) entries.emplace_back(name, bytes);
  return Value::map(std::move(entries));
}

Value::Map rank_entries(RankSummary const& rank, Mesh const& mesh, bool every_collective) {
  std::vector<NamedBytes> parts;
  for (std::size_t part = 0; part < part_names.size(); ++part)
    parts.push_back({part_names[part], rank.parts[part]});
  parts.push_back({"gaps", rank.unused_bytes});
  Value::List largest;
  for (auto const& [name, bytes] : rank.largest)
    largest.push_back(Value::map({{"name", name}, {"bytes", bytes}}));
  Value::Map entries{
      {"device_bytes", rank.arenas.device}, {"host_bytes", rank.arenas.host},
      {"disk_bytes", rank.arenas.disk},     {"parts", map_of(parts)},
      {"largest", Value::list(largest)},    {"sent_bytes", map_of(sent_by_axis(rank, mesh))}};
  if (!every_collective) return entries;
  Value::List rows;
  for (auto const& row : rank.traffic) {
    rows.push_back(Value::map({{"name", row.label},
                               {"kind", row.kind},
                               {"axis", row.axis},
                               {"calls", row.calls},
                               {"bytes", row.bytes}}));
  }
  entries.emplace_back("collectives", Value::list(std::move(rows)));
  return entries;
}

}  // namespace

std::string plan_as_text(Compiler const& compiler, PlanSummary const& summary,
                         PlanDetails details) {
  auto const& job = compiler.job();
  auto text = heading(job, summary);
  for (auto const& rank : summary.ranks) {
    text += "\n" + name_ranks(rank.ranks) + "\n" + to_string(rank) +
            traffic_text(rank, job.mesh, details.collectives);
  }
  if (auto const assumed = library_allowances(job); !assumed.empty()) {
    text +=
        "\ncuBLAS and cuDNN workspaces are counted as scratch. Besides `device`, each GPU is "
        "assumed to need:\n";
    for (auto const& [name, bytes] : assumed)
      text += fmt::format("  {:>11}  {}\n", format_bytes(bytes), name);
  }
  text += to_string(summary.kernels);
  if (!details.placements) return text;

  auto const row = [&](auto const& cell, std::string const& last) {
    for (std::size_t axis = 0; axis < job.mesh.axes.size(); ++axis)
      text += fmt::format("{:<12}", cell(axis));
    text += last + "\n";
  };
  text += "\n";
  row([&](std::size_t axis) { return job.mesh.axes[axis].name; }, "name");
  for (auto const& placed : compiler.placements()) {
    row([&](std::size_t axis) { return to_string(placed.placements[axis]); }, placed.tensor);
  }
  return text;
}

Value plan_as_value(Compiler const& compiler, PlanSummary const& summary, PlanDetails details) {
  auto const& job = compiler.job();
  Value::List ranks(job.mesh.ranks());
  for (auto const& same : summary.ranks) {
    auto entries = rank_entries(same, job.mesh, details.collectives);
    entries.insert(entries.begin(), {"rank", 0});
    for (auto const rank : same.ranks) {
      entries[0].second = rank;
      ranks[rank] = Value::map(entries);
    }
  }
  Value::Map entries{{"flops", summary.flops},
                     {"recompute_flops", summary.recompute_flops},
                     {"parameters", summary.parameters},
                     {"active_parameters", active_parameter_count(job.graph)},
                     {"micro_batch", job.batching.per_rank},
                     {"micro_batches", job.batching.micro_batches},
                     {"pipeline_bubble", summary.pipeline_bubble},
                     {"assumed_bytes", map_of(library_allowances(job))},
                     {"kernels", as_value(summary.kernels)},
                     {"ranks", Value::list(std::move(ranks))}};
  if (details.placements) {
    Value::Map tensors;
    for (auto const& placed : compiler.placements())
      tensors.emplace_back(placed.tensor, placements_value(placed, job.mesh));
    entries.emplace_back("placements", Value::map(std::move(tensors)));
  }
  return Value::map(std::move(entries));
}

}  // namespace keel
