#include "run/engine/scheduler.hpp"

#include <doctest/doctest.h>

#include <array>
#include <cstdlib>
#include <map>
#include <new>

#include "../../support/temp_dir.hpp"
#include "run/engine/profile.hpp"
#include "spec/catalog.hpp"
#include "spec/json.hpp"

namespace {
thread_local long allocations = 0;
}

// A sanitizer needs its own allocation functions.
#ifndef __SANITIZE_ADDRESS__
void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* const memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, std::nothrow_t const& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace keel {
namespace {

constexpr Span rows{0, 0, 4};  // the first of three floats on the host
constexpr Span x{1, 0, 4};
constexpr Span total{1, 4, 4};
constexpr Span result{1, 8, 4};

/// For three micro-batches: fetch a row, and add 10 × row + the first example's number to a total.
/// Then sum the total over the ranks and copy it.
struct Bench {
  explicit Bench(bool strict = strict_by_default()) {
    catalog.add_kernel("score", [this](Launch const& launch) {
      ++calls;
      float const score = 10 * *static_cast<float*>(launch.inputs[0].data) +
                          static_cast<float>(launch.step.first_example);
      auto& sum = *static_cast<float*>(launch.outputs[0].data);
      sum = launch.outputs[0].accumulate ? sum + score : score;
    });
    auto const score = std::make_shared<Signature const>(Signature{
        .label = "head \"1\"", .kernel = "score", .inputs = {{}}, .outputs = {{}}, .flops = 100});
    plan.buffers = {{.name = "rows", .space = Space::host, .bytes = 12},
                    {.name = "work", .bytes = 12, .offset = 256}};
    plan.instructions = {{Copy{rows, x}},
                         {Call{score, {x}, {total}}},
                         {Copy{.from = rows, .to = x, .async = true, .from_stride = 4}, 1},
                         {Wait{2}, 1},
                         {Call{score, {x}, {total}, 1}, 1},
                         {Collective{.label = "total", .counts = {1}, .from = total, .to = total}},
                         {Wait{5}},
                         {Copy{total, result}}};
    plan.loop = {2, 5, 2};
    plan.examples_per_micro_batch = 100;
    device = make_device({.device_bytes = 512, .host_bytes = 12, .strict = strict});
    communicator = make_communicator(world, *device, {{world.size()}, {{Space::device, 0, 256}}});
    std::array<float, 3> const values = {1, 2, 3};
    device->write({Space::host, 0, 12}, values.data());
  }

  Scheduler scheduler() { return {plan, catalog, *device, *communicator}; }

  float read(Span span) const {
    float value = 0;
    device->read({Space::device, 256 + span.offset, 4}, &value);
    return value;
  }

  World world = World::all();
  float expected = 360.0F * static_cast<float>(world.size());
  int calls = 0;
  Catalog catalog;
  Plan plan;
  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;
};

}  // namespace

TEST_SUITE("mpi.scheduler") {
  TEST_CASE("a step runs its loop, strides, accumulation and collectives, and allocates nothing") {
    Bench bench;
    Scheduler scheduler = bench.scheduler();
    scheduler.run({});
    CHECK(bench.read(result) == bench.expected);
    long const before = allocations;
    scheduler.run({});
    long const after = allocations;
    CHECK(after == before);
    CHECK(bench.read(result) == bench.expected);
    CHECK(bench.calls == 6);
  }

  TEST_CASE("a range finishes what it starts, and may not cut the loop") {
    Bench bench;
    Scheduler scheduler = bench.scheduler();
    scheduler.run({}, 0, 6);
    CHECK(bench.read(total) == bench.expected);
    CHECK(bench.read(result) == 0);
    scheduler.run({}, 6, 8);
    CHECK(bench.read(result) == bench.expected);
    CHECK_THROWS(scheduler.run({}, 0, 3));
    CHECK_THROWS(scheduler.run({}, 6, 9));
  }

  TEST_CASE("in strict mode a wait that comes too late spoils the result") {
    Bench bench(true);
    SUBCASE("for a copy") {
      std::swap(bench.plan.instructions[3], bench.plan.instructions[4]);
      bench.scheduler().run({});
      CHECK(bench.read(result) == 340 * bench.world.size());
    }
    SUBCASE("for a collective") {
      std::swap(bench.plan.instructions[6], bench.plan.instructions[7]);
      bench.scheduler().run({});
      CHECK(bench.read(result) == 360);
    }
  }

  TEST_CASE("a faulty plan or kernel is an error that names it") {
    Bench bench(true);
    SUBCASE("no wait") {
      bench.plan.instructions[6] = bench.plan.instructions[7];
      CHECK_THROWS_WITH(bench.scheduler().run({}), doctest::Contains("without a wait"));
    }
    SUBCASE("a stride that leaves the buffer") {
      bench.plan.loop.count = 3;
      CHECK_THROWS_WITH(bench.scheduler().run({}), doctest::Contains("leave the buffer 'rows'"));
    }
    SUBCASE("no kernel") {
      bench.catalog.kernels.clear();
      CHECK_THROWS_WITH(bench.scheduler(), doctest::Contains("needs the kernel 'score'"));
    }
    SUBCASE("a kernel that throws") {
      bench.catalog.kernels["score"] = [](Launch const&) { throw std::runtime_error("why"); };
      CHECK_THROWS_WITH(bench.scheduler().run({}), "head \"1\" (kernel score) failed: why");
    }
  }

  TEST_CASE("the profile counts a step's work, and the trace shows every rank and stream") {
    Bench bench;
    test::TempDir const folder;
    Profiler profiler(bench.world, true);
    Scheduler scheduler = bench.scheduler();
    scheduler.profile_with(&profiler);
    scheduler.run({});
    scheduler.run({});
    CHECK(bench.read(result) == bench.expected);
    CHECK(profiler.write_profile(folder / "profile.json").find("wait for all_reduce") !=
          std::string::npos);
    profiler.write_trace(folder / "trace.json");
    if (bench.world.rank() != 0) return;

    Value const profile = read_json(folder / "profile.json");
    CHECK(profile["steps"].integer() == 2);
    std::map<std::string, Value> ops;
    for (Value const& op : profile["ops"].items()) ops[op["op"].text()] = op;
    CHECK(ops["score"]["calls"].number() == doctest::Approx(3));
    CHECK(ops["score"]["flops"].number() == doctest::Approx(300));
    CHECK(ops["score"]["bytes"].number() == doctest::Approx(24));
    CHECK(ops["score"]["seconds"].number() > 0);

    Value const trace = read_json(folder / "trace.json");
    std::map<std::int64_t, std::int64_t> track_ends;
    int sums = 0;
    for (Value const& event : trace["traceEvents"].items()) {
      if (event["ph"].text() != "X") continue;
      auto& end = track_ends[event["tid"].integer()];
      CHECK(event["ts"].integer() >= end);
      end = event["ts"].integer() + event["dur"].integer();
      sums += event["name"].text() == "all_reduce" ? 1 : 0;
    }
    CHECK(track_ends.size() == 3 * bench.world.size());
    CHECK(sums == 2 * bench.world.size());
  }
}

}  // namespace keel
