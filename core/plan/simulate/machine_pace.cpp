#include "plan/simulate/machine_pace.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/suggest.hpp"
#include "plan/step_kernels.hpp"

namespace keel {
namespace {

double sum_of(std::vector<std::int64_t> const& counts) {
  return std::accumulate(counts.begin(), counts.end(), 0.0);
}

/// What a kernel reads and writes.
double bytes_of(Call const& call) {
  if (call.signature->kernel == step_kernels::copy_box)
    return 2 * static_cast<double>(std::min(call.inputs.at(0).bytes, call.outputs.at(0).bytes));
  if (call.signature->kernel == step_kernels::clear_if_empty) return 0;
  double sum = 0;
  for (auto const& span : call.inputs) sum += static_cast<double>(span.bytes);
  for (auto const& span : call.outputs) sum += static_cast<double>(span.bytes);
  return sum;
}

/// `as_ring`: each node's share of a ring may leave through all of its members' adapters.
Link link_of(MachineProfile const& machine, Mesh const& mesh, int axis, bool as_ring) {
  std::int64_t stride = 1;
  for (auto inner = mesh.axes.size() - 1; static_cast<int>(inner) > axis; --inner)
    stride *= mesh.axes[inner].degree;
  auto const node = machine.ranks_per_node;
  bool const stays_in_node = mesh.ranks() <= node || node % (stride * mesh.axes[axis].degree) == 0;
  if (stays_in_node) return machine.node;
  auto const neighbours = std::clamp<std::int64_t>(node / stride, 1, mesh.axes[axis].degree);
  if (!as_ring || neighbours == 1) return machine.network;
  return {machine.network.latency,
          std::min(machine.node.bandwidth,
                   machine.network.bandwidth * static_cast<double>(neighbours))};
}

double traffic_seconds(MachineProfile const& machine, Mesh const& mesh, Collective::Kind kind,
                       int axis, double members, double bytes) {
  using Kind = Collective::Kind;
  auto const others = (members - 1) / members;
  auto const hops = std::ceil(std::log2(members));
  auto const over = [&](bool as_ring, double latencies, double share) {
    auto const link = link_of(machine, mesh, axis, as_ring);
    return latencies * link.latency + share * bytes / link.bandwidth;
  };
  switch (kind) {
    case Kind::send:
    case Kind::receive: return over(false, 1, 1);
    case Kind::all_reduce: return over(true, 2 * hops, 2 * others);
    case Kind::all_to_all: return over(false, 1, others);
    default: return over(true, hops, others);
  }
}

class Clock {
 public:
  Clock(MachineProfile const& machine, TrainSpec const& train, Mesh const& mesh)
      : machine_(machine),
        rates_(rates_for(machine, train)),
        precision_(train.precision),
        mesh_(mesh) {}

  double operator()(Plan const& plan, Instruction const& instruction) const {
    if (auto const* call = std::get_if<Call>(&instruction.action)) return seconds(*call);
    if (auto const* copy = std::get_if<Copy>(&instruction.action)) return seconds(plan, *copy);
    auto const* collective = std::get_if<Collective>(&instruction.action);
    return collective == nullptr ? 0 : seconds(*collective);
  }

 private:
  bool on_gpu() const { return machine_.target.kind == Target::Kind::cuda; }

  /// A job in 16 bits may still have some products in fp32. An optimizer's round to TF32 on a GPU.
  Rates const& rates_of(Signature const& signature, KernelWork const& work) const {
    bool const is_fp32_product = work.is_product() && !signature.inputs.empty() &&
                                 signature.inputs[0].type.dtype == DType::f32;
    if (!is_fp32_product || precision_ == DType::f32) return rates_;
    bool const rounds =
        on_gpu() && signature.function != nullptr && machine_.rates.contains("tf32");
    auto const found = machine_.rates.find(rounds ? "tf32" : "fp32");
    return found == machine_.rates.end() ? rates_ : found->second;
  }

  static double speed_of(Signature const& signature, Rates const& rates) {
    auto const& kernel = signature.kernel;
    bool const is_slow = !signature.choice.slow_because.empty() && rates.kernels.contains("slow");
    auto found = rates.kernels.find(is_slow ? "slow" : kernel);
    if (found == rates.kernels.end())
      found = rates.kernels.find(kernel.substr(0, kernel.find('.')));
    return found == rates.kernels.end() ? 1 : found->second;
  }

  double seconds(Call const& call) const {
    auto const& signature = *call.signature;
    KernelWork const work{signature.flops, bytes_of(call), precision_};
    // A GPU's share of its host's memory bandwidth is about that of its link to it.
    if (signature.on_host && on_gpu()) return work.bytes / machine_.host.bandwidth;
    auto const& rates = rates_of(signature, work);
    return static_cast<double>(signature.choice.launches) * machine_.launch +
           static_cast<double>(signature.choice.host_waits) * machine_.host.latency +
           roofline_seconds(work, rates.products, machine_.memory_bandwidth) /
               speed_of(signature, rates);
  }

  double seconds(Plan const& plan, Copy const& copy) const {
    if (copy.from.bytes == 0) return 0;
    auto const bytes = static_cast<double>(copy.from.bytes);
    auto const touches = [&](Space space) {
      return plan.buffers[copy.from.buffer].space == space ||
             plan.buffers[copy.to.buffer].space == space;
    };
    if (!touches(Space::host) && !touches(Space::disk))
      return machine_.launch + 2 * bytes / machine_.memory_bandwidth.at(2 * bytes);
    auto const& link = touches(Space::disk) ? machine_.disk : machine_.host;
    return link.latency + bytes / link.bandwidth;
  }

  double seconds(Collective const& collective) const {
    using Kind = Collective::Kind;
    auto const& counts = collective.counts;
    auto const members =
        static_cast<double>(collective.members.empty() ? mesh_.axes[collective.axis].degree
                                                       : collective.members.size());
    auto elements = sum_of(counts);
    if (collective.kind == Kind::all_to_all) {
      elements = std::max(elements, sum_of(collective.receive_counts));
    } else if (collective.kind == Kind::all_gather || collective.kind == Kind::reduce_scatter) {
      // Uneven parts take as long as even ones of which as much has to travel.
      elements -= static_cast<double>(std::ranges::min(counts));
      elements *= members / std::max(members - 1, 1.0);
    }
    return traffic_seconds(machine_, mesh_, collective.kind, collective.axis, members,
                           elements * static_cast<double>(size_of(collective.dtype)));
  }

  MachineProfile const& machine_;
  Rates const& rates_;
  DType precision_;
  Mesh const& mesh_;
};

}  // namespace

double KernelWork::side() const {
  // A square product does 2n³ FLOPs on 3n² elements.
  return bytes == 0 ? 0 : 1.5 * flops * static_cast<double>(size_of(precision)) / bytes;
}

double roofline_seconds(KernelWork const& work, Curve const& products, Curve const& bandwidth) {
  return std::max(work.flops / products.at(work.side()), work.bytes / bandwidth.at(work.bytes));
}

double even_collective_seconds(MachineProfile const& machine, Mesh const& mesh,
                               Collective::Kind kind, int axis, double bytes) {
  return traffic_seconds(machine, mesh, kind, axis, mesh.axes[axis].degree, bytes);
}

Rates const& rates_for(MachineProfile const& machine, TrainSpec const& train) {
  bool const rounds =
      train.tf32 && train.precision == DType::f32 && machine.target.kind == Target::Kind::cuda;
  auto const precision = rounds ? std::string("tf32") : to_string(train.precision);
  auto const found = machine.rates.find(precision);
  if (found != machine.rates.end()) return found->second;
  throw InputError(
      {machine.name},
      fmt::format("the job computes in {0}, but this profile has only {1}. Add rates.{0}.",
                  precision, listing(keys_of(machine.rates), "and")));
}

Pace machine_pace(MachineProfile const& machine, TrainSpec const& train, Mesh const& mesh) {
  return {Clock(machine, train, mesh), machine.target.kind == Target::Kind::cuda};
}

}  // namespace keel
