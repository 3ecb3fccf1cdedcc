#pragma once

#include <keel/model_inputs.hpp>
#include <optional>
#include <span>

#include "plan/compile.hpp"
#include "plan/decoding_memory.hpp"
#include "plan/draw.hpp"
#include "run/engine/machine.hpp"
#include "run/engine/scheduler.hpp"

namespace keel {

/// Some tokens of one text, which follow those that its slot has seen.
struct NewTokens {
  int slot = 0;
  std::span<std::int32_t const> ids;
  std::int64_t position = 0;  // of the first; at 0 the slot starts anew
  std::int64_t text_length = 0;
  std::optional<Draw> draw = {};  // of the token after the last
};

/// Runs the plan to decode, one pass at a time. Any other plan spoils what the slots hold.
class Decoder {
 public:
  /// All four must outlive it.
  Decoder(Job const& job, Plan const& plan, DecodingMemory const& memory, Machine const& machine);

  Decoding const& sizes() const { return job_.decoding; }
  DecodingMemory const& memory() const { return memory_; }
  /// Whether all ranks have to make each pass, as they gather weights in it.
  bool is_collective() const;

  /// Collective. Takes up the weights as they are now.
  void begin(bool tf32);
  /// Says where in the cache a slot's tokens lie, by position. Slots may share their first rows.
  void set_rows(int slot, std::span<std::int32_t const> rows);
  /// Copies all that a slot holds outside the cache's rows.
  void copy_state(int from, int to);
  /// Returns a token for each text that has a `draw`, in order.
  std::vector<Drawn> run(std::span<NewTokens const> texts);

 private:
  Catalog kernels_for_slots() const;
  void launch_by_text(Kernel const& kernel, Launch const& all) const;
  void feed_inputs(std::span<NewTokens const> texts);
  template <class Item>
  void write(Span to, std::vector<Item> const& items);

  Job const& job_;
  Plan const& plan_;
  DecodingMemory const& memory_;
  Device& device_;
  ModelInputs inputs_;
  Catalog kernels_;
  Scheduler scheduler_;
  StepInfo step_;
  std::span<NewTokens const> running_;
};

}  // namespace keel
