#include <doctest/doctest.h>
#include <fmt/core.h>

#include "../support/project.hpp"
#include "run/engine/checkpointing.hpp"

namespace keel::test {
namespace {

std::string printed_hash(CommandResult const& result) {
  std::string const label = "weights hash: ";
  auto const at = result.out.find(label);
  INFO(result.out, result.err);
  REQUIRE(at != std::string::npos);
  return result.out.substr(at + label.size(), 16);
}

CommandResult train_with(Project const& project, std::string const& variable,
                         std::string const& run, std::vector<std::string> const& settings) {
  auto options = project.options();
  options.environment.push_back(variable);
  return RunningCommand(project.train_command(run, settings), options).wait();
}

}  // namespace

TEST_SUITE("command.same_bits") {
  TEST_CASE("a run that comes back on other ranks prints one rank's hash, and logs its losses") {
    Project const project;
    std::vector<std::string> const key{"train.same_bits=true", "train.leaf=1"};
    auto const hash = printed_hash(project.must_train("one", key));
    auto const stopped =
        project.must_train("moved", key + std::vector<std::string>{"train.stop_at=5"}, 3);
    CHECK(printed_hash(stopped) != hash);
    CHECK(hash == printed_hash(project.must_train(
                      "moved",
                      key + std::vector<std::string>{"parallel.pipeline.degree=2",
                                                     "output.background_save=true"},
                      2)));
    CHECK(project.metrics("moved") == project.metrics("one"));
    auto const stored = newest_sound_checkpoint(project.dir / "moved")->manifest().weights_hash;
    CHECK(fmt::format("{:016x}", stored.value()) == hash);

    auto const checked =
        run_keel(std::vector<std::string>{"check", "spec.yaml"} + key, project.options(2));
    CHECK(checked.status == 0);
    CHECK(occurrences(checked.out, "equal to the bit") == 3);
  }

  TEST_CASE("so does one that samples its own examples") {
    Project const project;
    project.dir.write("spec.yaml", R"(
model: {from: llama, with: {layers: 2, hidden: 16, heads: 2, ffn: 24}}
data: {train: prompts.jsonl, cache: cache, chat_format: chatml}
objective: {name: grpo, samples: 4, max_tokens: 5, rewards: [{name: regex, pattern: "[a-z]"}]}
train: {steps: 3, batch: 5, same_bits: true, leaf: 2}
optimizer: {lr: 1e-2})");
    std::string rows;
    for (std::size_t i = 1; i <= 8; ++i) rows += "{\"prompt\": \"" + std::string(i, 'q') + "\"}\n";
    project.dir.write("prompts.jsonl", rows);
    CHECK(printed_hash(project.must_train("one", {})) ==
          printed_hash(project.must_train("two", {"parallel.data.zero=3"}, 2)));
    CHECK(project.metrics("one").back()["grad_norm"].number() > 0);
    CHECK(project.metrics("two") == project.metrics("one"));
  }

  TEST_CASE("the hash is of the weights, frozen ones too, however they are cut") {
    Project const project;
    std::vector<std::string> const still{"train.steps=1", "optimizer={lr: 0}",
                                         "train.precision=bf16",
                                         "optimizer.groups=[{match: '*.0.*', frozen: true}]"};
    auto const hash = printed_hash(project.must_train("one", still));
    CHECK(hash == printed_hash(project.must_train(
                      "cut", still + std::vector<std::string>{"parallel.tensor.degree=2"}, 2)));
  }

  TEST_CASE("by default the threads change no bit") {
    Project const project;
    std::vector<std::string> const wide{
        "model={from: mixtral, with: {hidden: 96, heads: 2, kv_heads: 1, ffn: 160, layers: 1, "
        "experts: 3, attention_dropout: 0.1}}",
        "data={train: {random: 20}, seq_len: 300}", "train={batch: 1, steps: 2}"};
    CHECK(printed_hash(train_with(project, "OMP_NUM_THREADS=1", "one", wide)) ==
          printed_hash(train_with(project, "OMP_NUM_THREADS=7", "seven", wide)));
  }

  TEST_CASE("a resume with other instructions says so") {
    Project const project;
    auto const says_so = [&](std::string const& instructions, int stop) {
      auto const result =
          train_with(project, "KEEL_BF16=" + instructions, "run",
                     {"train.precision=bf16", fmt::format("train.stop_at={}", stop)});
      CHECK(result.status == 0);
      return contains(result.err, "warning: this run has multiplied with");
    };
    CHECK_FALSE(says_so("fp32", 1));
    CHECK_FALSE(says_so("fp32", 2));
    CHECK(says_so("pairs", 3));
  }
}

}  // namespace keel::test
