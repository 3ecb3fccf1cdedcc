#include <doctest/doctest.h>

#include <cmath>

#include "../support/project.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

double valid_loss_of(CommandResult const& result) {
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return parse_json(result.out, "output")["valid_loss"].number();
}

CommandResult eval(Project const& project, std::vector<std::string> words, int ranks = 0) {
  words.insert(words.begin(), {"eval", "spec.yaml"});
  return run_keel(words, project.options(ranks));
}

}  // namespace

TEST_SUITE("command.train") {
  TEST_CASE("help, the version and misuse") {
    CHECK(contains(run_keel({"--help"}).out, "train"));
    CHECK(contains(run_keel({"train", "--help"}).out, "--resume-changed"));
    CHECK(occurrences(run_keel({"--version"}, {.ranks = 2}).out, "keel ") == 1);
    CHECK(run_keel({}).status == 2);
    CHECK(run_keel({"train"}).status == 2);
    CHECK(run_keel({"train", "spec.yaml", "--no-such-flag"}).status == 2);
    auto const misspelt = run_keel({"trian"});
    CHECK(misspelt.status == 2);
    CHECK(contains(misspelt.err, "Did you mean 'train'?"));
  }

  TEST_CASE("a run learns, and leaves metrics, a status and its newest checkpoints") {
    Project const project;
    auto const result = project.must_train(
        "run", {"train.steps=30", "output.eval_every=20", "output.checkpoint_every=7",
                "output.keep_checkpoints=2", "--profile", "--trace"});
    CHECK(contains(result.out, "finished at step 30"));
    CHECK(!contains(result.err, "\r"));
    CHECK(project.status("run")["status"].text() == "finished");
    CHECK(project.status("run")["step"].integer() == 30);
    CHECK(project.checkpoints("run") == "step-28 step-30");
    CHECK(!read_json(project.dir / "run/profile.json")["ops"].items().empty());
    CHECK(contains(read_file(project.dir / "run/trace.json"), "traceEvents"));

    auto const metrics = project.metrics("run");
    REQUIRE(metrics.size() == 30);
    for (int step = 1; step <= 30; ++step) {
      auto const& line = metrics[step - 1];
      CHECK(line["step"].integer() == step);
      CHECK(line["tokens"].integer() == 48);
      CHECK(line["grad_norm"].number() > 0);
      CHECK(line["valid_loss"].is_null() == (step != 20 && step != 30));
    }
    CHECK(metrics[2]["lr"].number() == 1e-2 * 3 / 10);
    CHECK(metrics.back()["loss"].number() < 0.8 * metrics.front()["loss"].number());

    // However the weights are named, and on any layout, eval repeats the last step's figure.
    auto const expected = doctest::Approx(metrics.back()["valid_loss"].number()).epsilon(1e-6);
    auto const trained = eval(project, {"output.dir=run"});
    CHECK(valid_loss_of(trained) == expected);
    CHECK(std::log(parse_json(trained.out, "output")["perplexity"].number()) == expected);
    CHECK(valid_loss_of(eval(project, {"model.from=run", "train.batch=5"}, 2)) == expected);
    CHECK(valid_loss_of(eval(project, {"model.from=run/checkpoints/step-28"})) != expected);
    CHECK(read_json(project.dir / "run/baseline.json")["valid_loss"].number() >
          1.2 * metrics.back()["valid_loss"].number());
    CHECK(eval(project, {"output.dir=run", "model.with.eps=0.1"}).status == 2);
    CHECK(eval(project, {"data.valid=null"}).status == 2);
    CHECK(!fs::exists(project.dir / "runs"));
  }

  TEST_CASE("epochs are rounded up to whole steps") {
    Project const project;
    project.must_train("run", {"data.train={random: 20}", "data.valid=null", "data.tokenizer=bytes",
                               "train.steps=null", "train.epochs=2"});
    CHECK(project.metrics("run").size() == 7);
  }

  TEST_CASE("checkpoints can follow the clock") {
    Project const project;
    project.must_train("often", {"train.steps=3", "output.checkpoint_every=0.000001s"});
    CHECK(project.checkpoints("often") == "step-1 step-2 step-3");
    project.must_train("seldom", {"train.steps=3", "output.checkpoint_every=1h"});
    CHECK(project.checkpoints("seldom") == "step-3");
  }

  TEST_CASE("a run folder gives a new run its first weights") {
    Project const project;
    project.must_train("base");
    project.must_train("next", {"model.from=base", "model.fresh=[ln_f.*]", "optimizer.lr=0",
                                "optimizer.schedule=null", "train.steps=1"});
    auto const base = project.state("base");
    auto const next = project.state("next");
    CHECK(next.at("wte.weight") == base.at("wte.weight"));
    CHECK(next.at("ln_f.weight") == std::vector<float>(16, 1));
    CHECK(base.at("ln_f.weight") != std::vector<float>(16, 1));

    auto const wider = project.train("wider", {"model.from=base", "model.with.ffn=8"});
    CHECK(wider.status == 2);
    CHECK(contains(wider.err, "model.fresh"));
  }

  TEST_CASE("trained weights are left out only on request, from a run folder or its export") {
    Project const project;
    project.must_train("base", {"model.with.tied=false", "train.steps=1"});
    REQUIRE(run_keel({"export", "base", "exported"}, project.options()).status == 0);
    for (std::string const from : {"base", "exported"}) {
      CAPTURE(from);
      auto const with = [&](std::string const& change, std::string const& fresh) {
        return eval(project,
                    {"model.from=" + from, "model.with={" + change + "}", "model.fresh=" + fresh});
      };
      CHECK(contains(with("layers: 1", "null").err, "no use for the stored tensor"));
      CHECK(
          contains(with("tied: true", "null").err, "no use for the stored tensor lm_head.weight"));
      CHECK(with("tied: true", "null").status == 2);
      CHECK(with("tied: true", "[lm_head.*]").status == 0);
      CHECK(with("layers: 1", "['*h.1.*']").status == 0);
    }
  }

  TEST_CASE("an own model's export keeps the parameters that its config.json lacks") {
    Project const project;
    project.dir.write("own.yaml", R"(
with: {vocab: 256, hidden: 8, heads: 4}
inputs: {input_ids: {dtype: int32, shape: [batch, seq]}, labels: {dtype: int32, shape: [batch, seq]}}
nodes:
  embed: {op: embedding, in: input_ids, rows: vocab, features: hidden}
  qkv: {op: linear, in: embed, features: [3, heads, hidden / heads]}
  mix: {op: attention, in: qkv, causal: true}
  head: {op: linear, in: mix, features: vocab}
  loss: {op: cross_entropy, in: [head, labels]}
loss: loss
huggingface: {model_type: own, keys: {hidden_size: hidden}}
)");
    project.must_train("run", {"model={from: own.yaml, with: {hidden: 16, heads: 2}}"});
    REQUIRE(run_keel({"export", "run", "out"}, project.options()).status == 0);
    CHECK(valid_loss_of(eval(project, {"model={from: out}"})) ==
          valid_loss_of(eval(project, {"model={from: run}"})));

    auto const foreign = eval(project, {"model={from: out}", "data.tokenizer=bytes",
                                        "data.valid={random: 2}", "data.train={random: 2}"});
    CHECK(contains(foreign.err, "warning: data.tokenizer differs"));
    auto const named = eval(project, {"model={from: out}", "output.dir=run"});
    CHECK(contains(named.err, "evaluating " + (project.dir / "out").string()));
  }

  TEST_CASE("bad input gets one message, status 2, and writes nothing") {
    Project const project;
    for (std::string const fault : {"optimizer.weight_decy=0", "data.train=missing.txt",
                                    "model.from=lama", "model.fresh=[nothing]"}) {
      CAPTURE(fault);
      CHECK(project.train("run", {fault}).status == 2);
    }
    auto const result = project.train("run", {"optimizer.weight_decy=0"}, 2);
    CHECK(result.status == 2);
    CHECK(occurrences(result.err, "Did you mean 'weight_decay'?") == 1);
    CHECK(!fs::exists(project.dir / "run"));
  }

  TEST_CASE("a plan that the machine cannot hold is refused with its figures") {
    Project const project;
    auto const result = project.train("run", {"model.with.hidden=262144"});
    CHECK(result.status == 2);
    CHECK(contains(result.err, "does not fit"));
    CHECK(contains(result.err, "TiB"));
    CHECK(!fs::exists(project.dir / "run"));
  }

  TEST_CASE("perplexity comes from the language model's term alone") {
    Project const project;
    for (std::string const loss : {"loss: {z: {node: z, count: labels}, lm: lm}",
                                   "  both: {op: add, in: [lm, z]}\nloss: both"}) {
      auto const model = project.dir.write("model.yaml", R"(
inputs: {input_ids: {dtype: int32, shape: [batch, seq]}, labels: {dtype: int32, shape: [batch, seq]}}
nodes:
  logits: {op: embedding, in: input_ids, rows: 256, features: 256, init: {constant: 0}}
  lm: {op: cross_entropy, in: [logits, labels]}
  z: {op: logsumexp, in: logits}
)" + loss);
      fs::remove_all(project.dir / "run");
      project.must_train("run", {"model={from: " + model.string() + "}", "data.tokenizer=bytes",
                                 "optimizer={lr: 0}"});
      auto const result = project.run({"eval", "run", "text.txt"});
      REQUIRE_MESSAGE(result.status == 0, result.err);
      auto const figures = parse_json(result.out, "output");
      CHECK(figures["valid_loss"].number() == doctest::Approx(2 * std::log(256.0)));
      CHECK(figures["perplexity"].number() == doctest::Approx(256));
    }
  }

  TEST_CASE("a batch without labels is skipped with a warning") {
    Project const project;
    project.dir.write("rows.jsonl", R"({"input_ids": [1, 2, 3]}
{"input_ids": [1, 2, 3], "labels": [-100, -100, -100]})");
    auto const result = project.must_train(
        "run", {"data.train=rows.jsonl", "data.valid=null", "data.shuffle=false",
                "data.tokenizer=bytes", "train.steps=2", "train.batch=1", "train.micro_batch=1"});
    CHECK(contains(result.err, "warning: step 2 was skipped"));
    CHECK(project.metrics("run").back()["loss"].number() == 0);
    CHECK(project.metrics("run").back()["skipped"].boolean());
  }

  TEST_CASE("a run that only skips stops with an explanation") {
    Project const project;
    auto const result = project.train("run", {"optimizer.lr=1e30", "train.steps=1000"});
    CHECK(result.status == 1);
    CHECK(contains(result.err, "were all skipped, because the gradient is not finite"));
    CHECK(project.status("run")["status"].text() == "stopped");
    CHECK(project.metrics("run").back()["grad_norm"].is_null());
  }
}

}  // namespace keel::test
