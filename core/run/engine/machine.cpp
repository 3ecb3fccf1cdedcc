#include "run/engine/machine.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/gemm.hpp"

namespace keel {
namespace {

void add_subgroups(Plan const& plan, CommunicatorOptions& options) {
  for (Instruction const& instruction : plan.instructions) {
    auto const* collective = std::get_if<Collective>(&instruction.action);
    if (collective == nullptr || collective->members.size() == 1) continue;
    Subgroup const subgroup{collective->axis, collective->members};
    if (!subgroup.members.empty()) options.subgroups.push_back(subgroup);
    if (collective->kind == Collective::Kind::all_to_all) options.all_to_alls.push_back(subgroup);
  }
}

CommunicatorOptions communicator_options(Program const& program, std::vector<int> const& degrees) {
  CommunicatorOptions options{.degrees = degrees};
  for (Span const span : program.collective_staging)
    options.staging.push_back(locate(program.plan(), span));
  for (auto const& plan : program.plans) add_subgroups(plan, options);
  return options;
}

}  // namespace

std::int64_t gpu_memory_for(Program const& program, World const& world,
                            std::vector<int> const& degrees) {
  // The libraries load each kernel at its first use, and Keel then tries it on a small problem.
  constexpr std::int64_t loaded_later = std::int64_t{256} << 20;
  std::unique_ptr<Device> empty;
  world.together([&] {
    start_vendor_libraries();
    empty = make_device({});
  });
  auto const communicator =
      make_communicator(world, *empty, communicator_options(program, degrees));
  return std::max<std::int64_t>(available_device_memory() - loaded_later, 0);
}

ArenaRange locate(Plan const& plan, Span span) {
  if (span.buffer < 0) return {};
  Buffer const& buffer = plan.buffers.at(span.buffer);
  if (span.offset < 0 || span.bytes < 0 || span.bytes > buffer.bytes - span.offset) {
    throw std::logic_error(fmt::format("{} bytes from {} on leave the buffer '{}' of {}",
                                       span.bytes, span.offset, buffer.name, buffer.bytes));
  }
  return {buffer.space, buffer.offset + span.offset, span.bytes};
}

Machine::Machine(Program const& program, World const& world, std::vector<int> const& degrees,
                 std::filesystem::path const& scratch)
    : plan_(program.plan()) {
  world.together([&] {
    device_ = make_device({.device_bytes = program.arenas.device,
                           .host_bytes = program.arenas.host,
                           .disk_bytes = program.arenas.disk,
                           .scratch = scratch,
                           .staging = locate(plan_, program.transfer_staging)});
  });
  communicator_ = make_communicator(world, *device_, communicator_options(program, degrees));
}

void Machine::read(Span from, void* to) const { device_->read(locate(plan_, from), to); }

void Machine::write(Span to, void const* from) const { device_->write(locate(plan_, to), from); }

std::span<std::byte> Machine::host(Span span) const {
  ArenaRange const range = locate(plan_, span);
  if (range.bytes == 0) return {};
  if (range.space != Space::host) {
    throw std::logic_error("the buffer '" + plan_.buffers[span.buffer].name +
                           "' is not on the host");
  }
  return {device_->address(range), static_cast<std::size_t>(range.bytes)};
}

}  // namespace keel
