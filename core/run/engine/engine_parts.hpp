#pragma once

#include <map>
#include <optional>

#include "run/engine/decoder.hpp"
#include "run/engine/engine.hpp"
#include "run/engine/machine.hpp"
#include "run/engine/packed_feed.hpp"
#include "run/engine/scheduler.hpp"

namespace keel {

/// Shared by engine.cpp, which runs steps, and engine_state.cpp, which moves state in and out.
struct Engine::Parts {
  Parts(Job const& planned, Program mine, World ranks, std::string const& scratch);

  Job const& job;
  std::optional<Job> with_lengths;  // `job` with the input of graph/example_lengths.hpp
  World world;
  Program program;
  Machine machine;
  std::map<std::string, Scheduler, std::less<>> schedulers;  // by the names of their plans
  std::vector<std::int32_t> padding;  // what fills a padding example, for each of Graph::inputs
  Packing const* packing = nullptr;
  std::optional<PackedFeed> packed;
  std::optional<Decoder> decoder;

  Scheduler& scheduler(Purpose const& purpose);
  Job const& fed_job() const { return with_lengths ? *with_lengths : job; }
  /// Writes the input of lengths, after the model's own.
  ExampleWriter adding_lengths(ExampleWriter const& write, DocumentReader const& documents) const;
  void prepare_packing(Packing const& given);
  /// Dealt examples have no place in the order of the step, and filler is marked by its labels.
  StepInfo as_fed(StepInfo step) const;
  std::vector<Total> read_totals(std::size_t means);
};

/// The number within its step of the example in one of this rank's rows.
std::int64_t example_in_row(Program const& program, std::int64_t row);

}  // namespace keel
