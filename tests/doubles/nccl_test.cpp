#include <doctest/doctest.h>

#include <future>

#include "../comm/collective_cases.hpp"
#include "comm/cuda/nccl_communicator.hpp"
#include "comm/cuda/nccl_teams.hpp"
#include "device/cuda/gpu_device.hpp"
#include "doubles.hpp"

namespace keel {
namespace {

using test::Rig;

constexpr ArenaRange source{Space::device, 0, 4};
constexpr ArenaRange operand{Space::device, 256, 4};

struct Gpus {
  explicit Gpus(std::vector<int> const& degrees = {World::all().size()})
      : device(cuda::make_gpu_device(Rig::device_options(degrees))),
        communicator(cuda::make_nccl_communicator(
            world, *device, Rig::communicator_options(degrees, world.rank()))) {
    world.set_watchdog(20);
  }

  World world = World::all().split(0);
  Collective sum{.label = "bucket 7", .counts = {1}};
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
};

}  // namespace

TEST_SUITE("mpi.doubles") {
  TEST_CASE("every collective keeps NCCL's rules and gives the expected bits") {
    int const ranks = World::all().size();
    std::vector<std::vector<int>> meshes = {{1, ranks}};
    if (ranks == 4) meshes.push_back({2, 2});
    int const aborted = doubles::nccl().aborted;
    for (auto const& degrees : meshes) {
      Gpus const gpus(degrees);
      if (degrees.front() == 2) CHECK(doubles::nccl().communicators == 2);
      int const connections = doubles::nccl().connections;
      test::check_collectives(
          {*gpus.device, *gpus.communicator, gpus.world.rank(), degrees, false});
      CHECK_MESSAGE(doubles::nccl().connections == connections, "it connected at first use");
    }
    CHECK(doubles::nccl().communicators == 0);
    CHECK(doubles::nccl().aborted == aborted);
  }

  TEST_CASE("the watchdog reports a rank that is stuck joining NCCL") {
    auto const world = World::all().split(0);
    if (world.size() == 1) return;
    world.barrier();
    world.set_watchdog(2);
    std::promise<std::string> report;
    auto const reported = report.get_future().share();
    doubles::nccl().on_joining = [&] { reported.wait_for(std::chrono::seconds(30)); };
    cuda::NcclTeams const teams(world, axes_through(world.rank(), world.size(), {world.size()}), {},
                                [&](std::string const& text) { report.set_value(text); });
    doubles::nccl().on_joining = {};
    REQUIRE((reported.wait_for(std::chrono::seconds(0)) == std::future_status::ready));
    CHECK(reported.get().find("join NCCL") != std::string::npos);
  }

  TEST_CASE("the watchdog reports a hang while the host is blocked") {
    auto const world = World::all().split(0);
    if (world.size() == 1) return;
    Collective const lonely{
        .label = "stage 0", .kind = Collective::Kind::receive, .members = {1}, .counts = {1}};
    std::promise<std::string> report;
    auto reported = report.get_future();
    auto const device = cuda::make_gpu_device(Rig::device_options({world.size()}));
    auto const communicator =
        cuda::make_nccl_communicator(world, *device, {{world.size()}},
                                     {0, [&](std::string const& text) { report.set_value(text); }});
    if (world.rank() == 0) {
      world.set_watchdog(0.5);
      communicator->start(lonely, {}, operand);
      bool const arrived = reported.wait_for(std::chrono::seconds(30)) == std::future_status::ready;
      CHECK((arrived && reported.get().find("the receive 'stage 0'") != std::string::npos));
    }
    World::all().barrier();
  }

  TEST_CASE("an NCCL that cannot order two communicators gets only one") {
    if (World::all().size() != 4) return;
    int const version = std::exchange(doubles::nccl().version, 22501);
    CHECK_THROWS_WITH(Gpus({2, 2}), doctest::Contains("this is NCCL 2.25"));
    auto const world = World::all().split(0);
    CHECK_NOTHROW(cuda::NcclTeams(world, axes_through(world.rank(), 4, {4}), {}));
    doubles::nccl().version = version;
  }

  TEST_CASE("events order an axis's stream both ways, and the host waits for neither") {
    Gpus const gpus;
    float value = 3;
    gpus.device->write(source, &value);
    bool early = false;
    SUBCASE("with that stream as late as it may be") {}
    SUBCASE("with that stream as early as it may be") { early = true; }
    int const before = doubles::synchronizations();
    for (int round = 0; round < 2; ++round) {
      gpus.device->copy(operand, source);
      Ticket const first = gpus.communicator->start(gpus.sum, operand, operand);
      Ticket const second = gpus.communicator->start(gpus.sum, operand, operand);
      while (early && !gpus.communicator->finished(0, second)) continue;
      gpus.communicator->wait(0, second);
      gpus.communicator->wait(0, first);
      gpus.device->copy(source, operand);
    }
    CHECK(doubles::synchronizations() == before);
    gpus.device->read(source, &value);
    int const square = gpus.world.size() * gpus.world.size();
    CHECK(value == 3 * square * square);
    gpus.communicator->settle();
  }

  TEST_CASE("trouble is reported, and the communicator is aborted instead of waited for") {
    if (World::all().size() == 1) return;
    int const aborted = doubles::nccl().aborted;
    Collective const lonely{
        .label = "stage 0", .kind = Collective::Kind::receive, .members = {1}, .counts = {1}};
    {
      Gpus const gpus;
      gpus.world.set_watchdog(0.05);
      std::string expected = "rank 0 was waiting for rank 1 in the receive 'stage 0'";
      SUBCASE("a hang") {}
      SUBCASE("an error in the background") {
        doubles::nccl().network_down = true;
        expected = "NCCL failed: remote process exited";
      }
      if (gpus.world.rank() == 0) {
        gpus.communicator->wait(0, gpus.communicator->start(lonely, {}, operand));
        CHECK_THROWS_WITH(gpus.communicator->settle(), doctest::Contains(expected.c_str()));
      }
    }
    doubles::nccl().network_down = false;
    CHECK((doubles::nccl().aborted > aborted) == (World::all().rank() == 0));
    World::all().barrier();
  }

  TEST_CASE("ranks that disagree about a count are found out") {
    if (World::all().size() == 1) return;
    Gpus const gpus;
    Collective const uneven{.counts = {gpus.world.rank() == 0 ? 1 : 2}};
    ArenaRange const room{Space::device, 0, 8};
    gpus.communicator->wait(0, gpus.communicator->start(uneven, room, room));
    gpus.device->synchronize();
    CHECK_THROWS_WITH(gpus.communicator->settle(), doctest::Contains("ranks differ"));
  }
}

}  // namespace keel
