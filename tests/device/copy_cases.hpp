#pragma once

#include <doctest/doctest.h>

#include <numeric>
#include <vector>

#include "../support/temp_dir.hpp"
#include "device/device.hpp"

namespace keel::test {

/// Checks that arenas start as zeros, and copies between any two spaces on both streams.
inline void check_copies(std::unique_ptr<Device> (*make)(DeviceOptions const&)) {
  TempDir const scratch;
  constexpr std::int64_t count = 40'001;
  constexpr std::int64_t bytes = count * 4;
  constexpr std::int64_t arena = 2 * bytes + 4096;
  auto const device = make({arena, arena, arena, scratch / "new", {Space::host, 2 * bytes, 4096}});
  CHECK(std::filesystem::is_empty(scratch / "new"));

  auto const spaces = {Space::device, Space::host, Space::disk};
  std::vector<int> seen(count, 1);
  for (Space const space : spaces) {
    device->read({space, bytes, bytes}, seen.data());
    CHECK(seen == std::vector<int>(count, 0));
  }
  std::vector<int> values(count);
  for (bool const async : {false, true}) {
    for (Space const from : spaces) {
      for (Space const to : spaces) {
        std::iota(values.begin(), values.end(), values.back() + 1);
        device->write({from, 0, bytes}, values.data());
        if (async) {
          device->wait(device->start_copy({to, bytes, bytes}, {from, 0, bytes}));
        } else {
          device->copy({to, bytes, bytes}, {from, 0, bytes});
        }
        device->read({to, bytes, bytes}, seen.data());
        CHECK(seen == values);
      }
    }
  }
}

}  // namespace keel::test
