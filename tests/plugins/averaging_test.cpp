#include <doctest/doctest.h>

#include <cmath>

#include "../support/project.hpp"
#include "../support/scenario.hpp"
#include "spec/json.hpp"

// Optimizers with scalar state and weights of their own to evaluate, through the manual's example.
namespace keel::test {
namespace {

using Words = std::vector<std::string>;

/// Algorithm 1 of "The Road Less Scheduled", in doubles, with z kept as the paper does.
class Formula {
 public:
  explicit Formula(Tensors const& weights) {
    for (auto const& [name, values] : weights) {
      for (double const value : values) points_[name].push_back({value, value});
    }
  }

  void step(Tensors const& gradients, double rate, double decay) {
    ++steps_;
    total_ += rate * rate;
    double const share = rate * rate / total_;
    for (auto& [name, points] : points_) {
      for (std::size_t i = 0; i < points.size(); ++i) {
        auto& point = points[i];
        double const gradient = gradients.at(name)[i];
        point.square = beta2 * point.square + (1 - beta2) * gradient * gradient;
        double const root = std::sqrt(point.square / (1 - std::pow(beta2, steps_)));
        point.z -= rate * (gradient / (root + 1e-8) + (decays(name) ? decay * point.y() : 0));
        point.x = (1 - share) * point.x + share * point.z;
      }
    }
  }

  Tensors trained() const {
    return each([](Point const& point) { return point.y(); });
  }
  Tensors averaged() const {
    return each([](Point const& point) { return point.x; });
  }

 private:
  static constexpr double beta1 = 0.9;
  static constexpr double beta2 = 0.999;
  struct Point {
    double x = 0;
    double z = 0;
    double square = 0;
    double y() const { return (1 - beta1) * z + beta1 * x; }
  };

  static bool decays(std::string const& name) { return name.find("norm") == std::string::npos; }

  Tensors each(double (*value_of)(Point const&)) const {
    Tensors tensors;
    for (auto const& [name, points] : points_) {
      for (auto const& point : points) tensors[name].push_back(static_cast<float>(value_of(point)));
    }
    return tensors;
  }

  std::map<std::string, std::vector<Point>> points_;
  int steps_ = 0;
  double total_ = 0;
};

}  // namespace

TEST_SUITE("mpi.averaging") {
  TEST_CASE("schedule-free AdamW follows its formula under every layout, offload and precision") {
    auto const world = World::all();
    std::vector<Words> variants = {
        {"parallel.data.zero=3", "optimizer.offload=disk"},
        {"parallel.data.zero=1", "optimizer.offload=host", "train.precision=bf16"},
        {"train.precision=fp16"}};
    if (world.size() % 2 == 0) {
      variants.push_back({"parallel.tensor.degree=2", "parallel.data.zero=2"});
      variants.push_back({"parallel.pipeline.degree=2", "train.micro_batch=1"});
    }
    TrainerSetup const setup{.spec = R"(
model: {from: llama, with: {vocab: 19, hidden: 8, heads: 2, ffn: 12, layers: 2}}
data: {seq_len: 5}
train: {batch: 4}
optimizer: {name: schedule_free, lr: 0.05, weight_decay: 0.1, schedule: {warmup: 3}}
)",
                             .overrides = {load_fixture("schedule_free")},
                             .random_weights = false};
    for (auto const& variant : variants) {
      CAPTURE(variant.front());
      Trainer trainer(setup.with(variant), world);
      auto const first = trainer.weights();
      Formula formula(first);
      for (int step = 1; step <= 6; ++step) {
        if (trainer.step().skip != 0) continue;
        formula.step(trainer.gradients(), 0.05 * std::min(step, 3) / 3, 0.1);
      }
      auto const trained = trainer.weights();
      CHECK(matches(difference(trained, first), difference(formula.trained(), first)));
      trainer.engine().with_evaluated_weights([&] {
        CHECK(matches(difference(trainer.weights(), first), difference(formula.averaged(), first)));
      });
      CHECK(bit_equal(trainer.weights(), trained));
    }
  }
}

TEST_SUITE("command.averaging") {
  TEST_CASE("the average is what is evaluated and exported, and a resume changes no bit") {
    Project const project;
    Words const settings = {load_fixture("schedule_free"),
                            "optimizer={name: schedule_free, lr: 0.02}", "train.precision=bf16",
                            "parallel.data.zero=1"};
    project.must_train("whole", settings, 2);
    Words const interrupted = {"output.eval_every=2", "optimizer.offload=host",
                               "output.background_save=true"};
    project.must_train("parts", settings + interrupted + Words{"train.stop_at=5"}, 2);
    project.must_train("parts", settings + interrupted, 2);
    auto const state = project.state("whole");
    CHECK(bit_equal(project.state("parts"), state));
    CHECK(state.at("wte.weight:schedule_free.scalars").at(1) == doctest::Approx(12 * 0.02 * 0.02));
    CHECK(state.at("wte.weight") != state.at("wte.weight:schedule_free.average.trained"));

    // Neither command loads the plugin.
    REQUIRE(run_keel({"export", "whole", "out"}, project.options()).status == 0);
    auto const scored = run_keel(
        {"eval", "spec.yaml", "model={from: ./out}", "train.precision=bf16"}, project.options(2));
    REQUIRE_MESSAGE(scored.status == 0, scored.err);
    CHECK(parse_json(scored.out, "out")["valid_loss"] ==
          project.metrics("whole").back()["valid_loss"]);

    project.must_train("parts", settings + Words{"train.steps=13", "parallel.pipeline.degree=2"},
                       2);
    CHECK(project.state("parts").at("wte.weight:schedule_free.scalars").at(1) ==
          doctest::Approx(13 * 0.02 * 0.02));
  }
}

}  // namespace keel::test
