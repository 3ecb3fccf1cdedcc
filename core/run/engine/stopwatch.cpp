#include "run/engine/stopwatch.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "plan/describe.hpp"

namespace keel {
namespace {

constexpr char const* compute = "compute";

double bytes_of(std::vector<Span> const& spans) {
  double bytes = 0;
  for (Span const& span : spans) bytes += static_cast<double>(span.bytes);
  return bytes;
}

/// Of a copy or a collective.
Activity async_activity(Plan const& plan, Instruction const& instruction) {
  if (auto const* copy = std::get_if<Copy>(&instruction.action)) {
    return {copy->to.buffer < 0 ? "" : plan.buffers[copy->to.buffer].name, "copy",
            copy->async ? "copy" : compute, 0, bytes_of({copy->from, copy->to})};
  }
  auto const& collective = std::get<Collective>(instruction.action);
  return {collective.label, name_of(collective.kind), fmt::format("axis {}", collective.axis), 0,
          bytes_of({collective.from, collective.to})};
}

}  // namespace

Stopwatch::Stopwatch(Profiler& profiler, Plan const& plan, Device& device,
                     Communicator& communicator)
    : profiler_(profiler),
      device_(device),
      communicator_(communicator),
      progress_(profiler.declare({"", "polling", compute})) {
  for (Instruction const& instruction : plan.instructions) {
    filed_.push_back(declare(plan, instruction));
    streams_.resize(std::max<std::size_t>(streams_.size(), filed_.back().stream + 1));
  }
}

Stopwatch::Filed Stopwatch::declare(Plan const& plan, Instruction const& instruction) {
  if (auto const* call = std::get_if<Call>(&instruction.action)) {
    Signature const& signature = *call->signature;
    auto const& kernel = signature.kernel.empty() ? signature.label : signature.kernel;
    return {profiler_.declare({signature.label, signature.replay ? kernel + " (replay)" : kernel,
                               compute, signature.flops,
                               bytes_of(call->inputs) + bytes_of(call->outputs)})};
  }
  if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
    Activity const awaited = async_activity(plan, plan.instructions.at(wait->instruction));
    return {profiler_.declare({awaited.label, "wait for " + awaited.op, compute})};
  }
  Activity const activity = async_activity(plan, instruction);
  if (activity.stream == compute) return {profiler_.declare(activity)};
  auto const* collective = std::get_if<Collective>(&instruction.action);
  return {profiler_.declare({activity.label, "start " + activity.op, compute}),
          profiler_.declare(activity), collective != nullptr ? 1 + collective->axis : 0};
}

void Stopwatch::after(int instruction, int micro_batch, Ticket ticket) {
  communicator_.settle();
  device_.synchronize();
  double const now = profiler_.now();
  Filed const& filed = filed_[instruction];
  profiler_.record(filed.compute, micro_batch, began_, now);
  if (filed.activity >= 0) {
    streams_[filed.stream].flights.push({filed.activity, micro_batch, ticket, began_});
  }
  note_finished(now);
  began_ = now;
}

void Stopwatch::after_progress() {
  double const now = profiler_.now();
  // Polls that found nothing to do would only crowd the timeline.
  if (now - began_ > 5e-6) profiler_.record(progress_, 0, began_, now);
  note_finished(now);
}

void Stopwatch::after_range(bool ends_step) {
  note_finished(profiler_.now());
  if (ends_step) profiler_.count_step();
}

void Stopwatch::note_finished(double now) {
  for (std::size_t index = 0; index < streams_.size(); ++index) {
    Stream& stream = streams_[index];
    while (!stream.flights.empty()) {
      Flight const flight = stream.flights.front();
      bool const finished =
          index == 0 ? device_.finished(flight.ticket)
                     : communicator_.finished(static_cast<int>(index) - 1, flight.ticket);
      if (!finished) break;
      profiler_.record(flight.activity, flight.micro_batch,
                       std::max(flight.began, stream.idle_since), now);
      stream.idle_since = now;
      stream.flights.pop();
    }
  }
}

}  // namespace keel
