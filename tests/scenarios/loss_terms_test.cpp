#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "../layouts/same_answer.hpp"
#include "../support/refusal.hpp"

namespace keel::test {
namespace {

constexpr float ignored = -100;

/// Two heads on one body. `rest` has further nodes, and then the loss.
TrainerSetup two_heads(std::string const& rest, int length = 6) {
  return {.spec = "{train: {batch: 4}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"data.seq_len=" + std::to_string(length)},
          .model = R"(
inputs:
  x: {dtype: int32, shape: [batch, seq]}
  a: {dtype: int32, shape: [batch, seq]}
  b: {dtype: int32, shape: [batch, seq]}
nodes:
  embed: {op: embedding, in: x, rows: 5, features: 8}
  body: {op: linear, in: embed, features: 8}
  first: {op: linear, in: body, features: 4000, split: vocab}
  second: {op: linear, in: body, features: 3}
  la: {op: cross_entropy, in: [first, a]}
  lb: {op: cross_entropy, in: [second, b]}
)" + rest};
}

/// With heads of zeros, every label of the first costs ln 4000, and of the second ln 3.
TrainerSetup uniform(std::string const& rest, int length) {
  auto setup = two_heads(rest, length);
  setup.weights = {{"first.weight", std::vector<float>(4000L * 8)},
                   {"second.weight", std::vector<float>(3L * 8)}};
  setup.examples = [length](std::int64_t, std::int64_t example) {
    Example row{{"a", std::vector(length, ignored)}, {"b", std::vector(length, ignored)}};
    std::fill_n(row["a"].begin(), 1 + example, 7);
    row["b"][2] = example == 1 ? 2 : ignored;
    return row;
  };
  return setup;
}

std::string const z_loss = R"(
  lse: {op: logsumexp, in: first}
  z: {op: square, in: lse}
loss:
  lm: la
  tag: {node: lb, weight: 0.25}
  z: {node: z, weight: 0.01, count: a}
)";

void check_model_refused(std::string const& rest, std::string const& part) {
  check_refused([&] { Trainer const trainer(two_heads(rest), World::self()); }, part);
}

}  // namespace

TEST_SUITE("scenarios.loss_terms") {
  double const big = std::log(4000.0);
  double const small = std::log(3.0);

  TEST_CASE("added and averaged losses each have their own count, whatever the padding") {
    std::vector<std::pair<std::string, double>> const cases = {
        {"  s: {op: add, in: [la, lb]}\nloss: s", big + small},
        {"  s: {op: add, in: [la, lb]}\n  m: {op: mean, in: s}\nloss: m", big + small},
        {"  h: {op: scale, in: lb, factor: 2}\n  s: {op: subtract, in: [la, h]}\nloss: s",
         big - 2 * small},
        {"  s: {op: sum, in: la}\n  m: {op: mean, in: lb}\n  t: {op: add, in: [s, m]}\nloss: t",
         2.5 * big + small},
        {z_loss, big + 0.25 * small + 0.01 * big * big}};
    for (auto const& [rest, expected] : cases) {
      for (int const length : {4, 9}) {
        CHECK(train(uniform(rest, length), World::self()).losses[0] ==
              doctest::Approx(expected).epsilon(1e-6));
      }
    }
  }

  TEST_CASE("each term's gradient is divided by its own count") {
    auto setup = uniform(z_loss, 5);
    setup.weights["embed.weight"].assign(5L * 8, 1);
    setup.weights["body.weight"].assign(8L * 8, 0.125);
    // One label counts, the body gives ones, and each class has a chance of a third.
    auto const gradient = train(setup, World::self()).gradients.at("second.weight");
    CHECK(gradient[0] == doctest::Approx(0.25 / 3).epsilon(1e-6));
    CHECK(gradient[2L * 8] == doctest::Approx(-0.25 * 2 / 3).epsilon(1e-6));
  }

  TEST_CASE("terms are reported before their weights, and one with no items adds nothing") {
    auto setup = uniform(z_loss, 5).with({"train.batch=1"});
    Trainer trainer(setup, World::self());
    auto const state = trainer.step();
    auto const terms = trainer.engine().loss_terms();
    CHECK(state.skip == 0);
    CHECK(state.loss == doctest::Approx(big + 0.01 * big * big));
    CHECK(terms[0] == doctest::Approx(big));
    CHECK(std::isnan(terms[1]));
    CHECK(terms[2] == doctest::Approx(big * big));
  }

  TEST_CASE("a metric that adds losses counts as the loss would") {
    Trainer trainer(uniform("  s: {op: add, in: [la, lb]}\nloss: la\nmetrics: {both: s}", 7),
                    World::self());
    CHECK(trainer.evaluate().at(1) == doctest::Approx(big + small));
  }

  TEST_CASE("a count that is ambiguous is refused, with the way to state it") {
    for (auto const* rest :
         {"  p: {op: multiply, in: [la, lb]}\nloss: p", "  c: {op: concat, in: [la, lb]}\nloss: c",
          "  m: {op: mean, in: la}\n  e: {op: exp, in: m}\nloss: lb\nmetrics: {e: e}",
          "  z: {op: logsumexp, in: first}\nloss: {a: la, b: lb, z: z}"}) {
      CAPTURE(rest);
      check_model_refused(rest, "it is not clear which items");
      check_model_refused(rest, "count: LABELS");
    }
    check_model_refused("loss: {a: la, b: {node: lb, count: body}}", "loss.b.count must be");
  }

  TEST_CASE("a z-loss and a second head never hold whole logits") {
    Trainer const trainer(two_heads(z_loss, 512), World::self());
    std::int64_t const logits = 4L * 512 * 4000 * size_of(DType::f32);
    CHECK(trainer.compiler().notes().empty());
    for (auto const& buffer : trainer.program().plan().buffers) {
      CHECK_MESSAGE(buffer.bytes <= logits / 4, buffer.name);
    }
  }

  TEST_CASE("a head that has to be held whole is named, with the cause") {
    Trainer const trainer(two_heads("  s: {op: sum, in: la}\nloss: {a: s, b: lb}", 512),
                          World::self());
    auto const notes = trainer.compiler().notes();
    REQUIRE(notes.size() == 1);
    CHECK(notes[0].starts_with("first is held whole, [4, 512, 4000], since s "));
  }
}

TEST_SUITE("mpi.loss_terms") {
  TEST_CASE("terms with different counts match one rank under each layout") {
    auto const ranks = World::all().size();
    auto const degree = std::to_string(ranks > 1 ? 2 : 1);
    for (auto const& layout : {std::string("parallel.data.zero=3"),
                               "parallel.tensor={sequence: true, degree: " + degree + "}",
                               "parallel.pipeline.degree=" + degree}) {
      for (auto const* pack : {"data.pack=false", "data.pack=true"}) {
        check_same_answer(two_heads(z_loss), {layout, pack, "train.micro_batch=1"}, ranks);
      }
    }
  }
}

}  // namespace keel::test
