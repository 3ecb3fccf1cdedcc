#include "plan/simulate/node_seconds.hpp"

#include <filesystem>
#include <span>

#include "plan/simulate/machine_pace.hpp"
#include "plan/step/choice.hpp"
#include "plan/step/passes.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

MachineProfile profile_named(Value const& name) {
  auto const beside_spec = std::filesystem::path(name.position().file).parent_path() / name.text();
  return load_machine_profile(
      std::filesystem::is_regular_file(beside_spec) ? beside_spec.string() : name.text(),
      name.position());
}

class StandIn {
 public:
  StandIn(StepGraph const& step, ShardedJob const& sharded)
      : step_(step), sharded_(sharded), coord_(first_coord(sharded.job.mesh.degrees())) {}

  std::vector<Instruction> of(StepNode const& node,
                              std::optional<std::int64_t> document_length) const {
    if (auto const* reshard = node.as<work::Reshard>()) {
      if (auto collective = traffic(node, reshard->axis)) {
        std::vector<Instruction> instructions{{std::move(*collective)}};
        for (auto const tensor : {node.inputs[0], node.outputs[0]})
          add_staging(instructions, tensor, node, reshard->axis);
        return instructions;
      }
    }
    auto const cost = cost_of(node, sharded_, coord_);
    bool const is_shorter = document_length && cost.flops_for_documents;
    Call call{std::make_shared<Signature>(
        Signature{.kernel = node.is<work::Reshard>() ? step_kernels::copy_box : node.kernel,
                  .flops = is_shorter ? cost.flops_for_documents(*document_length) : cost.flops,
                  .choice = choice_of(node, sharded_, coord_, [](TensorType&) {})})};
    auto const seen = std::ssize(node.inputs) - (node.accumulated_output >= 0 ? 1 : 0);
    for (auto const input : std::span(node.inputs).first(seen))
      call.inputs.push_back({.bytes = bytes(local(input))});
    for (auto const output : node.outputs) call.outputs.push_back({.bytes = bytes(local(output))});
    return {{std::move(call)}};
  }

 private:
  TensorType local(TensorId id) const {
    auto const& tensor = step_.tensors[id];
    return {tensor.type.dtype, box_of(tensor.type.shape, tensor.placements, coord_).shape};
  }

  /// The ranks' parts of one side of a change of placement are copied, unless they lie end to end.
  void add_staging(std::vector<Instruction>& instructions, TensorId side, StepNode const& node,
                   int axis) const {
    auto const other = side == node.inputs[0] ? node.outputs[0] : node.inputs[0];
    auto const cut = step_.tensors[other].placements[axis];
    auto const type = local(side);
    if (!cut.is_split() || elements({type.shape.begin(), type.shape.begin() + cut.dim}) == 1)
      return;
    Span const whole{.bytes = bytes(type)};
    instructions.push_back(
        {Call{std::make_shared<Signature>(Signature{.kernel = step_kernels::copy_box,
                                                    .choice = {.launches = coord_.degrees[axis]}}),
              {whole},
              {whole}}});
  }

  std::optional<Collective> traffic(StepNode const& node, int axis) const {
    using Kind = Collective::Kind;
    auto const have = step_.tensors[node.inputs[0]].placements[axis];
    auto const want = step_.tensors[node.outputs[0]].placements[axis];
    if (have == Placement::replicated() || want.is_partial()) return std::nullopt;
    auto const from = local(node.inputs[0]);
    auto const count = elements(from.shape);
    auto const degree = coord_.degrees[axis];
    auto const of = [&](Kind kind, int parts, std::int64_t each) {
      return Collective{
          .kind = kind, .axis = axis, .dtype = from.dtype, .counts = std::vector(parts, each)};
    };
    if (want.is_split())
      return of(have.is_split() ? Kind::all_to_all : Kind::reduce_scatter, degree, count / degree);
    return have.is_split() ? of(Kind::all_gather, degree, count) : of(Kind::all_reduce, 1, count);
  }

  StepGraph const& step_;
  ShardedJob const& sharded_;
  MeshCoord coord_;
};

}  // namespace

std::vector<Instruction> stand_ins(StepNode const& node, StepGraph const& step,
                                   ShardedJob const& sharded,
                                   std::optional<std::int64_t> document_length) {
  return StandIn(step, sharded).of(node, document_length);
}

std::vector<double> node_seconds(std::vector<StepNode const*> const& nodes, StepGraph const& step,
                                 ShardedJob const& sharded, Value const& machine) {
  auto const profile = profile_named(machine);
  TrainSpec const train{.precision = sharded.job.precision};
  auto const pace = machine_pace(profile, train, sharded.job.mesh);
  std::vector<double> seconds(nodes.size());
  for (std::size_t node = 0; node < nodes.size(); ++node) {
    for (auto const& instruction : stand_ins(*nodes[node], step, sharded))
      seconds[node] += pace.seconds({}, instruction);
  }
  return seconds;
}

}  // namespace keel
