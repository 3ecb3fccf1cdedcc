#include "comm/world.hpp"

#include <doctest/doctest.h>

#include <keel/error.hpp>

namespace keel {

TEST_SUITE("mpi.comm") {
  TEST_CASE("hosts exchange bytes of any length") {
    World const world = World::all();
    int const last = world.size() - 1;
    CHECK(world.broadcast(std::string(world.rank() + 2, 'x'), last) == std::string(last + 2, 'x'));
    std::vector<std::string> texts;
    std::vector<int> ranks;
    for (int rank = 0; rank <= last; ++rank) {
      texts.emplace_back(rank, 'a' + rank);
      ranks.push_back(rank);
    }
    CHECK(world.all_gather(world.rank()) == ranks);
    CHECK(world.all_gather(texts[world.rank()]) == texts);
    CHECK(world.gather(texts[world.rank()]) == (world.rank() == 0 ? texts : decltype(texts){}));
  }

  TEST_CASE("a split world has its own ranks and watchdog") {
    World const world = World::all();
    World const half = world.split(world.rank() % 2);
    CHECK(half.rank() == world.rank() / 2);
    CHECK(half.all_gather(world.rank()).front() == world.rank() % 2);
    CHECK(half.watchdog() == world.watchdog());
    half.set_watchdog(world.watchdog() + 1);
    CHECK(half.watchdog() != world.watchdog());
  }

  TEST_CASE("one rank's failure becomes everyone's") {
    World const world = World::all();
    auto const last_throws = [&](auto const& error) {
      world.together([&] {
        if (world.rank() == world.size() - 1) throw error;
      });
    };
    CHECK_THROWS_WITH_AS(last_throws(InputError("bad")), "bad", InputError);
    auto const named = world.size() == 1 ? "" : "rank " + std::to_string(world.size() - 1) + ": ";
    CHECK_THROWS_WITH(last_throws(std::runtime_error("full")), (named + "full").c_str());
    CHECK_NOTHROW(world.together([] {}));
  }

  TEST_CASE("the watchdog names a barrier that a rank does not reach") {
    World const world = World::all().split(0);
    if (world.size() == 1) return;
    if (world.rank() == 0) {
      world.set_watchdog(0.05);
      CHECK_THROWS_WITH(world.barrier("the checkpoint"),
                        doctest::Contains("rank 0 was waiting for the checkpoint"));
    }
    World::all().barrier();
    if (world.rank() != 0) world.barrier();
    World::all().barrier();
  }
}

}  // namespace keel
