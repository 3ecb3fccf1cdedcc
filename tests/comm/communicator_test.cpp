#include <doctest/doctest.h>

#include <array>

#include "../support/skip.hpp"
#include "collective_cases.hpp"
#include "comm/group.hpp"
#include "device/host.hpp"

namespace keel {

using Kind = Collective::Kind;
using test::Rig;

TEST_SUITE("mpi.comm") {
  TEST_CASE("ranks lie row-major on the mesh") {
    auto const axes = axes_through(17, 24, {2, 3, 4});
    CHECK(axes[0].coordinate == 1);
    CHECK(axes[1].coordinate == 1);
    CHECK(axes[0].rank_at(0) == 5);
    CHECK(axes[1].rank_at(2) == 21);
    CHECK(axes[2].rank_at(0) == 16);
    CHECK_THROWS(axes_through(0, 5, {2, 2}));
  }

  TEST_CASE("every collective gives the expected bits") {
    World const world = World::all();
    std::vector<std::vector<int>> meshes = {{1, world.size()}};
    if (world.size() == 4) meshes.push_back({2, 2});
    for (auto const& degrees : meshes) {
      auto const device = make_device(Rig::device_options(degrees));
      auto const communicator =
          make_communicator(world, *device, Rig::communicator_options(degrees, world.rank()));
      test::check_collectives(
          {*device, *communicator, world.rank(), degrees, this_target().kind == Target::Kind::cpu});
    }
  }

  TEST_CASE("an axis runs its collectives in order, on a part of the world too") {
    World const world = World::all().split(World::all().rank() == 1 ? 1 : 0);
    auto const device = make_device(Rig::device_options({world.size()}));
    auto const communicator =
        make_communicator(world, *device, Rig::communicator_options({world.size()}, world.rank()));
    std::vector<float> values(5000, 1);
    ArenaRange const range{Space::device, 0, 20000};
    device->write(range, values.data());
    Collective const sum{.counts = {5000}};
    std::array<Ticket, 3> tickets{};
    for (Ticket& ticket : tickets) ticket = communicator->start(sum, range, range);
    for (int const index : {2, 0, 1}) communicator->wait(0, tickets.at(index));
    device->read(range, values.data());
    CHECK(values == std::vector<float>(5000, world.size() * world.size() * world.size()));
  }

  TEST_CASE("a collective that does not fit its spans or its axis is refused") {
    Axis const axis{.degree = 3, .coordinate = 1};
    ArenaRange const room{Space::device, 0, 16};
    Group group;
    CHECK_NOTHROW(group.assign({.counts = {4}}, axis, room, room));
    CHECK_THROWS(group.assign({.counts = {5}}, axis, room, room));
    CHECK_THROWS(group.assign({.counts = {4}}, axis, {Space::host, 0, 16}, room));
    CHECK_THROWS(group.assign({.members = {0, 2}, .counts = {4}}, axis, room, room));
    CHECK_THROWS(group.assign({.members = {1, 0}, .counts = {4}}, axis, room, room));
    CHECK_THROWS(group.assign({.kind = Kind::all_gather, .counts = {1, 1}}, axis, room, room));
    CHECK_THROWS(
        group.assign({.kind = Kind::send, .members = {1}, .counts = {1}}, axis, room, room));
  }

  TEST_CASE("messages may pass 2^31 bytes") {
    World const world = World::all();
    if (world.size() != 2 || strict_by_default()) return;
    constexpr std::int64_t bytes = (std::int64_t{1} << 31) + 4096;
    constexpr std::int64_t staging = collective_staging_bytes;
    auto const free = world.all_gather(available_device_memory());
    if (std::min(free[0], free[1]) < 3 * bytes) return test::skip("it needs 6 GiB of free memory");
    auto const device = make_device({.device_bytes = bytes + staging});
    auto const communicator =
        make_communicator(world, *device, {{2}, {{Space::device, bytes, staging}}});
    ArenaRange const whole{Space::device, 0, bytes};
    auto const places = {std::int64_t{0}, bytes / 2, bytes - 4100, bytes - 4};
    float value = 1.5F + static_cast<float>(world.rank());
    for (auto const place : places) device->write(whole.part(place, 4), &value);

    Collective const move{.kind = world.rank() == 0 ? Kind::send : Kind::receive,
                          .members = {1 - world.rank()},
                          .counts = {bytes / 4}};
    Collective const sum{.counts = {bytes / 4}};
    communicator->wait(0, communicator->start(move, whole, whole));
    communicator->wait(0, communicator->start(sum, whole, whole));
    for (auto const place : places) {
      device->read(whole.part(place, 4), &value);
      CHECK(value == 3);
    }
  }
}

}  // namespace keel
