#include "run/tune/measure_links.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/clock.hpp"
#include "comm/communicator.hpp"

namespace keel {
namespace {

constexpr std::int64_t small_bytes = 256;

/// `move` takes a number of bytes to send, and returns when they have arrived.
Link measure(std::int64_t large_bytes, std::function<void(std::int64_t)> const& move) {
  auto const median_seconds = [&](std::int64_t bytes, int times) {
    std::vector<double> seconds;
    for (int time = 0; time < times; ++time) {
      auto const begin = std::chrono::steady_clock::now();
      move(bytes);
      seconds.push_back(seconds_since(begin));
    }
    std::ranges::sort(seconds);
    return seconds[times / 2];
  };
  auto const latency = median_seconds(small_bytes, 31);
  auto const large = median_seconds(large_bytes, 9);
  return {latency, static_cast<double>(large_bytes) / std::max(large - latency, large / 2)};
}

}  // namespace

void measure_links(MachineProfile& machine, World const& world,
                   std::filesystem::path const& scratch) {
  std::int64_t const bytes = machine.target.kind == Target::Kind::cuda ? 256 << 20 : 16 << 20;
  std::unique_ptr<Device> device;
  world.together([&] {
    device = make_device({.device_bytes = bytes + 2 * collective_staging_bytes,
                          .host_bytes = bytes + transfer_staging_bytes,
                          .disk_bytes = bytes,
                          .scratch = scratch,
                          .staging = {Space::host, bytes, transfer_staging_bytes}});
    for (auto const space : {Space::host, Space::disk}) {
      (space == Space::host ? machine.host : machine.disk) = measure(bytes, [&](std::int64_t some) {
        device->wait(device->start_copy({space, 0, some}, {Space::device, 0, some}));
        device->synchronize();
      });
    }
  });

  std::vector const degrees{world.size() / machine.ranks_per_node, machine.ranks_per_node};
  auto const communicator = make_communicator(
      world, *device,
      {degrees,
       {{Space::device, bytes, collective_staging_bytes},
        {Space::device, bytes + collective_staging_bytes, collective_staging_bytes}}});
  auto const measure_axis = [&](int axis, Link const& otherwise) {
    if (degrees[axis] == 1) return otherwise;
    auto const all_reduce = measure(bytes, [&](std::int64_t some) {
      Collective const sum{
          .label = "calibration", .axis = axis, .counts = {some / size_of(DType::f32)}};
      ArenaRange const range{Space::device, 0, some};
      communicator->wait(axis, communicator->start(sum, range, range));
      communicator->settle();
      device->synchronize();
    });
    // As machine_pace counts an all-reduce.
    double const members = degrees[axis];
    return Link{all_reduce.latency / (2 * std::ceil(std::log2(members))),
                all_reduce.bandwidth * 2 * (members - 1) / members};
  };
  machine.node = measure_axis(1, machine.host);
  machine.network = measure_axis(0, machine.node);
}

}  // namespace keel
