#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plan/mesh.hpp"
#include "plan/plan.hpp"

namespace keel {

/// How long instructions take. By default none takes any time.
struct Pace {
  std::function<double(Plan const&, Instruction const&)> seconds = {};
  /// If not, a collective takes its time from the compute stream, as where the host moves the data.
  bool collectives_overlap = true;
};

/// A time in which the compute stream stands still.
struct Stall {
  double begin = 0;
  double end = 0;
  int stream = -1;  // whose traffic it waits for, or -1 if it waits for other ranks' work
};

/// One rank's step, in seconds. The parts add up to `end`.
struct RankTime {
  double end = 0;
  double compute = 0;
  double replays = 0;
  std::vector<double> exposed;  // for each mesh axis, and then for the copy stream
  double idle = 0;
  std::vector<Stall> stalls;  // the first ones

  static constexpr std::size_t most_stalls = 4096;
};

/// Plays ranks' streams against each other, with no message buffered. It keeps only a trace of
/// each plan: when it starts and waits for asynchronous work.
class Simulator {
 public:
  /// The mesh must outlive it.
  explicit Simulator(Mesh const& mesh, Pace pace = {});
  ~Simulator();
  Simulator(Simulator const&) = delete;
  Simulator& operator=(Simulator const&) = delete;

  /// Returns the trace's number.
  int add(Plan const& plan);

  /// Throws if the ranks, of which each follows one trace, disagree on a collective or deadlock.
  /// Each start blocks until it has finished: NCCL may chain all axes' launches, and the host may
  /// wait for the whole GPU at any time. Ranks that get through so also do if they block less.
  void prove(std::vector<int> const& trace_of_rank) const;

  /// Times one rank for each coordinate of `axis`, or a single one if that is -1. Their peers on
  /// the other axes are taken to keep pace with them.
  std::vector<RankTime> time(int axis, std::vector<int> const& traces) const;

 private:
  struct Traces;
  std::unique_ptr<Traces> traces_;
};

}  // namespace keel
