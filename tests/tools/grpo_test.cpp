#include <doctest/doctest.h>
#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "../support/project.hpp"
#include "spec/json.hpp"

// tools/crosschecks/grpo.py compares the formulas with TRL's.

namespace keel::test {
namespace {

using Arguments = std::vector<std::string>;

struct Prompts : Project {
  Prompts() {
    dir.write("prompts.yaml", R"(
model: {from: llama, with: {layers: 2, hidden: 16, heads: 2, ffn: 24, attention_dropout: 0.5}}
data: {train: prompts.jsonl, cache: cache, chat_format: chatml}
objective: {name: grpo, samples: 4, max_tokens: 5, rewards: [{name: regex, pattern: "[a-z]"}]}
train: {steps: 4, batch: 3}
optimizer: {lr: 1e-2, schedule: {name: constant}}
output: {dir: run})");
    std::string rows;
    for (std::size_t i = 0; i < 8; ++i)
      rows += fmt::format("{{\"prompt\": \"{}?\", \"answer\": {}}}\n", std::string(1 + i, 'q'), i);
    dir.write("prompts.jsonl", rows);
  }

  CommandResult command(std::string const& name, Arguments const& more, int ranks = 0) const {
    return run_keel(Arguments{name, "prompts.yaml"} + more, options(ranks));
  }

  std::string must(std::string const& name, Arguments const& more, int ranks = 0) const {
    auto const result = command(name, more, ranks);
    REQUIRE_MESSAGE(result.status == 0, result.out << result.err);
    return result.out + result.err;
  }

  /// The setting that makes a script of sh the one reward.
  std::string scripted(std::string const& script, std::string const& more = "") const {
    dir.write("score.sh", script);
    return "objective.rewards=[{command: [sh, score.sh]" + more + "}]";
  }

  std::vector<Value> lines_of(std::string const& file) const {
    std::vector<Value> lines;
    std::istringstream text(read_file(dir / file));
    for (std::string line; std::getline(text, line);) lines.push_back(parse_json(line, file));
    return lines;
  }

  std::string rollouts(std::string const& run) const {
    return read_file(dir / run / "rollouts.jsonl");
  }
};

TEST_SUITE("command.grpo") {
  TEST_CASE("the held-out reward rises, and sampler and trainer agree to the bit") {
    Prompts const project;
    auto const said = project.must(
        "train", {"train.steps=60", "data.valid=0.25", "objective.temperature=0.8",
                  "output.keep_best=valid_reward", "objective.rewards.0.pattern=^[a-z]"});
    auto const metrics = project.metrics("run");
    CHECK(project.lines_of("run/baseline.json")[0]["valid_reward"].number() < 0.4);
    CHECK(metrics.back()["valid_reward"].number() > 0.7);
    CHECK(contains(said, "best valid_reward"));
    auto const rollouts = project.lines_of("run/rollouts.jsonl");
    REQUIRE(rollouts.size() == 60 * 12);
    for (std::size_t step = 0; step < metrics.size(); ++step) {
      double sum = 0;
      for (auto const& rollout : std::span(rollouts).subspan(12 * step, 12)) {
        CHECK(rollout["step"] == metrics[step]["step"]);
        CHECK(rollout["logprobs"].items().size() == rollout["completion_ids"].items().size());
        sum += rollout["reward"].number();
      }
      CHECK(metrics[step]["reward"].number() == doctest::Approx(sum / 12));
      CHECK(metrics[step]["logprob_mismatch"] == 0);
    }
    CHECK(parse_json(project
                         .command("eval", {"data.valid=0.25", "objective.temperature=0.8",
                                           "objective.rewards.0.pattern=^[a-z]"})
                         .out,
                     "eval")["valid_reward"] == metrics.back()["valid_reward"]);
  }

  TEST_CASE("an answer ends with its turn, even if that end takes several tokens") {
    Prompts const project;
    project.dir.write(
        "chats.jsonl",
        R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "yes"}]})");
    project.dir.write("asked.jsonl", R"({"prompt": [{"role": "user", "content": "q"}]})");
    project.dir.write("chats.yaml", R"(
model: {from: llama, with: {layers: 1, hidden: 32, heads: 2, ffn: 48}}
data: {train: chats.jsonl, cache: cache, chat_format: chatml, seq_len: 128}
train: {steps: 80, batch: 1}
optimizer: {lr: 1e-2}
output: {dir: taught})");
    project.dir.write("prompts.yaml", R"(
model: {from: taught}
data: {train: asked.jsonl, cache: cache, chat_format: chatml}
objective:
  {name: grpo, samples: 2, max_tokens: 30, temperature: 0.1, rewards: [{name: regex, pattern: ^yes$}]}
train: {steps: 1, batch: 1}
output: {dir: run})");
    REQUIRE(project.run({"train", "chats.yaml"}).status == 0);
    project.must("train", {});
    auto const rollout = project.lines_of("run/rollouts.jsonl").at(0);
    CHECK(rollout["completion"] == "yes");
    CHECK(rollout["completion_ids"].items().size() == std::string_view("yes<|im_end|>").size());
    CHECK(rollout["reward"] == 1);
  }

  TEST_CASE("a mismatch is measured: the largest, whatever the ranks and the micro-batch") {
    Prompts const project;
    // Sampling leaves dropout out.
    Arguments const noisy = {"model.lora={rank: 2, dropout: 0.5}", "train.steps=2",
                             "optimizer.name=sgd", "optimizer.lr=1"};
    project.must("train", noisy);
    project.must("train", noisy + Arguments{"output.dir=two", "train.micro_batch=1"}, 2);
    auto const mismatch = project.metrics("run")[1]["logprob_mismatch"].number();
    CHECK(mismatch > 1e-3);
    CHECK(project.metrics("two")[1]["logprob_mismatch"].number() ==
          doctest::Approx(mismatch).epsilon(1e-3).scale(0));
  }

  TEST_CASE("data ranks write the same rollouts, and other layouts are refused by name") {
    Prompts const project;
    Arguments const common = {"train.steps=2", "objective.beta=0.1", "optimizer.name=sgd"};
    project.must("train", common);
    auto const expected = project.lines_of("run/rollouts.jsonl");
    for (auto const& [layout, ranks] :
         {std::pair{"data.zero=1", 2}, {"data.zero=3", 4}, {"context.degree=2", 2}}) {
      std::string const tried = layout;
      CAPTURE(tried);
      project.must("train",
                   common + Arguments{std::string("parallel.") + layout,
                                      std::string("output.dir=") + layout},
                   ranks);
      auto const rollouts = project.lines_of(std::string(layout) + "/rollouts.jsonl");
      REQUIRE(rollouts.size() == expected.size());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        CHECK(rollouts[i]["completion_ids"] == expected[i]["completion_ids"]);
        CHECK(rollouts[i]["advantage"] == expected[i]["advantage"]);
      }
      for (auto const* figure : {"grad_norm", "entropy"})
        CHECK(project.metrics(layout)[1][figure].number() ==
              doctest::Approx(project.metrics("run")[1][figure].number()).epsilon(1e-4).scale(0));
    }
    for (std::string const axis : {"tensor", "pipeline"}) {
      auto const refusal = project.command("plan", {"parallel." + axis + ".degree=2"});
      CHECK((refusal.status == 2 && contains(refusal.err, "parallel." + axis)));
    }
    project.must("check", common + Arguments{"parallel.data.zero=2"}, 2);
  }

  TEST_CASE("with train.same_bits, rollouts and weights keep their bits on any data ranks") {
    Prompts const project;
    project.must("train", {"train.same_bits=true"});
    project.must("train", {"train.same_bits=true", "output.dir=two", "parallel.data.zero=3"}, 2);
    CHECK(project.rollouts("two") == project.rollouts("run"));
    CHECK(project.state("two") == project.state("run"));
  }

  TEST_CASE("the KL term starts at 0, and its reference is the starting model") {
    Prompts const project;
    project.must("train", {"output.dir=base", "train.steps=1"});
    for (std::string const lora : {"null", "{rank: 2}"}) {
      CAPTURE(lora);
      Arguments const from_base = {"model={from: base}", "model.lora=" + lora,
                                   "objective.beta=0.5"};
      auto const run = lora == "null" ? "full" : "lora";
      project.must("train", from_base + Arguments{fmt::format("output.dir={}", run)});
      project.must("train", from_base + Arguments{fmt::format("output.dir=named-{}", run),
                                                  "objective.reference=base"});
      auto const metrics = project.metrics(run);
      CHECK(metrics[0]["kl"] == 0);
      CHECK(metrics[3]["kl"].number() > 0);
      CHECK(project.rollouts(run) == project.rollouts(fmt::format("named-{}", run)));
    }
    project.must("train", {"objective.beta=0.5", "train.steps=1"});
    CHECK(project.metrics("run")[0]["kl"] == 0);
  }

  TEST_CASE("a stop and a kill resume to the same rollouts and weights") {
    Prompts const project;
    Arguments const common = {project.scripted(R"(if [ -e fuse ]; then
  echo >> fuse
  if [ $(wc -l < fuse) = 2 ]; then rm fuse; kill -9 $PPID; fi
fi
awk '{print length($0) % 3}')"),
                              "output.checkpoint_every=2", "train.steps=5", "objective.beta=0.1"};
    project.must("train", common + Arguments{"output.dir=whole"});
    project.must("train", common + Arguments{"train.stop_at=2"});
    project.dir.write("fuse", "");
    CHECK(project.command("train", common).status == 128 + SIGKILL);
    CHECK(project.lines_of("run/rollouts.jsonl").size() == 3 * 12);
    std::ofstream(project.dir / "run/rollouts.jsonl", std::ios::app) << "{\"step\": 4, \"prom";
    project.must("train", common);
    CHECK(project.rollouts("run") == project.rollouts("whole"));
    CHECK(project.state("run") == project.state("whole"));
    CHECK(project.metrics("run") == project.metrics("whole"));
  }

  TEST_CASE("a command gets each completion with its row, in the spec's folder and with no shell") {
    Prompts const project;
    project.dir.write(
        "task/rows.csv",
        "Question,Note\r\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"é\"\"}]\",007\r\n");
    project.dir.write(
        "task/score.sh",
        R"(echo "$1" > word; tee seen | awk 'NR == 1 {print "null"} NR > 1 {print NR "\r"}')");
    project.dir.write("task/spec.yaml", R"(
model: {from: llama, with: {layers: 1, hidden: 16, heads: 2, ffn: 24}}
data: {train: rows.csv, cache: cache, chat_format: chatml, columns: {prompt: Question}}
objective:
  name: grpo
  samples: 4
  max_tokens: 3
  rewards: [{command: [sh, score.sh, "$HOME; *"], weight: 2}]
train: {steps: 1, batch: 1}
output: {dir: ../run})");
    auto const result = project.run({"train", "task/spec.yaml"});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    CHECK(read_file(project.dir / "task/word") == "$HOME; *\n");
    auto const seen = project.lines_of("task/seen");
    auto const rollouts = project.lines_of("run/rollouts.jsonl");
    REQUIRE(seen.size() == 4);
    CHECK(seen[3]["prompt"].items()[0]["content"] == "é");
    CHECK(seen[3]["row"]["Note"] == "007");
    CHECK(seen[3]["completion"] == rollouts[3]["completion"]);
    CHECK((rollouts[0]["reward"].is_null() && rollouts[0]["advantage"] == 0));
    CHECK(rollouts[3]["reward"] == 8);
    CHECK(rollouts[3]["advantage"].number() == doctest::Approx(2 / 2.0001).epsilon(1e-9));
    // A model's folder never starts a command.
    auto const scoring = project.run({"eval", "run", "task/rows.csv"});
    CHECK((scoring.status == 2 && contains(scoring.err, "reward command")));
  }

  TEST_CASE("a command that goes wrong ends the run with a save, from which it carries on") {
    Prompts const project;
    auto const reward = project.scripted(
        "if [ -e once ]; then . ./fault; else touch once; sed 's/.*/1/'; fi", ", timeout: 2s");
    for (int number = 0;
         auto const& [fault, message] : {std::pair{"exit 3", "failed with status 3"},
                                         {"sleep 100", "was killed after 2s"},
                                         {"echo 1", "printed 1 line for 12 completions"},
                                         {"sed 's/.*/nan/'", "printed \"nan\" as line 1"},
                                         {"yes", "printed over"}}) {
      std::string const tried = fault;
      CAPTURE(tried);
      project.dir.write("fault", fault);
      std::filesystem::remove(project.dir / "once");
      auto const run = fmt::format("run{}", number++);
      auto const result =
          project.command("train", {reward, "output.dir=" + run}, number == 1 ? 2 : 0);
      CHECK(result.status == 1);
      CHECK_MESSAGE(contains(result.err, fmt::format("`sh score.sh` {}", message)), result.err);
      CHECK(contains(result.err, "Step 1 is saved"));
      CHECK(project.checkpoints(run) == "step-1");
    }
    project.must("train", {project.scripted("sed 's/.*/1/'", ", timeout: 1h"), "output.dir=run1",
                           "train.steps=12"});
    CHECK(project.lines_of("run1/rollouts.jsonl").size() == 12 * 12);
    CHECK(contains(project.command("train", {"objective.rewards=[{command: [nowhere]}]"}).err,
                   "cannot be started"));
  }

  TEST_CASE("what could not be scored or completed is refused before training") {
    Prompts const project;
    for (auto const& [setting, message] :
         {std::pair{"objective.rewards=[{name: exact, column: answr}]",
                    "prompts.jsonl:1: a reward needs the column"},
          {"objective.rewards=[{name: regex, pattern: '('}]", "is no regular expression"},
          {"objective.rewards=[{name: exakt}]", "Did you mean 'exact'"},
          {"objective.rewards=[{command: python3 score.py}]", "with no shell"},
          {"objective.rewards=[]", "has to list a reward"},
          {"objective.reference=base", "only in the KL term"},
          {"data.seq_len=12", "prompts.jsonl:7: this prompt's 8 tokens"},
          {"data.seq_len=5", "a completion of up to 5"},
          {"data.pack=false", "needs packing"},
          {"data.train={random: 9}", "data."}}) {
      auto const result = project.command("train", {setting});
      CHECK(result.status == 2);
      CHECK_MESSAGE(contains(result.err, message), result.err);
    }
    CHECK(!std::filesystem::exists(project.dir / "run/rollouts.jsonl"));
  }
}

}  // namespace
}  // namespace keel::test
