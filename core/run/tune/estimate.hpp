#pragma once

#include <map>
#include <tuple>

#include "run/tune/model_costs.hpp"

namespace keel {

/// A step's time and the fullest rank's bytes, from sums over a model's units.
struct Estimate {
  double seconds = 0;
  double device = 0;
  double host = 0;

  bool operator<(Estimate const& other) const {
    return std::tie(seconds, device, host) < std::tie(other.seconds, other.device, other.host);
  }
};

/// Estimates the settings on one mesh, in about a microsecond each.
class MeshEstimator {
 public:
  /// All arguments must outlive it. Throws an InputError if the model cannot be laid out so.
  MeshEstimator(ModelCosts& model, Mesh const& mesh, TrainSpec const& train,
                MachineProfile const& machine);

  /// For the estimates that follow.
  void set_micro_batch(std::int64_t examples);
  int micro_batches() const { return micro_batches_; }
  Estimate estimate(Replaying const& replaying, Space activation_space, Space state_space);

 private:
  /// What a unit's weights cost a rank.
  struct Stored {
    double weight_bytes = 0;  // with the gradients
    double state_bytes = 0;
    double updated_bytes = 0;  // what the update reads and writes besides the state
    double passing_bytes = 0;  // whole buckets, while they are gathered or reduced
    // Seconds of traffic.
    double each_forward = 0;
    double each_backward = 0;
    double first_forward = 0;  // besides
    double last_backward = 0;
    double after_backward = 0;
  };
  struct UnitSeconds {
    double each = 0;  // micro-batch
    double once = 0;  // a step
  };

  struct StageCost {
    UnitSeconds seconds;
    double device = 0;
    double host = 0;
  };

  void take_typical(Packing const& packing, Batching const& batching);
  Stored store(std::vector<WeightCost> const& weights) const;
  double link_seconds(Collective::Kind kind, int axis, double bytes) const;
  double together(double compute, double traffic) const;
  UnitSeconds seconds_of(std::size_t unit, double replayed, Space activation_space) const;
  double update_seconds(Stored const& stored, Space state_space) const;
  double message_seconds() const;
  double working_bytes(StageLoad const& stage, Replaying const& replaying) const;
  StageCost passes_of(StageLoad const& stage, std::vector<UnitSeconds> const& seconds,
                      Replaying const& replaying, Space activation_space) const;
  StageCost update_of(StageLoad const& stage, Space state_space) const;
  std::vector<StageCost> const& passes(Replaying const& replaying, Space activation_space);
  std::vector<StageCost> const& updates(Space state_space);

  ModelCosts& model_;
  Mesh const& mesh_;
  TrainSpec const& train_;
  MachineProfile const& machine_;
  MeshCosts costs_;
  std::vector<Stored> stored_;  // for each unit
  double library_bytes_ = 0;
  double staging_bytes_ = 0;

  StageLoads const* loads_ = nullptr;
  int micro_batches_ = 1;          // that run
  std::vector<UnitCost> planned_;  // for full rows
  std::vector<UnitCost> typical_;  // for the data's
  double message_seconds_ = 0;
  // For each of the heaviest stages. Many settings share either half of their estimate.
  std::map<std::tuple<double, double, Space>, std::vector<StageCost>> passes_;
  std::map<Space, std::vector<StageCost>> updates_;
};

}  // namespace keel
