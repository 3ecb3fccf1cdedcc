#include "device/device.hpp"

#include <doctest/doctest.h>
#include <sys/resource.h>

#include <vector>

#include "../support/temp_dir.hpp"
#include "copy_cases.hpp"
#include "device/copy_queue.hpp"

namespace keel {
namespace {

std::string refusal(DeviceOptions const& options) {
  try {
    make_device(options);
  } catch (std::runtime_error const& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_SUITE("device") {
  TEST_CASE("arenas start as zeros, and copies work between any two spaces on both streams") {
    test::check_copies(make_device);
  }

  TEST_CASE("the copy stream keeps its order") {
    auto const device = make_device({.device_bytes = 400});
    int value = 7;
    device->write({Space::device, 0, 4}, &value);
    std::vector<Ticket> tickets;
    for (int i = 0; i < 99; ++i) {
      tickets.push_back(
          device->start_copy({Space::device, 4 * i + 4, 4}, {Space::device, 4 * i, 4}));
    }
    device->wait(tickets.back());
    value = 0;
    device->read({Space::device, 396, 4}, &value);
    CHECK(value == 7);
    CHECK(device->finished(tickets.front()));
  }

  TEST_CASE("a region outside its arena is refused") {
    test::TempDir const scratch;
    auto const device = make_device({16, 16, 16, scratch.path()});
    double value = 0;
    for (Space const space : {Space::device, Space::host, Space::disk}) {
      CHECK_THROWS_AS(device->read({space, 12, 8}, &value), std::out_of_range);
      CHECK_THROWS_AS(device->write({space, -4, 8}, &value), std::out_of_range);
    }
  }

  TEST_CASE("too little disk or memory is an error with the figures") {
    test::TempDir const scratch;
    constexpr std::int64_t huge = std::int64_t{1} << 56;
    auto const full = refusal({.disk_bytes = huge, .scratch = scratch.path()});
    CHECK(full.find("the disk has only") != std::string::npos);
    CHECK(full.find(scratch.path().string()) != std::string::npos);
    CHECK(std::filesystem::is_empty(scratch.path()));
    CHECK(refusal({.host_bytes = huge}).find("is available") != std::string::npos);
    auto const blocked = scratch.write("file", "") / "folder";
    CHECK(refusal({.disk_bytes = 1, .scratch = blocked}).find("cannot create") !=
          std::string::npos);

    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    rlimit const lowered{1 << 20, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lowered);
    auto const limited = refusal({.disk_bytes = 2 << 20, .scratch = scratch.path()});
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK(limited.find("ulimit") != std::string::npos);
  }

  TEST_CASE("a copy that fails on its thread fails the wait") {
    CopyQueue queue([](CopyJob const&) { throw std::runtime_error("no space left"); });
    queue.push({});
    CHECK_THROWS_WITH(queue.wait(queue.push({})), "no space left");
  }
}

}  // namespace keel
