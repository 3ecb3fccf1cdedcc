#include <doctest/doctest.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

#include "device/device.hpp"

namespace keel {
namespace {

/// A system call reports a forbidden address, where following it would crash.
bool readable(std::byte const* address) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  bool const copied = write(ends[1], address, 1) == 1;
  for (int const end : ends) close(end);
  return copied;
}

constexpr ArenaRange first{Space::device, 0, 4};
constexpr ArenaRange second{Space::device, 4, 4};

}  // namespace

TEST_SUITE("device") {
  TEST_CASE("strict mode shows device memory to device kernels only") {
    auto const device = make_device({.device_bytes = 8, .host_bytes = 8, .strict = true});
    CHECK_FALSE(readable(device->address(first)));
    CHECK(readable(device->address({Space::host, 0, 4})));
    for (bool const on_host : {false, true}) {
      Launch launch{.on_host = on_host};
      device->launch([&](Launch const&) { CHECK(readable(device->address(first)) == !on_host); },
                     launch);
      CHECK_FALSE(readable(device->address(first)));
    }
    Launch launch;
    CHECK_THROWS(device->launch([](Launch const&) { throw std::runtime_error("bad"); }, launch));
    CHECK_FALSE(readable(device->address(first)));
  }

  TEST_CASE("strict mode holds a copy back until its wait, where it otherwise runs by itself") {
    for (bool const strict : {true, false}) {
      auto const device = make_device({.device_bytes = 8, .strict = strict});
      int value = 5;
      device->write(first, &value);
      Ticket const ticket = device->start_copy(second, first);
      for (int tries = 0; tries < (strict ? 30 : 30'000) && !device->finished(ticket); ++tries) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      device->read(second, &value);
      CHECK(value == (strict ? 0 : 5));
      device->wait(ticket);
      device->read(second, &value);
      CHECK(value == 5);
    }
  }
}

}  // namespace keel
