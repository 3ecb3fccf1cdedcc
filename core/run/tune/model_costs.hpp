#pragma once

#include <exception>
#include <map>
#include <optional>
#include <variant>

#include "plan/sharding/units.hpp"
#include "plan/simulate/machine_profile.hpp"
#include "plan/simulate/typical_step.hpp"
#include "run/tune/stage_loads.hpp"
#include "run/tune/strategies.hpp"
#include "run/tune/unit_costs.hpp"

namespace keel {

class Experiment;

/// A rank's part of one parameter.
struct WeightCost {
  double elements = 0;
  double state_bytes = 0;  // for each element
  bool is_frozen = false;
  bool is_tied = false;     // an earlier unit reads it too
  unsigned split_axes = 0;  // one bit for each of the axes that place tensors
  double bytes = 0;         // of the weight, for each element
};

/// The units of a short model under the axes that place tensors. The other axes only repeat them.
struct PlacedCosts {
  std::map<double, std::vector<UnitCost>> by_examples;  // in a micro-batch; at least two sizes
  std::vector<std::vector<WeightCost>> weights;
  std::optional<Packing> packing;

  /// On the line through the nearest two sizes.
  std::vector<UnitCost> at(double examples) const;
};

/// What the layouts of a mesh decide.
struct MeshCosts {
  PlacedCosts const* placed = nullptr;
  std::vector<unsigned> bit_of_axis;  // in WeightCost::split_axes; 0 if it places nothing
  std::vector<bool> stores;           // whether it shares buckets as `storage` says
  BucketStorage storage;
  int stage_axis = -1;
};

/// What a strategy does, as shares of what it would to replay every layer.
struct Replaying {
  double bytes = 0;  // that it saves
  double seconds = 0;

  bool operator==(Replaying const&) const = default;
};

/// Runs the compiler's first passes on a short model, once for each way to place its tensors.
/// Its functions throw an InputError where the model cannot be laid out so.
class ModelCosts {
 public:
  /// All arguments must outlive it.
  ModelCosts(Experiment const& experiment, ExampleSizes const& sizes,
             MachineProfile const& machine);

  MeshCosts on(Mesh const& mesh);
  StageLoads const& loads(Mesh const& mesh, int stage_axis, int micro_batches);
  /// `skips` is Packing's. Unset if the data has no sizes.
  std::optional<TypicalStep> const& typical(Packing const& like, Batching const& batching,
                                            bool skips);
  /// Asks the strategy about the whole model on one rank.
  Replaying replaying(Chosen<RecomputeDef> const& strategy);
  std::int64_t nodes() const { return std::ssize(plain_.graph.nodes); }
  /// The nodes that it has compiled.
  std::int64_t work() const { return work_; }

 private:
  template <class Result>
  using Memo = std::map<std::string, std::variant<Result, std::exception_ptr>>;

  /// The whole model's, as a layout sees them.
  struct LayoutView {
    LayoutProblem problem;
    std::vector<UnitCounts> counts;  // for each of its units
  };

  Graph built_for(std::int64_t examples) const;
  LayoutView view_of(Units const& units, std::vector<int> const& twins) const;
  AxisLayout answer(MeshAxis const& axis, int micro_batches);
  ShardedJob short_job(Mesh const& mesh, std::vector<int> const& axes, std::int64_t examples);
  std::vector<UnitCost> costs_of(StepGraph const& step, ShardedJob const& sharded, Mesh const& mesh,
                                 std::vector<int> const& axes, UnitIndex const& units);
  std::vector<std::vector<WeightCost>> weights_of(ShardedJob const& sharded) const;
  PlacedCosts place(Mesh const& mesh, std::vector<int> const& axes);

  Experiment const& experiment_;
  ExampleSizes const& sizes_;
  MachineProfile const& machine_;
  std::optional<std::int64_t> document_length_;
  Job plain_;  // one example on one rank
  std::vector<ParameterPolicy> policies_;
  std::map<std::string, ParameterPolicy const*> policy_named_;
  UnitIndex units_;
  std::vector<double> nodes_of_unit_;
  std::map<bool, LayoutView> views_;  // by LayoutDef::cuts_inside_layers
  StageLoads unstaged_;
  std::optional<std::pair<ShardedJob, StepGraph>> whole_step_;
  std::map<std::int64_t, Graph> short_graphs_;  // by their examples
  std::map<std::string, LayoutDef> short_layouts_;
  Memo<AxisLayout> answers_;
  Memo<PlacedCosts> placed_;
  Memo<StageLoads> loads_;
  std::map<std::tuple<std::int64_t, std::int64_t, bool>, std::optional<TypicalStep>> typical_;
  std::int64_t work_ = 0;
};

}  // namespace keel
