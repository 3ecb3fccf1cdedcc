#include "plan/verify/representatives.hpp"

#include <doctest/doctest.h>

#include <set>

#include "plan/describe.hpp"
#include "planning.hpp"

namespace keel::test {
namespace {

/// A line for each instruction before the update, and for each collective in it.
std::vector<std::string> listing_of(Program const& program) {
  std::vector<std::string> lines;
  auto const& plan = program.plan();
  for (int index = 0; index < std::ssize(plan.instructions); ++index) {
    auto const& action = plan.instructions[index].action;
    auto line = describe(plan.instructions[index]);
    if (auto const* collective = std::get_if<Collective>(&action)) {
      line += to_string(collective->counts) + to_string(collective->receive_counts);
    } else if (index >= plan.update_begins) {
      continue;
    } else if (auto const* call = std::get_if<Call>(&action)) {
      line += call->signature->kernel;
      for (auto const& output : call->signature->outputs) line += to_string(output.type.shape);
    } else if (auto const* wait = std::get_if<Wait>(&action)) {
      line += std::to_string(wait->instruction);
    }
    lines.push_back(line);
  }
  lines.push_back(
      to_string(Shape{program.arenas.device, program.arenas.host, program.arenas.disk}));
  return lines;
}

}  // namespace

TEST_SUITE("plan.representatives") {
  TEST_CASE("a representative has the instructions and sizes of the ranks that it stands for") {
    for (auto const* optimizer : {"optimizer.name=adamw", "optimizer.name=muon"}) {
      for (auto const* layout : {"optimizer.offload=none", "optimizer.offload=host",
                                 "optimizer.offload=disk", "parallel.data.shard_degree=3",
                                 "parallel.pipeline.degree=2", "parallel.tensor.sequence=false"}) {
        constexpr int ranks = 24;
        Compiler const compiler(job_of(
            small_llama({"model.with.layers=2", "data.seq_len=14", "train.batch=30",
                         "train.micro_batch=1", optimizer, "parallel.data={zero: 2, bucket: 4KiB}",
                         "parallel.tensor={degree: 4, sequence: true}", layout}),
            ranks));
        std::vector<std::vector<std::string>> listings;
        std::vector<std::uint64_t> fingerprints;
        for (int rank = 0; rank < ranks; ++rank) {
          CAPTURE(std::string(optimizer) + " " + layout + " " + std::to_string(rank));
          auto const program = compiler.program(rank);
          listings.push_back(listing_of(program));
          fingerprints.push_back(fingerprint(program));
          CHECK(listings[rank] == listings[compiler.representatives()[rank]]);
        }
        CHECK(compiler.representatives() == representatives_of(fingerprints));
      }
    }
  }

  TEST_CASE("a fingerprint changes with any instruction") {
    auto program = Compiler(job_of(small_llama({"parallel.tensor.degree=2"}), 2)).program(0);
    auto const before = fingerprint(program);
    auto plan = program.plan();
    std::set<std::uint64_t> prints{before};
    for (int index = 0; index < plan.update_begins; ++index) {
      ++plan.instructions[index].micro_batch;
      program.plans.front() = plan;
      prints.insert(fingerprint(program));
    }
    CHECK(std::ssize(prints) == plan.update_begins + 1);
  }

  TEST_CASE("ten times the ranks take hardly more plans") {
    auto const plans_for = [](int ranks) {
      auto const mesh = job_of(small_llama({"parallel.tensor.degree=4"}), ranks).mesh;
      int plans = 0;
      // The first rank of a tensor group differs, and so do the first 20 of the data axis.
      auto const found = find_representatives(mesh, [&](int rank) {
        ++plans;
        return (rank % 4 == 0 ? 1 : 0) + (rank / 4 < 20 ? 2 : 0);
      });
      CHECK(std::set(found.begin(), found.end()) == std::set{0, 1, 80, 81});
      CHECK(found.back() == 81);
      return plans;
    };
    CHECK(plans_for(256) < 40);
    CHECK(plans_for(2560) < plans_for(256) + 16);
  }

  TEST_CASE("sharded state does not tell data ranks apart") {
    Compiler const compiler(job_of(small_llama({"parallel.data.zero=3"}), 256));
    auto const& found = compiler.representatives();
    CHECK(std::set(found.begin(), found.end()).size() <= 2);
  }
}

}  // namespace keel::test
