#pragma once

#include <memory>
#include <vector>

#include "comm/world.hpp"
#include "device/device.hpp"
#include "plan/plan.hpp"

namespace keel {

/// One in-order communication stream for each axis of a mesh.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Queues a collective behind the compute work so far. It must stay alive until its wait.
  /// `from` and `to` are its spans, located.
  virtual Ticket start(Collective const& collective, ArenaRange from, ArenaRange to) = 0;
  /// Moves what can move without waiting.
  virtual void progress() = 0;
  /// Later compute work waits for that collective. Each ticket is waited for once.
  virtual void wait(int axis, Ticket ticket) = 0;
  /// Whether a collective that has not been waited for is over.
  virtual bool finished(int axis, Ticket ticket) = 0;
  /// Returns when all that was waited for has really finished, or throws the watchdog's report.
  virtual void settle() = 0;
};

/// Some members of an axis that have collectives among themselves.
struct Subgroup {
  int axis = 0;
  std::vector<int> members;
};

struct CommunicatorOptions {
  /// Ranks are numbered row-major over these, so their product is the world's size.
  std::vector<int> degrees;
  /// Device memory for each axis, of one size on all its ranks; needed only by axes that add.
  std::vector<ArenaRange> staging;
  /// Those that this rank will take part in, repeats allowed. NCCL has to connect them beforehand.
  std::vector<Subgroup> subgroups = {};
  /// Likewise those that have an all-to-all, with no members for a whole axis.
  std::vector<Subgroup> all_to_alls = {};
};

/// This build's communicator. All ranks of the world must call it. The device must outlive it.
std::unique_ptr<Communicator> make_communicator(World const& world, Device& device,
                                                CommunicatorOptions const& options);

}  // namespace keel
