// Buckets, sharding, offload and 16 bits leave the update rule's answer alone.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <keel/half.hpp>
#include <numeric>
#include <set>

#include "../support/reference_optimizer.hpp"
#include "../support/scenario.hpp"
#include "graph/queries.hpp"

namespace keel::test {
namespace {

std::string const one_rank = "parallel={}";

Tensors updates(Outcome const& outcome) {
  return difference(outcome.weights, outcome.first_weights);
}

void check_same_bits(Outcome const& actual, Outcome const& reference) {
  CHECK(actual.losses == reference.losses);
  CHECK(bit_equal(actual.weights, reference.weights));
  if (!reference.slots.empty()) CHECK(bit_equal(actual.slots, reference.slots));
}

std::int64_t slot_elements(Program const& program) {
  std::int64_t total = 0;
  for (auto const& shard : program.state) total += shard.slot.empty() ? 0 : shard.count;
  return total;
}

TrainerSetup small_gpt(std::vector<std::string> const& overrides) {
  return scenario("offloaded-adamw",
                  {"model.with={vocab: 23, hidden: 12, layers: 2, heads: 2, positions: 6}",
                   "data.seq_len=6", "train.steps=100"})
      .with(overrides);
}

/// Trains for 20 steps, handing each step's gradients to one fp64 reference for each parameter.
/// `choose` says, by the parameter's name and from knowledge of the model alone, what applies.
struct Treatment {
  std::string optimizer;
  double weight_decay = 0;
  double lr_ratio = 1;
};
void check_against_references(TrainerSetup const& setup, double lr, double clip_norm,
                              std::function<Treatment(std::string const&)> const& choose) {
  Trainer trainer(setup, World::self());
  auto const first = trainer.weights();
  auto const& graph = trainer.engine().graph();
  std::map<std::string, ReferenceOptimizer> references;
  for (int i = 0; i < std::ssize(graph.parameters); ++i) {
    auto const& name = parameter_name(graph, i);
    references[name] = {choose(name).optimizer, Value::map({}),
                        std::vector<double>(first.at(name).begin(), first.at(name).end()),
                        choose(name).weight_decay, graph.parameters[i].rows};
  }
  for (int done = 0, tried = 0; done < 20; ++tried) {
    REQUIRE(tried < 40);
    if (trainer.step().skip != 0) continue;
    ++done;
    auto const gradients = trainer.gradients();
    double squares = 0;
    for (auto const& entry : gradients) {
      for (double const value : entry.second) squares += value * value;
    }
    for (auto const& entry : gradients) {
      std::vector<double> clipped(entry.second.begin(), entry.second.end());
      for (double& value : clipped) value *= std::min(1.0, clip_norm / std::sqrt(squares));
      references.at(entry.first).step(clipped, lr * choose(entry.first).lr_ratio);
    }
  }
  Tensors expected;
  for (auto const& entry : references) {
    expected[entry.first].assign(entry.second.weight.begin(), entry.second.weight.end());
  }
  CHECK(matches(difference(trainer.weights(), first), difference(expected, first)));
}

bool is_bias_or_gain(std::string const& name) {
  return name.ends_with(".bias") || name.find("ln_") != std::string::npos;
}

bool is_embedding(std::string const& name) { return name == "wte.weight" || name == "wpe.weight"; }

}  // namespace

TEST_SUITE("scenarios") {
  TEST_CASE(
      "G: AdamW over flat buffers follows a per-parameter reference; offload changes no bit") {
    for (std::string const precision : {"fp32", "bf16", "fp16"}) {
      INFO(precision);
      auto const offloaded = small_gpt({"train.precision=" + precision, "optimizer.lr=0.01"});
      auto const resident = offloaded.with({"optimizer.offload=none"});
      check_against_references(resident, 0.01, INFINITY, [](std::string const& name) {
        return Treatment{"adamw", is_bias_or_gain(name) ? 0 : 0.1};
      });

      auto const reference = train(resident, World::self(), 8);
      CHECK(reference.states.back().updates >= 3);
      auto const state = persistent_bytes(reference.program, Part::optimizer_state, Space::device);
      for (auto const space : {Space::host, Space::disk}) {
        auto const outcome =
            train(offloaded.with(
                      {space == Space::host ? "optimizer.offload=host" : "optimizer.offload=disk"}),
                  World::self(), 8);
        check_same_bits(outcome, reference);
        CHECK(persistent_bytes(outcome.program, Part::optimizer_state, space) == state);
      }
    }
  }

  TEST_CASE("updates too small for bf16 add up in the master") {
    TrainerSetup setup{.spec = R"(
        train: {batch: 1, precision: bf16}
        optimizer: {name: adamw, lr: 1e-4, weight_decay: 0}
      )",
                       .model = R"(
        inputs: {x: {dtype: float, shape: [batch, 1]}, y: {dtype: float, shape: [batch, 1]}}
        nodes:
          gain: {op: linear, in: x, features: 1}
          loss: {op: mse, in: [gain, y]}
        loss: loss
      )",
                       .weights = {{"gain.weight", {1}}}};
    setup.examples = [](std::int64_t, std::int64_t) { return Example{{"x", {1}}, {"y", {0}}}; };
    for (std::string const offload : {"none", "host", "disk"}) {
      INFO(offload);
      auto const outcome = train(setup.with({"optimizer.offload=" + offload}), World::self(), 30);
      // The bf16 below 1 is 1 - 1/256, which takes 20 steps to become the nearest.
      CHECK(outcome.losses[19] == 1);
      CHECK(outcome.losses[20] < 1);
      CHECK(outcome.weights.at("gain.weight")[0] == doctest::Approx(0.997).epsilon(1e-5));
    }
  }

  TEST_CASE("each optimizer trains a model as its reference does, with clipping") {
    for (std::string const name : {"sgd", "momentum", "adam", "adamw", "muon"}) {
      INFO(name);
      auto const setup =
          small_gpt({"train.precision=fp32", "optimizer.offload=none", "optimizer.name=" + name,
                     "optimizer.lr=0.05", "optimizer.clip_norm=0.7"});
      check_against_references(setup, 0.05, 0.7, [&](std::string const& parameter) {
        bool const matrix = !is_bias_or_gain(parameter) && !is_embedding(parameter);
        return Treatment{name == "muon" && !matrix ? "adamw" : name,
                         is_bias_or_gain(parameter) ? 0 : 0.1};
      });
    }
  }

  TEST_CASE("groups set the rate, the decay and the optimizer") {
    auto const setup = small_gpt({"optimizer={name: adamw, lr: 0.01}", R"(optimizer.groups=[
        {match: "h.*", lr_ratio: 0.5},
        {match: "h.1.*", lr_ratio: 2, weight_decay: 0.3},
        {match: "wpe.*", optimizer: {name: momentum}, lr_ratio: 10}])"});
    check_against_references(setup, 0.01, INFINITY, [](std::string const& name) {
      if (name == "wpe.weight") return Treatment{"momentum", 0, 10};
      Treatment treatment{"adamw", 0.01, name.starts_with("h.") ? 0.5 : 1};
      if (name.starts_with("h.1.")) treatment = {"adamw", 0.3, 2};
      if (is_bias_or_gain(name)) treatment.weight_decay = 0;
      return treatment;
    });
    CHECK_THROWS_AS(
        Trainer(setup.with({"optimizer.groups=[{match: nothing, lr_ratio: 2}]"}), World::self()),
        InputError);
  }

  TEST_CASE("frozen parameters cost no gradient, state or backward work") {
    auto const setup = small_gpt({"optimizer.offload=none"});
    auto const thawed = train(setup, World::self());
    auto const frozen =
        train(setup.with({R"(optimizer.groups=[{match: [wte.*, wpe.*, h.0.*], frozen: true}])"}),
              World::self());
    for (auto const& entry : frozen.weights) {
      auto const& name = entry.first;
      INFO(name);
      bool const trains = name.starts_with("h.1.") || name.starts_with("ln_f.");
      CHECK((entry.second != frozen.first_weights.at(name)) == trains);
      CHECK(frozen.gradients.contains(name) == trains);
      CHECK(frozen.slots.contains(name + ":adamw.mean") == trains);
    }
    for (auto const part : {Part::gradients, Part::optimizer_state}) {
      CHECK(persistent_bytes(frozen.program, part, Space::device) <
            0.55 * static_cast<double>(persistent_bytes(thawed.program, part, Space::device)));
    }
    auto const backward_in_first_layer = [](Outcome const& outcome) {
      return std::count_if(
          outcome.kernels.by_label.begin(), outcome.kernels.by_label.end(), [](auto const& entry) {
            return entry.first.starts_with("h.0.") && entry.first.find(':') != std::string::npos;
          });
    };
    CHECK(backward_in_first_layer(thawed) > 0);
    CHECK(backward_in_first_layer(frozen) == 0);
  }
}

TEST_SUITE("mpi.scenarios") {
  TEST_CASE("sharded state matches one rank; overlap and offload change no bit") {
    auto const world = World::all();
    for (std::string const optimizer : {"momentum", "adamw"}) {
      for (auto const precision : {DType::f32, DType::bf16, DType::f16}) {
        INFO(optimizer, " ", to_string(precision));
        auto const setup =
            scenario("sharded-state", {"optimizer.name=" + optimizer, "parallel.data.degree=null",
                                       "train.precision=" + to_string(precision)});
        auto const alone = train(setup.with({one_rank}), World::self(), 10);
        auto const sharded = train(setup, world, 10);
        CHECK(alone.states.back().updates >= 5);
        CHECK(std::any_of(alone.states.begin(), alone.states.end(),
                          [](StepState const& state) { return state.clip < 1; }));
        CHECK(matches(updates(sharded), updates(alone), precision));
        CHECK(matches(sharded.slots, alone.slots, precision));
        check_same_bits(train(setup.with({"parallel.data.overlap=false"}), world, 10), sharded);

        auto const state = persistent_bytes(sharded.program, Part::optimizer_state, Space::device);
        auto const half = "optimizer.resident=" + std::to_string(world.all_gather(state)[0] / 2);
        for (std::string const offload : {"optimizer.offload=host", "optimizer.offload=disk"}) {
          auto const wholly = train(setup.with({offload}), world, 10);
          auto const partly = train(setup.with({offload, half}), world, 10);
          check_same_bits(wholly, sharded);
          check_same_bits(partly, sharded);
          auto const left = persistent_bytes(partly.program, Part::optimizer_state, Space::device);
          CHECK(persistent_bytes(wholly.program, Part::optimizer_state, Space::device) == 0);
          CHECK((left > 0 && left < state));
        }
      }
    }
  }

  TEST_CASE("each rank holds its share of the state, and colours share no bucket") {
    auto const world = World::all();
    // Shares end on cache lines, which would be coarse at a width of 10.
    auto const setup =
        scenario("sharded-state",
                 {"parallel.data.degree=null", "model.with={vocab: 20, hidden: 160, inner: 128}"});
    Trainer const sharded(setup, world);
    Trainer const alone(setup.with({one_rank}), World::self());
    auto const shares = world.all_gather(slot_elements(sharded.program()));
    CHECK(std::accumulate(shares.begin(), shares.end(), std::int64_t{0}) ==
          slot_elements(alone.program()));
    auto const state_bytes = [](Trainer const& trainer) {
      return static_cast<double>(
          persistent_bytes(trainer.program(), Part::optimizer_state, Space::device));
    };
    CHECK(state_bytes(sharded) * world.size() == doctest::Approx(state_bytes(alone)).epsilon(0.01));

    std::map<int, std::set<std::string>> layers_in_buffer;
    for (auto const& shard : sharded.program().state) {
      auto const& name = parameter_name(sharded.engine().graph(), shard.parameter);
      layers_in_buffer[shard.span.buffer].insert(name.substr(0, name.find('.')));
      if (name == "embedding.weight" && !shard.slot.empty())
        CHECK(shard.count == 3200 / world.size());
    }
    for (auto const& entry : layers_in_buffer) CHECK(entry.second.size() == 1);
  }

  TEST_CASE("every optimizer matches one rank at every zero level, offloaded and accumulating") {
    auto const check_on = [](World const& world) {
      for (std::string const name : {"sgd", "momentum", "adam", "adamw", "muon", "trust_ratio"}) {
        // No number of ranks here divides the batch, and buckets hold only a few parameters.
        auto const setup = scenario(
            "sharded-state",
            {load_fixture("trust_ratio"), "model.with={vocab: 20, inner: 13, norm: true}",
             "data.seq_len=5", "train={batch: 7}", "parallel={data: {bucket: 1024}}",
             "optimizer={name: " + name + ", lr: 0.05, weight_decay: 0.1, clip_norm: 0.5}"});
        // A bf16 slot would round differently on other ranks, and the next step would show it.
        int const steps = name == "trust_ratio" ? 1 : 2;
        auto const alone = train(setup, World::self(), steps);
        for (std::string const zero : {"0", "1", "2", "3"}) {
          for (std::string const micro_batch : {"null", "1"}) {
            INFO(name, " on ", world.size(), " ranks, zero ", zero, ", micro-batch ", micro_batch);
            auto const sharded =
                setup.with({"parallel.data.zero=" + zero, "train.micro_batch=" + micro_batch});
            auto const resident = train(sharded, world, steps);
            CHECK(matches(resident.gradients, alone.gradients));
            CHECK(matches(updates(resident), updates(alone)));
            for (std::string const offload : {"host", "disk"}) {
              INFO(offload);
              check_same_bits(train(sharded.with({"optimizer.offload=" + offload}), world, steps),
                              resident);
            }
          }
        }
      }
    };
    auto const world = World::all();
    check_on(world);
    if (world.size() < 4) return;
    auto const three = world.split(world.rank() < 3 ? 0 : 1);
    if (world.rank() < 3) check_on(three);
    world.barrier();
  }

  TEST_CASE("lazy AdamW leaves alone the rows that no rank and no micro-batch touched") {
    TrainerSetup setup{.spec = R"(
        data: {seq_len: 1}
        train: {batch: 5, micro_batch: 1}
        optimizer: {name: adamw, lr: 0.1, weight_decay: 0.1, lazy: true}
      )",
                       .model = R"(
        inputs:
          ids: {dtype: int32, shape: [batch, seq]}
          y: {dtype: float, shape: [batch, seq, 3]}
        nodes:
          table: {op: embedding, in: ids, rows: 8, features: 3}
          loss: {op: mse, in: [table, y]}
        loss: loss
      )"};
    // Step 1 reads rows 1 to 5, and step 2 rows 2 to 6. Padding examples must not touch row 0.
    setup.examples = [](std::int64_t step, std::int64_t example) {
      return Example{{"ids", {static_cast<float>(step + example)}}};
    };
    for (std::string const more :
         {"parallel.data.zero=0", "parallel.data.zero=1", "parallel.data.zero=2",
          "parallel.data.zero=3", "train.precision=bf16", "train.micro_batch=3",
          "optimizer.lazy=false"}) {
      Trainer trainer(setup.with({more}), World::all());
      for (int step = 1; step <= 2; ++step) {
        auto const before = trainer.weights().at("table.weight");
        trainer.step();
        auto const after = trainer.weights().at("table.weight");
        for (int i = 0; i < 24; ++i) {
          INFO(more, ", step ", step, ", row ", i / 3);
          bool const touched = i / 3 >= step && i / 3 < step + 5;
          CHECK((after[i] != before[i]) == (touched || more == "optimizer.lazy=false"));
        }
      }
    }
  }
}

}  // namespace keel::test
