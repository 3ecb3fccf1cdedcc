#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "comm/world.hpp"

namespace keel {

/// What an instruction does, as a profile files it.
struct Activity {
  std::string label;   // the node, or the collective's label
  std::string op;      // the kernel, or a word such as "all_reduce" or "wait for copy"
  std::string stream;  // "compute", "copy" or "axis N"
  double flops = 0;
  double bytes = 0;  // read and written
};

/// Collects what `--profile` and `--trace` show. Hand it to Scheduler::profile_with.
class Profiler {
 public:
  /// All ranks must call it, so that their clocks start together. With `timeline`, the first
  /// `max_events` events are kept for write_trace.
  Profiler(World world, bool timeline);

  /// All ranks must call these two; rank 0 writes the file.
  /// Writes {"ranks", "steps", "seconds", "ops": [{"op", "calls", "seconds", "flops", "bytes"}]}:
  /// the compute stream's figures for one step, as means over steps and ranks, slowest op first.
  /// Returns them as a table for the terminal.
  std::string write_profile(std::filesystem::path const& file) const;
  /// A timeline of all ranks and streams, in the JSON form that Perfetto opens.
  void write_trace(std::filesystem::path const& file) const;

  static constexpr std::size_t max_events = 200'000;

  /// The scheduler's side. Times are seconds on the clock of `now`.
  int declare(Activity activity);
  double now() const;
  void record(int activity, int micro_batch, double begin, double end);
  void count_step() { ++steps_; }

  struct Tally {
    Activity activity;
    std::int64_t calls = 0;
    double seconds = 0;
  };
  /// This rank's, in the order declared.
  std::vector<Tally> const& tallies() const { return tallies_; }

 private:
  struct Event {
    int activity = 0;
    int micro_batch = 0;
    std::int64_t step = 0;
    double begin = 0;
    double end = 0;
  };

  std::string trace_events() const;

  World world_;
  std::size_t event_limit_;
  double origin_ = 0;
  std::int64_t steps_ = 0;
  std::vector<Tally> tallies_;
  std::vector<Event> events_;
};

}  // namespace keel
