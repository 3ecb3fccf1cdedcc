#include "plan/simulate/node_seconds.hpp"

#include <filesystem>
#include <span>

#include "plan/simulate/machine_pace.hpp"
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

TensorType local_type(StepTensor const& tensor, MeshCoord const& coord) {
  return {tensor.type.dtype, box_of(tensor.type.shape, tensor.placements, coord).shape};
}

/// The ranks' parts of one side of a change of placement are copied, unless they lie end to end.
void add_staging(std::vector<Instruction>& instructions, StepTensor const& side,
                 StepTensor const& other, int axis, MeshCoord const& coord) {
  auto const cut = other.placements[axis];
  auto const type = local_type(side, coord);
  if (!cut.is_split() || elements({type.shape.begin(), type.shape.begin() + cut.dim}) == 1) return;
  Span const whole{.bytes = bytes(type)};
  Signature const copy{.kernel = step_kernels::copy_box,
                       .choice = {.launches = coord.degrees[axis]}};
  instructions.push_back({Call{std::make_shared<Signature>(copy), {whole}, {whole}}});
}

/// Nothing if each rank has all that it needs.
std::vector<Instruction> traffic_between(StepTensor const& from, StepTensor const& to, int axis,
                                         MeshCoord const& coord) {
  using Kind = Collective::Kind;
  auto const have = from.placements[axis];
  auto const want = to.placements[axis];
  if (have == Placement::replicated() || want.is_partial()) return {};
  auto const count = elements(local_type(from, coord).shape);
  auto const degree = coord.degrees[axis];
  Collective collective{.axis = axis, .dtype = from.type.dtype, .counts = {count}};
  if (want.is_split()) {
    collective.kind = have.is_split() ? Kind::all_to_all : Kind::reduce_scatter;
    collective.counts.assign(degree, count / degree);
  } else if (have.is_split()) {
    collective.kind = Kind::all_gather;
    collective.counts.assign(degree, count);
  }
  std::vector<Instruction> instructions{{std::move(collective)}};
  add_staging(instructions, from, to, axis, coord);
  add_staging(instructions, to, from, axis, coord);
  return instructions;
}

}  // namespace

std::vector<Instruction> stand_ins(StepNode const& node, StepGraph const& step,
                                   ShardedJob const& sharded,
                                   std::optional<std::int64_t> document_length) {
  auto const coord = first_coord(sharded.job.mesh.degrees());
  if (auto const* reshard = node.as<work::Reshard>()) {
    auto traffic = traffic_between(step.tensors[node.inputs[0]], step.tensors[node.outputs[0]],
                                   reshard->axis, coord);
    if (!traffic.empty()) return traffic;
  }
  auto const cost = cost_of(node, sharded, coord);
  bool const is_shorter = document_length && cost.flops_for_documents;
  Call call{std::make_shared<Signature>(
      Signature{.kernel = node.is<work::Reshard>() ? step_kernels::copy_box : node.kernel,
                .flops = is_shorter ? cost.flops_for_documents(*document_length) : cost.flops,
                .choice = choice_of(node, sharded, coord)})};
  auto const seen = std::ssize(node.inputs) - (node.accumulated_output >= 0 ? 1 : 0);
  for (auto const input : std::span(node.inputs).first(seen))
    call.inputs.push_back({.bytes = bytes(local_type(step.tensors[input], coord))});
  for (auto const output : node.outputs)
    call.outputs.push_back({.bytes = bytes(local_type(step.tensors[output], coord))});
  return {{std::move(call)}};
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
