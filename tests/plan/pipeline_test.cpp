#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "../support/temp_dir.hpp"
#include "planning.hpp"

namespace keel::test {
namespace {

TrainerSetup piped(int stages, int chunks, int micro_batches) {
  return small_llama({"model.with.layers=12", "train.micro_batch=1",
                      "train.batch=" + std::to_string(micro_batches),
                      "parallel.pipeline.degree=" + std::to_string(stages),
                      "parallel.pipeline.chunks=" + std::to_string(chunks)});
}

/// Twelve equal layers and next to nothing else.
TrainerSetup evenly_piped(int stages, int chunks, int micro_batches) {
  return piped(stages, chunks, micro_batches)
      .with({"model.with={vocab: 2, hidden: 512, heads: 8, ffn: 2048, layers: 12}"});
}

double bubble_of(TrainerSetup const& setup, int ranks) {
  return summarize(Compiler(job_of(setup, ranks))).pipeline_bubble;
}

/// The parameters that a rank holds whose names end so.
int count_held(Compiler const& compiler, int rank, std::string const& ending) {
  auto const& graph = compiler.job().graph;
  auto const state = compiler.program(rank).state;
  return static_cast<int>(std::count_if(state.begin(), state.end(), [&](Shard const& shard) {
    return graph.tensors[graph.parameters[shard.parameter].tensor].name.ends_with(ending);
  }));
}

/// Two stages, with whatever order a test gives them.
Job job_with_order(std::vector<std::vector<Segment>> const& order) {
  auto setup = small_llama({"train.batch=2", "train.micro_batch=1", "parallel.mine.degree=2"});
  setup.extend = [&](Registry& registry) {
    registry.add(LayoutDef{.name = "mine", .arrange = [order](LayoutProblem const& problem) {
                             std::vector chunks(problem.units.size(), 1);
                             chunks[0] = 0;
                             return AxisLayout{.stages = Stages{chunks, order}};
                           }});
  };
  return job_of(setup, 2);
}

}  // namespace

TEST_SUITE("plan.pipeline") {
  TEST_CASE("any number of micro-batches is sound, and the bubble has its closed form") {
    for (int const stages : {2, 3, 4}) {
      for (int const chunks : {1, 2, 3}) {
        for (int const micro_batches : {1, 2, 5, 12}) {
          CAPTURE(to_string(Shape{stages, chunks, micro_batches}));
          auto const bubble = bubble_of(evenly_piped(stages, chunks, micro_batches), stages);
          if (12 % (stages * chunks) != 0 || (chunks > 1 && micro_batches % stages != 0)) continue;
          CHECK(bubble == doctest::Approx((stages - 1.0) / (chunks * micro_batches + stages - 1))
                              .epsilon(0.002));
        }
      }
    }
  }

  TEST_CASE("a stage's activations do not grow with the micro-batches") {
    auto const activations = [](int stages, int micro_batches) {
      auto const summary = summarize(Compiler(job_of(piped(stages, 1, micro_batches), stages)));
      return summary.ranks.at(0).parts[static_cast<int>(Part::activations)];
    };
    CHECK(activations(4, 32) == activations(4, 8));
    CHECK(activations(4, 8) > 3 * activations(4, 1));
    CHECK(activations(1, 1000) == activations(1, 1));
  }

  TEST_CASE("the bubble counts the time in which stages wait for a dearer one") {
    // The head costs about as much as all twelve layers, so three of four stages are mostly idle.
    auto const setup = evenly_piped(4, 1, 64).with({"model.with.vocab=100000"});
    CHECK(bubble_of(setup, 4) == doctest::Approx(0.51).epsilon(0.02));
  }

  TEST_CASE("a plan is as long for 3200 micro-batches as for 320, and as large as for 16") {
    for (auto const* schedule : {"1f1b", "zero_bubble"}) {
      for (int const chunks : {1, 2}) {
        CAPTURE(schedule + std::to_string(chunks));
        auto const plan_of = [&](int micro_batches, int rank) {
          auto const setup = piped(4, chunks, micro_batches)
                                 .with({std::string("parallel.pipeline.schedule=") + schedule});
          return Compiler(job_of(setup, 4)).program(rank);
        };
        for (int const rank : {0, 1, 3}) {
          auto const some = plan_of(320, rank);
          auto const many = plan_of(3200, rank);
          for (std::size_t plan = 0; plan < some.plans.size(); ++plan)
            CHECK(many.plans.at(plan).instructions.size() == some.plans[plan].instructions.size());
          CHECK(many.arenas.device <= 1.03 * plan_of(16, rank).arenas.device);
        }
      }
    }
  }

  TEST_CASE("on Llama 8B, zero_bubble idles less than 1F1B, in about its memory") {
    auto const plan = [](std::string const& schedule) {
      auto const setup =
          piped(4, 1, 8).with({"model.with={vocab: 128256, hidden: 4096, ffn: 14336, layers: 32, "
                               "heads: 32, kv_heads: 8, tied: false}",
                               "data.seq_len=8192", "train.precision=bf16", "optimizer.name=adamw",
                               "parallel.pipeline.schedule=" + schedule});
      auto job = job_of(setup, 4);
      job.target = {Target::Kind::cuda};
      auto const summary = summarize(Compiler(job));
      std::int64_t most = 0;
      for (auto const& rank : summary.ranks) most = std::max(most, rank.arenas.device);
      return std::pair(summary.pipeline_bubble, static_cast<double>(most));
    };
    auto const plain = plan("1f1b");
    auto const filled = plan("zero_bubble");
    CHECK(filled.first <= 0.65 * plain.first);
    CHECK(filled.second <= 1.1 * plain.second);
  }

  TEST_CASE("stages are balanced by cost, so a dear head leaves its stage fewer layers") {
    auto const layers_of_last_stage = [](int vocab) {
      Compiler const compiler(
          job_of(piped(2, 1, 2).with({"model.with.vocab=" + std::to_string(vocab)}), 2));
      return count_held(compiler, 1, "q_proj.weight");
    };
    CHECK(layers_of_last_stage(8) == 6);
    CHECK(layers_of_last_stage(1000) == 4);
  }

  TEST_CASE("a cut may fall between a layer's attention and its MLP") {
    Compiler const compiler(job_of(evenly_piped(2, 1, 2).with({"model.with.layers=3"}), 2));
    CHECK(count_held(compiler, 0, "q_proj.weight") == 2);
    CHECK(count_held(compiler, 0, "up_proj.weight") == 1);
  }

  TEST_CASE("a plugin's order is followed if it is sound, and refused if not") {
    std::vector<Segment> const in_turn{{1, 0, false}, {1, 0, true}, {1, 1, false}, {1, 1, true}};
    std::vector<Segment> const all_forward_first{
        {0, 0, false}, {0, 1, false}, {0, 0, true}, {0, 1, true}};
    Compiler const sound(job_with_order({all_forward_first, in_turn}));
    sound.verify();
    CHECK(sound.schedule()[0][1].segment.micro_batch == 1);

    std::vector<Segment> const crossed{{0, 1, false}, {0, 1, true}, {0, 0, false}, {0, 0, true}};
    CHECK_THROWS_WITH_AS(
        Compiler(job_with_order({crossed, in_turn})),
        doctest::Contains(
            "deadlocks:\n  stage 0 cannot start the backward pass of chunk 0 on micro-batch 1"),
        InputError);
    CHECK_THROWS_WITH_AS(Compiler(job_with_order({{{0, 0, false}}, in_turn})),
                         doctest::Contains("leaves out"), InputError);
    CHECK_THROWS_WITH_AS(Compiler(job_with_order({in_turn, in_turn})),
                         doctest::Contains("not its own"), InputError);
  }

  TEST_CASE("a plugin may run the halves of any backward pass apart, in their order") {
    std::vector<Segment> const whole{{0, 0, false}, {0, 1, false}, {0, 0, true}, {0, 1, true}};
    Segment const inputs{1, 0, true, Phase::input_gradient};
    Segment const weights{1, 0, true, Phase::weight_gradient};
    auto const compile = [&](Segment const& second, Segment const& last) {
      Compiler(job_with_order({whole, {{1, 0}, second, {1, 1}, {1, 1, true}, last}})).verify();
    };
    compile(inputs, weights);
    CHECK_THROWS_WITH_AS(compile(weights, inputs),
                         doctest::Contains("cannot start the weight-gradient pass"), InputError);
    CHECK_THROWS_WITH_AS(compile(inputs, {1, 0, true}), doctest::Contains("comes twice"),
                         InputError);
  }

  TEST_CASE("a 70B Llama on 512 ranks agrees with the closed forms") {
    Experiment const experiment(
        load_spec(source_dir() / "configs/llama-70b.yaml", {"recompute=null"}), shared_catalog());
    Compiler const compiler(experiment.job(512, {Target::Kind::cuda}));
    auto const summary = summarize(compiler);
    std::int64_t const hidden = 8192, ffn = 28672, kv = 1024, vocab = 32000, seq = 4096;
    std::int64_t const micro_batches = 64, degree = 8, layers_here = 10;
    auto const matrices = 2 * hidden * (hidden + kv) + 3 * hidden * ffn;
    CHECK(summary.parameters == 80 * (matrices + 2 * hidden) + 2 * vocab * hidden + hidden);
    // The head makes the last stages dearer than the others.
    CHECK(summary.pipeline_bubble > 7.0 / (micro_batches + 7));
    CHECK(summary.pipeline_bubble < 7.0 / (micro_batches + 7) + 0.03);
    auto const tokens = 512.0 * seq;
    CHECK(summary.flops == doctest::Approx(tokens * (6.0 * (80 * matrices + vocab * hidden) +
                                                     80 * 6.0 * seq * hidden))
                               .epsilon(0.01));

    auto const holds_middle = [](RankSummary const& rank) { return rank.ranks[0] == 3 * 64; };
    auto const middle = std::find_if(summary.ranks.begin(), summary.ranks.end(), holds_middle);
    REQUIRE(middle != summary.ranks.end());
    auto const gains = layers_here * 2 * hidden;
    auto const held = layers_here * matrices / degree + gains;
    CHECK(middle->parts[static_cast<int>(Part::parameters)] == 2 * held);
    CHECK(middle->parts[static_cast<int>(Part::gradients)] == 4 * held);
    CHECK(middle->parts[static_cast<int>(Part::optimizer_state)] == 12 * held / degree);

    auto const activation = 2 * seq * hidden;
    auto const to_others = [](std::int64_t bytes) { return bytes * 7 / 8; };
    auto const totals = 2 * to_others(3 * 8);
    std::map<std::string, std::int64_t> sent;
    for (auto const& [axis, bytes] : sent_by_axis(*middle, compiler.job().mesh))
      sent[axis] = bytes - totals;
    CHECK(sent["pipeline"] == micro_batches * 2 * activation / degree);
    CHECK(sent["data"] == to_others((2 + 4) * held));
    CHECK(sent["tensor"] == micro_batches * layers_here * 8 * to_others(activation) +
                                2 * to_others(4 * gains / degree));
  }
}

}  // namespace keel::test
