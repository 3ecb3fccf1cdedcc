#pragma once

#include <vector>

#include "comm/communicator.hpp"
#include "device/fifo.hpp"
#include "run/engine/profile.hpp"

namespace keel {

/// Times a plan's instructions for a Profiler, as the scheduler walks them. It waits for the
/// compute stream after each, and sees another stream's work end only between two of them.
class Stopwatch {
 public:
  Stopwatch(Profiler& profiler, Plan const& plan, Device& device, Communicator& communicator);

  void before() { began_ = profiler_.now(); }
  /// `ticket` is that of the work that the instruction has started, if any.
  void after(int instruction, int micro_batch, Ticket ticket);
  void after_progress();
  void after_range(bool ends_step);

 private:
  struct Flight {
    int activity = 0;
    int micro_batch = 0;
    Ticket ticket = 0;
    double began = 0;
  };
  struct Stream {
    Fifo<Flight> flights;
    double idle_since = 0;
  };
  struct Filed {
    int compute = 0;    // what the instruction does on the compute stream
    int activity = -1;  // and what it starts on another
    int stream = 0;     // 0 for copies, else 1 + the axis
  };

  Filed declare(Plan const& plan, Instruction const& instruction);
  void note_finished(double now);

  Profiler& profiler_;
  Device& device_;
  Communicator& communicator_;
  std::vector<Filed> filed_;
  std::vector<Stream> streams_;
  int progress_;
  double began_ = 0;
};

}  // namespace keel
