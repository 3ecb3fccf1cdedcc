#include "graph/example_lengths.hpp"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <cmath>

#include "../support/temp_dir.hpp"
#include "../support/texts.hpp"

namespace keel::test {
namespace {

using Overrides = std::vector<std::string>;

constexpr int original_length = 8;

/// A model whose rotation follows the length, and a fixed one that equals it at some length.
struct Scaling {
  Overrides following;
  Overrides (*fixed_at)(int length);
};

Scaling dynamic() {
  return {{"model.with.rope_type=dynamic", "model.with.rope_factor=4"},
          [](int length) -> Overrides {
            double const stretch = std::max(1.0, 1.0 * length / original_length);
            return {fmt::format("model.with.rope_theta={}", 50 * std::pow(4 * stretch - 3, 1.5))};
          }};
}

Overrides longrope_with(std::string const& short_factor, std::string const& long_factor) {
  return {"model.with.rope_type=longrope", "model.with.rope_factor=4",
          "model.with.rope_short_factor=" + short_factor,
          "model.with.rope_long_factor=" + long_factor};
}

Scaling longrope() {
  return {longrope_with("[1, 1.5, 2]", "[3, 5, 9]"), [](int length) {
            auto const* factors = length > original_length ? "[3, 5, 9]" : "[1, 1.5, 2]";
            return longrope_with(factors, factors);
          }};
}

TrainerSetup llama() {
  return {.spec = R"(
model:
  from: llama
  with: {vocab: 256, hidden: 12, heads: 2, ffn: 8, layers: 2, rope_theta: 50, rope_original_length: 8}
data: {seq_len: 20, shuffle: false}
train: {batch: 1}
optimizer: {name: sgd, lr: 0.1})"};
}

Tokens text(int length) {
  Tokens ids;
  for (int i = 0; i < length; ++i) ids.push_back((i * i * 7 + 3) % 256);
  return ids;
}

/// Only tokens 1 to 4 have labels, so that packing leaves out the rest, which still counts.
std::string row(int length) {
  auto labels = text(5);
  labels.resize(length, ignored_label);
  return fmt::format("{{\"input_ids\": [{}], \"labels\": [{}]}}\n", fmt::join(text(length), ", "),
                     fmt::join(labels, ", "));
}

/// With the loss among them.
Tensors gradients_on(std::string const& rows, int batch, TrainerSetup const& setup,
                     World const& world) {
  TempDir const dir;
  Trainer const trainer(
      setup.with({"data.train=" + dir.write("rows.jsonl", rows).string(),
                  "data.cache=" + (dir / "cache").string(), fmt::format("train.batch={}", batch)}),
      world);
  trainer.experiment().feed(trainer.engine(), 1);
  auto const loss = trainer.engine().train(trainer.experiment().step_info(1)).loss;
  auto tensors = trainer.gradients();
  tensors["loss"] = {static_cast<float>(loss)};
  return tensors;
}

}  // namespace

TEST_SUITE("mpi.example_lengths") {
  TEST_CASE("each example is turned by its own length, in any row and layout") {
    auto const degree = std::to_string(std::min(World::all().size(), 2));
    for (auto const& scaling : {dynamic(), longrope()}) {
      std::string rows;
      Tensors mean;
      for (int const length : {6, 9, 17, 8}) {
        rows += row(length);
        for (auto const& [name, values] :
             gradients_on(row(length), 1, llama().with(scaling.fixed_at(length)), World::self())) {
          mean[name].resize(values.size());
          for (std::size_t i = 0; i < values.size(); ++i) mean[name][i] += values[i] / 4;
        }
      }
      for (auto const& layout : std::vector<Overrides>{
               {},
               {"data.seq_len=41", "train.micro_batch=1", "recompute.name=full"},
               {"data.pack=false"},
               {"data.pack=false", "parallel.tensor={sequence: true, degree: " + degree + "}"},
               {"data.pack=false", "parallel.pipeline.degree=" + degree, "train.micro_batch=1"},
               {"parallel.tensor.degree=" + degree},
               {"parallel.context.degree=" + degree}}) {
        INFO(scaling.following[0], fmt::format(" {}", fmt::join(layout, " ")));
        CHECK(matches(
            gradients_on(rows, 4, llama().with(scaling.following).with(layout), World::all()),
            mean));
      }
    }
  }
}

TEST_SUITE("run.example_lengths") {
  TEST_CASE("a text that grows past the original length is turned as a whole by its new length") {
    for (auto const& scaling : {dynamic(), longrope()}) {
      INFO(scaling.following[0]);
      Trainer const following(writing(llama().with(scaling.following), {2, 20, 4, 40}),
                              World::self());
      Generation const asked{.prompts = {{text(6)}, {text(11)}}, .samples = 2, .max_tokens = 5};
      auto const written = generate(following.engine(), asked);
      for (int const index : {0, 3}) {
        auto ids = asked.prompts[index / 2].ids;
        std::vector<float> expected;
        for (Token const id : written[index].ids) {
          Trainer const fixed(llama().with(scaling.fixed_at(static_cast<int>(ids.size()))),
                              World::self());
          ids.push_back(id);
          expected.push_back(logprob_of_last(fixed, ids));
        }
        CHECK(matches({{"logprobs", written[index].logprobs}}, {{"logprobs", expected}}));
      }
    }
  }

  TEST_CASE("each document of a row has its own length") {
    std::vector<std::int32_t> lengths(8);
    write_example_lengths(std::vector<std::int64_t>{2, 1, 3}, lengths);
    CHECK(lengths == std::vector{2, 2, 1, 3, 3, 3, 3, 3});
  }
}

}  // namespace keel::test
