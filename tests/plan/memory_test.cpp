#include <doctest/doctest.h>
#include <malloc.h>

#include <random>

#include "../support/skip.hpp"
#include "../support/temp_dir.hpp"
#include "plan/access.hpp"
#include "plan/rank/allocate.hpp"
#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"
#include "planning.hpp"

namespace keel::test {
namespace {

/// How many compute instructions run between each asynchronous one's start and its wait.
std::vector<int> overlaps_of(Plan const& plan,
                             std::function<bool(Instruction const&)> const& picks) {
  std::vector<int> calls_before{0};
  std::vector<int> overlaps;
  for (auto const& instruction : plan.instructions) {
    auto const* wait = std::get_if<Wait>(&instruction.action);
    if (wait != nullptr && picks(plan.instructions[wait->instruction])) {
      overlaps.push_back(calls_before.back() - calls_before[wait->instruction]);
    }
    calls_before.push_back(calls_before.back() +
                           (std::holds_alternative<Call>(instruction.action) ? 1 : 0));
  }
  return overlaps;
}

Plan train_plan(std::vector<std::string> const& overrides, int ranks) {
  return Compiler(job_of(small_llama(overrides), ranks)).program(0).plan();
}

}  // namespace

TEST_SUITE("plan.memory") {
  TEST_CASE("a deep model's host bytes cover what its own plan takes") {
    auto const heap = [] {
      return static_cast<std::int64_t>(mallinfo2().uordblks + mallinfo2().hblkhd);
    };
    auto job =
        job_of(small_llama({"model.with.layers=40", "model.lora={}", "recompute.name=full"}), 1);
    auto const before = heap();
    Compiler const compiler(std::move(job));
    auto const program = compiler.program(0);
    auto const taken = heap() - before;
    if (taken <= 0) return skip("this allocator does not say what it holds");
    auto const planned = summarize(program, compiler.job().mesh).arenas.host - program.arenas.host;
    CHECK(planned >= taken);
    CHECK(planned <= 2 * taken);
  }

  TEST_CASE("random lifetimes are packed without overlap") {
    std::mt19937 random(1);
    for (int round = 0; round < 50; ++round) {
      Plan plan;
      std::int64_t all_bytes = 0;
      for (int buffer = 0; buffer < 80; ++buffer) {
        auto const bytes = static_cast<std::int64_t>(1 + random() % 5000);
        plan.buffers.push_back({.name = std::to_string(buffer), .bytes = bytes});
        all_bytes += bytes;
        auto const source = std::max(0, buffer - static_cast<int>(random() % 15));
        plan.instructions.push_back({Copy{{source, 0, 1}, {buffer, 0, 1}}});
      }
      plan = allocate(plan);
      verify_memory(plan);
      CHECK(plan.arenas.device < all_bytes / 2);
    }
  }

  TEST_CASE("every shipped config's arena is within 3% of its live bytes") {
    TempDir const dir;
    auto const text = dir.write("text.txt", std::string(5000, 'a') + "bcdefghijklmnopqrstuvwxyz");
    int configs = 0;
    for (auto const& entry : std::filesystem::directory_iterator(source_dir() / "configs")) {
      if (entry.path().extension() != ".yaml") continue;
      CAPTURE(entry.path().filename().string());
      auto document = load_spec(entry.path());
      if (document.settings["data"]["train"].is_null())
        document = load_spec(entry.path(), {"data.train=" + text.string()});
      Experiment const experiment(document, shared_catalog());
      int ranks = 1;
      for (auto const& layout : experiment.spec().parallel) {
        if (!layout.options["degree"].is_null())
          ranks *= static_cast<int>(layout.options["degree"].integer());
      }
      Compiler const compiler(experiment.job(ranks, {}));
      for (int const rank : {0, ranks - 1}) {
        auto const summary = summarize(compiler.program(rank), compiler.job().mesh);
        CHECK(summary.unused_bytes >= 0);
        CHECK(summary.unused_bytes <= 0.03 * (summary.arenas.device - summary.unused_bytes));
      }
      ++configs;
    }
    CHECK(configs >= 10);
  }

  TEST_CASE("zero 3 on four ranks holds under half of the parameters and gradients") {
    for (auto const* batch : {"train.batch=4", "train.batch=12"}) {
      Experiment const experiment(load_spec(source_dir() / "configs/smollm2-135m.yaml",
                                            {"data.seq_len=8", batch, "train.micro_batch=1",
                                             "parallel.data.zero=3", "optimizer.name=sgd"}),
                                  shared_catalog());
      auto const summary = summarize(Compiler(experiment.job(4, {})));
      CHECK(summary.ranks.at(0).arenas.device <= summary.parameters * (4 + 4) / 2);
    }
  }

  TEST_CASE("several threads make the plans that one does, and report them in the same order") {
    auto const setup = small_llama({"parallel.pipeline.degree=2", "parallel.tensor.degree=2",
                                    "recompute={name: auto, budget: 1GiB}"});
    auto const reports = [&](int threads) {
      std::vector<std::uint64_t> seen;
      Compiler const compiler(
          job_of(setup, 4), [&](std::int64_t length) { seen.push_back(length); }, threads);
      auto const note = [&](int rank, Program const& program) {
        seen.insert(seen.end(), {static_cast<std::uint64_t>(rank), fingerprint(program),
                                 static_cast<std::uint64_t>(program.plan().arenas.device)});
      };
      compiler.sketch({0, 1, 2, 3}, note);
      compiler.verify(note);
      return seen;
    };
    auto const alone = reports(1);
    REQUIRE(alone.size() > 12);
    CHECK(reports(4) == alone);
  }

  TEST_CASE("a plan's length does not depend on the number of micro-batches") {
    auto const few = train_plan({"train.batch=3", "train.micro_batch=1"}, 1);
    auto const many = train_plan({"train.batch=3000", "train.micro_batch=1"}, 1);
    CHECK(many.instructions.size() == few.instructions.size());
    CHECK(many.loop.count == 2998);
  }

  TEST_CASE("with overlap, buckets travel under computation; without, never") {
    for (auto const* zero : {"parallel.data.zero=1", "parallel.data.zero=3"}) {
      for (auto const kind : {Collective::Kind::all_gather, Collective::Kind::reduce_scatter}) {
        auto const overlaps = [&](char const* overlap) {
          return overlaps_of(train_plan({zero, "parallel.data.bucket=32KiB", overlap}, 2),
                             [&](auto const& instruction) {
                               auto const* collective =
                                   std::get_if<Collective>(&instruction.action);
                               return collective != nullptr && collective->kind == kind;
                             });
        };
        auto const with = overlaps("parallel.data.overlap=true");
        REQUIRE(with.size() >= 4);
        // Only the first of each pass has nothing to hide under, or the last.
        CHECK(std::count(with.begin(), with.end(), 0) <= 2);
        CHECK(overlaps("parallel.data.overlap=false") == std::vector(with.size(), 0));
      }
    }
  }

  TEST_CASE("offload and partition save memory without any recompute too") {
    auto const device = [](char const* setting) {
      return train_plan({"parallel.tensor.degree=2", setting}, 2).arenas.device;
    };
    CHECK(device("recompute.offload=host") < device("recompute.name=none"));
    CHECK(device("recompute.partition=true") < device("recompute.name=none"));
  }

  TEST_CASE("offloaded block inputs leave and return under computation") {
    auto const plan = train_plan({"recompute={name: full, offload: host}"}, 1);
    auto const overlaps = overlaps_of(
        plan, [](auto const& instruction) { return stream_of(instruction) == copy_stream; });
    CHECK(overlaps.size() == 2 * 4);
    CHECK(std::count(overlaps.begin(), overlaps.end(), 0) == 0);
  }
}

}  // namespace keel::test
