#include <doctest/doctest.h>

#include "../collective_cases.hpp"
#include "comm/patience.hpp"

namespace keel {
namespace {

using Kind = Collective::Kind;
using test::Rig;

struct Line {
  explicit Line(bool strict) {
    DeviceOptions options = Rig::device_options({world.size()});
    options.strict = strict;
    device = make_device(options);
    communicator =
        make_communicator(world, *device, Rig::communicator_options({world.size()}, world.rank()));
    std::vector<float> const ones(count, 1);
    device->write(range, ones.data());
  }

  float last() const {
    float value = 0;
    device->read(range.part(range.bytes - 4, 4), &value);
    return value;
  }

  static constexpr std::int64_t count = 20'000;
  ArenaRange range{Space::device, 0, 4 * count};
  Collective sum{.label = "bucket 7", .counts = {count}};
  World world = World::all().split(0);
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
};

}  // namespace

TEST_SUITE("mpi.comm") {
  TEST_CASE("polling alone finishes a collective") {
    Line const line(false);
    Ticket const ticket = line.communicator->start(line.sum, line.range, line.range);
    Patience const patience(line.world);
    while (!line.communicator->finished(0, ticket) && patience.pause())
      line.communicator->progress();
    CHECK(line.last() == line.world.size());
  }

  TEST_CASE("strict mode holds a collective back until its own wait") {
    Line const line(true);
    Ticket const first = line.communicator->start(line.sum, line.range, line.range);
    Ticket const second = line.communicator->start(line.sum, line.range, line.range);
    for (int round = 0; round < 100; ++round) {
      line.communicator->progress();
      line.world.barrier();
    }
    CHECK(line.last() == 1);
    line.communicator->wait(0, first);
    CHECK(line.last() == line.world.size());
    line.communicator->wait(0, second);
    CHECK(line.last() == line.world.size() * line.world.size());
  }

  TEST_CASE("the watchdog names the collective and the rank that it waits for") {
    Line const line(false);
    if (line.world.size() == 1) return;
    Collective const pair{.label = "tied head", .members = {0, 1}, .counts = {Line::count}};
    Ticket ticket = 0;
    if (line.world.rank() == 0) {
      line.world.set_watchdog(0.05);
      ticket = line.communicator->start(pair, line.range, line.range);
      CHECK_THROWS_WITH(
          line.communicator->wait(0, ticket),
          doctest::Contains("rank 0 was waiting for rank 1 in the all_reduce 'tied head'"));
      line.world.set_watchdog(World::all().watchdog());
    }
    line.world.barrier();
    if (line.world.rank() == 1) ticket = line.communicator->start(pair, line.range, line.range);
    line.communicator->wait(0, ticket);
    CHECK(line.last() == (line.world.rank() < 2 ? 2 : 1));
  }

  TEST_CASE("a message of the wrong length is an error") {
    Line const line(false);
    if (line.world.size() == 1 || line.world.rank() > 1) return;
    bool const sends = line.world.rank() == 0;
    Collective const move{.kind = sends ? Kind::send : Kind::receive,
                          .members = {sends ? 1 : 0},
                          .counts = {sends ? 3 : 4}};
    auto const run = [&] {
      line.communicator->wait(0, line.communicator->start(move, line.range, line.range));
    };
    if (sends) return run();
    CHECK_THROWS_WITH(run(), doctest::Contains("rank 0 sent another number of bytes"));
  }
}

}  // namespace keel
