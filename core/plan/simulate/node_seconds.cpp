#include "plan/simulate/node_seconds.hpp"

#include <filesystem>

#include "plan/simulate/machine_pace.hpp"
#include "plan/step/choice.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

MachineProfile profile_named(Value const& name) {
  auto const beside_spec = std::filesystem::path(name.position().file).parent_path() / name.text();
  return load_machine_profile(
      std::filesystem::is_regular_file(beside_spec) ? beside_spec.string() : name.text(),
      name.position());
}

/// The instruction that takes most of a node's time, with sizes but no memory.
class StandIn {
 public:
  StandIn(StepGraph const& step, Design const& design)
      : step_(step), design_(design), seat_(first_seat(design.job.mesh.degrees())) {}

  Instruction operator()(StepNode const& node) const {
    if (auto const* reshard = node.as<work::Reshard>()) {
      if (auto collective = traffic(node, reshard->axis)) return {std::move(*collective)};
    }
    Call call{std::make_shared<Signature>(
        Signature{.kernel = node.kernel,
                  .flops = cost_of(node, design_, seat_).flops,
                  .choice = choice_of(node, design_, seat_, [](TensorType&) {})})};
    for (auto const input : node.inputs) call.inputs.push_back({.bytes = bytes(local(input))});
    for (auto const output : node.outputs) call.outputs.push_back({.bytes = bytes(local(output))});
    return {std::move(call)};
  }

 private:
  TensorType local(TensorId id) const {
    auto const& tensor = step_.tensors[id];
    return {tensor.type.dtype, window_of(tensor.type.shape, tensor.placements, seat_).shape};
  }

  std::optional<Collective> traffic(StepNode const& node, int axis) const {
    using Kind = Collective::Kind;
    auto const have = step_.tensors[node.inputs[0]].placements[axis];
    auto const want = step_.tensors[node.outputs[0]].placements[axis];
    if (have == Placement::replicated() || want.is_partial()) return std::nullopt;
    auto const from = local(node.inputs[0]);
    auto const count = elements(from.shape);
    auto const degree = seat_.degrees[axis];
    auto const of = [&](Kind kind, int parts, std::int64_t each) {
      return Collective{
          .kind = kind, .axis = axis, .dtype = from.dtype, .counts = std::vector(parts, each)};
    };
    if (want.is_split())
      return of(have.is_split() ? Kind::all_to_all : Kind::reduce_scatter, degree, count / degree);
    return have.is_split() ? of(Kind::all_gather, degree, count) : of(Kind::all_reduce, 1, count);
  }

  StepGraph const& step_;
  Design const& design_;
  Seat seat_;
};

}  // namespace

std::vector<double> node_seconds(std::vector<StepNode const*> const& nodes, StepGraph const& step,
                                 Design const& design, Value const& machine) {
  auto const profile = profile_named(machine);
  TrainSpec const train{.precision = design.job.precision};
  auto const pace = machine_pace(profile, train, design.job.mesh);
  StandIn const stand_in(step, design);
  std::vector<double> seconds;
  seconds.reserve(nodes.size());
  for (auto const* node : nodes) seconds.push_back(pace.seconds({}, stand_in(*node)));
  return seconds;
}

}  // namespace keel
