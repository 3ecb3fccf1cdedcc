#include "device/cuda/gpu_device.hpp"

#include <doctest/doctest.h>

#include "../device/copy_cases.hpp"
#include "doubles.hpp"

namespace keel {
namespace {

constexpr ArenaRange first{Space::device, 0, 4};
constexpr ArenaRange second{Space::device, 4, 4};
constexpr ArenaRange parked{Space::host, 0, 4};

void add_later(Device& device, ArenaRange range, int amount) {
  Launch launch;
  auto* const value = reinterpret_cast<int*>(device.address(range));
  device.launch(
      [&](Launch const&) {
        doubles::enqueue(nullptr, [=] {
          *value += amount;
          return true;
        });
      },
      launch);
}

}  // namespace

TEST_SUITE("doubles.device") {
  TEST_CASE("a GPU's arenas start as zeros, and copies work between any two spaces") {
    test::check_copies(cuda::make_gpu_device);
  }

  TEST_CASE("events order the copy stream both ways, and the host waits for neither") {
    auto const device = cuda::make_gpu_device({.device_bytes = 8, .host_bytes = 4});
    CHECK(doubles::is_pinned(device->address(parked)));
    bool early = false;
    SUBCASE("with the copy stream as late as it may be") {}
    SUBCASE("with the copy stream as early as it may be") { early = true; }
    int const before = doubles::synchronizations();
    for (int round = 0; round < 3; ++round) {
      add_later(*device, first, 5);
      Ticket const out = device->start_copy(parked, first);
      Ticket const back = device->start_copy(second, parked);
      while (early && !device->finished(back)) continue;
      device->wait(back);
      device->wait(out);
      add_later(*device, second, 1);
    }
    CHECK(doubles::synchronizations() == before);
    int value = 0;
    device->read(second, &value);
    CHECK(value == 16);
  }

  TEST_CASE("a host kernel runs only once the compute stream has caught up") {
    auto const device = cuda::make_gpu_device({.device_bytes = 8, .host_bytes = 4});
    add_later(*device, first, 5);
    device->copy(parked, first);
    int seen = 0;
    Launch launch{.on_host = true};
    device->launch([&](Launch const&) { seen = *reinterpret_cast<int*>(device->address(parked)); },
                   launch);
    CHECK(seen == 5);
  }

  TEST_CASE("a GPU that is too small says what was wanted and what it has") {
    CHECK_THROWS_WITH(
        cuda::make_gpu_device({.device_bytes = std::int64_t{3} << 30}),
        "cannot allocate 3.00 GiB on the GPU, which has 1.00 GiB free: out of memory");
  }
}

}  // namespace keel
