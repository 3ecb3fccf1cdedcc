#include "run/engine/scheduler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <unordered_map>
#include <utility>

#include "run/engine/machine.hpp"
#include "run/engine/stopwatch.hpp"
#include "spec/catalog.hpp"

namespace keel {
namespace {

/// All calls of one Signature share a Launch, of which only the addresses change.
struct BoundKernel {
  Signature const* signature = nullptr;
  Kernel const* kernel = nullptr;
};

struct BoundInstruction {
  int kernel = -1;
  std::size_t addresses = 0;  // where those of its inputs, outputs, scratch and state begin
  Ticket ticket = 0;          // while it is in flight
  std::unique_ptr<Collective> shrunk = {};  // likewise, if it has an extent
};

Span shifted(Span span, std::int64_t bytes) {
  span.offset += bytes;
  return span;
}

}  // namespace

struct Scheduler::State {
  Plan const& plan;
  Device& device;
  Communicator& communicator;
  std::vector<BoundKernel> kernels = {};
  std::vector<BoundInstruction> bound = {};
  std::vector<std::byte*> addresses = {};
  /// Those of the running call. A copy for each kernel would take megabytes beside the plan.
  std::vector<TensorRef> operands = {};
  int in_flight = 0;
  std::unique_ptr<Stopwatch> stopwatch = {};
  std::vector<Lengths> lengths = {};
  std::vector<bool> needed = {};

  Extents extents_of(int micro_batch) const {
    return {plan, plan.extents.empty() ? Lengths{} : lengths.at(micro_batch)};
  }

  void shrink(std::vector<Span> const& spans, std::vector<TensorRef> const& planned,
              Extents const& extents, std::span<TensorRef> refs) const {
    for (std::size_t i = 0; i < spans.size(); ++i) {
      if (spans[i].extent < 0) continue;
      extents.shrink(planned[i], spans[i].extent, refs[i]);
      refs[i].data = device.address(locate(plan, extents.shrink(spans[i])));
    }
  }

  void add_kernel(Signature const& signature, Catalog const& catalog) {
    Kernel const* kernel = signature.function;
    if (kernel == nullptr) {
      auto const found = catalog.kernels.find(signature.kernel);
      if (found == catalog.kernels.end()) {
        throw std::runtime_error(
            fmt::format("{} needs the kernel '{}', which no plugin has registered", signature.label,
                        signature.kernel));
      }
      kernel = &found->second;
    }
    kernels.push_back({&signature, kernel});
    operands.resize(std::max(operands.size(), signature.inputs.size() + signature.outputs.size()));
  }

  void add_addresses(Call const& call) {
    Signature const& signature = *call.signature;
    if (call.inputs.size() != signature.inputs.size() ||
        call.outputs.size() != signature.outputs.size()) {
      throw std::logic_error("a call of " + signature.label + " has the wrong number of operands");
    }
    auto const add = [&](Span span) {
      addresses.push_back(span.buffer < 0 ? nullptr : device.address(locate(plan, span)));
    };
    for (Span const span : call.inputs) add(span);
    for (Span const span : call.outputs) add(span);
    add(call.scratch);
    add(call.state);
  }

  void launch(Call const& call, BoundInstruction const& place, StepInfo const& step,
              int micro_batch) {
    BoundKernel const& kernel = kernels[place.kernel];
    std::byte* const* address = &addresses[place.addresses];
    Signature const& signature = *kernel.signature;
    auto const inputs = std::span(operands).first(signature.inputs.size());
    auto const outputs = std::span(operands).subspan(inputs.size(), signature.outputs.size());
    std::ranges::copy(signature.inputs, inputs.begin());
    std::ranges::copy(signature.outputs, outputs.begin());
    for (TensorRef& input : inputs) input.data = *address++;
    std::uint32_t accumulate = call.accumulate;
    for (TensorRef& output : outputs) {
      output.data = *address++;
      output.accumulate = (accumulate & 1U) != 0;
      accumulate >>= 1U;
    }
    Extents const extents = extents_of(micro_batch);
    shrink(call.inputs, signature.inputs, extents, inputs);
    shrink(call.outputs, signature.outputs, extents, outputs);
    Launch launch{.inputs = inputs,
                  .outputs = outputs,
                  .attrs = signature.attrs,
                  .node_key = signature.node_key,
                  .on_host = signature.on_host,
                  .variant = signature.choice.variant};
    launch.scratch = {address[0], static_cast<std::size_t>(call.scratch.bytes)};
    launch.state = reinterpret_cast<StepState*>(address[1]);
    launch.step = step;
    launch.step.first_example += micro_batch * plan.examples_per_micro_batch;
    launch.step.documents = extents.lengths().documents;
    launch.step.longer_documents = extents.lengths().longer_documents;
    try {
      device.launch(*kernel.kernel, launch);
    } catch (InputError const&) {
      throw;
    } catch (std::exception const& error) {
      throw std::runtime_error(fmt::format("{} (kernel {}) failed: {}", kernel.signature->label,
                                           kernel.signature->kernel, error.what()));
    }
  }

  /// Does nothing for an instruction that began before the range being run: that range waited.
  void wait_for(int index) {
    Ticket const ticket = std::exchange(bound.at(index).ticket, 0);
    if (ticket == 0) return;
    --in_flight;
    if (auto const* collective = std::get_if<Collective>(&plan.instructions[index].action)) {
      communicator.wait(collective->axis, ticket);
    } else {
      device.wait(ticket);
    }
  }

  void execute(int index, StepInfo const& step, int micro_batch) {
    auto const& action = plan.instructions[index].action;
    BoundInstruction& place = bound[index];
    if (place.ticket != 0)
      throw std::logic_error("an instruction of the loop has no wait inside it");
    Extents const extents = extents_of(micro_batch);
    if (int const round = plan.instructions[index].round; round >= 0 && extents.tokens(round) == 0)
      return;
    if (auto const* call = std::get_if<Call>(&action)) {
      launch(*call, place, step, micro_batch);
    } else if (auto const* copy = std::get_if<Copy>(&action)) {
      ArenaRange const to =
          locate(plan, shifted(extents.shrink(copy->to), micro_batch * copy->to_stride));
      ArenaRange const from =
          locate(plan, shifted(extents.shrink(copy->from), micro_batch * copy->from_stride));
      if (!copy->async) return device.copy(to, from);
      place.ticket = device.start_copy(to, from);
      ++in_flight;
    } else if (auto const* collective = std::get_if<Collective>(&action)) {
      if (collective->from.extent >= 0 || collective->to.extent >= 0) {
        if (!place.shrunk) place.shrunk = std::make_unique<Collective>(*collective);
        extents.shrink(*collective, *place.shrunk);
        collective = place.shrunk.get();
      }
      place.ticket = communicator.start(*collective, locate(plan, collective->from),
                                        locate(plan, collective->to));
      ++in_flight;
    } else {
      wait_for(std::get<Wait>(action).instruction);
    }
  }

  bool is_idle(int later_by) const {
    Loop const& loop = plan.loop;
    if (needed.empty() || !loop.buffers.empty() || !loop.instructions.empty()) return false;
    auto const first = plan.instructions.begin();
    return std::none_of(first + loop.begin, first + loop.end, [&](Instruction const& instruction) {
      return needed[instruction.micro_batch + later_by];
    });
  }

  void carry_tickets() {
    for (auto const& [before, after] : plan.loop.instructions)
      bound[before].ticket = std::exchange(bound[after].ticket, 0);
  }

  void walk(int begin, int end, StepInfo const& step, int later_by) {
    for (int index = begin; index < end; ++index) {
      int const micro_batch = plan.instructions[index].micro_batch + later_by;
      if (stopwatch) stopwatch->before();
      execute(index, step, micro_batch);
      if (stopwatch) stopwatch->after(index, micro_batch, bound[index].ticket);
      if (in_flight == 0) continue;
      // MPI moves data only inside MPI calls, so poll between kernels.
      communicator.progress();
      if (stopwatch) stopwatch->after_progress();
    }
  }
};

Scheduler::Scheduler(Plan const& plan, Catalog const& catalog, Device& device,
                     Communicator& communicator)
    : state_(new State{plan, device, communicator}) {
  std::unordered_map<Signature const*, int> known;
  state_->bound.reserve(plan.instructions.size());
  for (Instruction const& instruction : plan.instructions) {
    BoundInstruction& place = state_->bound.emplace_back();
    auto const* call = std::get_if<Call>(&instruction.action);
    if (call == nullptr) continue;
    auto const [entry, is_new] =
        known.try_emplace(call->signature.get(), static_cast<int>(known.size()));
    if (is_new) state_->add_kernel(*call->signature, catalog);
    place.kernel = entry->second;
    place.addresses = state_->addresses.size();
    state_->add_addresses(*call);
  }
}

Scheduler::~Scheduler() = default;

void Scheduler::set_lengths(std::vector<Lengths> lengths, std::vector<bool> needed) {
  state_->lengths = std::move(lengths);
  state_->needed = std::move(needed);
}

void Scheduler::run(StepInfo const& step) { run(step, 0, static_cast<int>(state_->bound.size())); }

void Scheduler::run(StepInfo const& step, int begin, int end) {
  State& state = *state_;
  auto const size = static_cast<int>(state.bound.size());
  Loop const& loop = state.plan.loop;
  bool const loops = loop.begin < loop.end && begin < loop.end && loop.begin < end;
  if (begin < 0 || begin > end || end > size || (loops && (begin > loop.begin || end < loop.end))) {
    throw std::logic_error(
        fmt::format("instructions {} to {} leave the plan or cut its loop", begin, end));
  }
  if (loops) {
    state.walk(begin, loop.begin, step, 0);
    for (int iteration = 0; iteration < loop.count; ++iteration) {
      if (state.is_idle(iteration * loop.stride)) continue;
      if (iteration > 0) state.carry_tickets();
      state.walk(loop.begin, loop.end, step, iteration * loop.stride);
    }
    state.walk(loop.end, end, step, 0);
  } else {
    state.walk(begin, end, step, 0);
  }
  if (state.in_flight > 0 && end == size)
    throw std::logic_error("the plan leaves work without a wait");
  for (int index = begin; state.in_flight > 0 && index < end; ++index) state.wait_for(index);
  state.communicator.settle();
  state.device.synchronize();
  if (state.stopwatch) state.stopwatch->after_range(end == size);
}

void Scheduler::profile_with(Profiler* profiler) {
  State& state = *state_;
  state.stopwatch =
      profiler == nullptr
          ? nullptr
          : std::make_unique<Stopwatch>(*profiler, state.plan, state.device, state.communicator);
}

}  // namespace keel
