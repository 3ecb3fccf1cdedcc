#include <doctest/doctest.h>

#include "../support/project.hpp"
#include "run/experiment/experiment.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"

// What a spec gets for the keys that it leaves out.
namespace keel::test {
namespace {

using Words = std::vector<std::string>;

/// Beside Project's own spec, one with no optimizer, and a trained model to start from.
struct Newcomer : Project {
  Newcomer() {
    dir.write("short.yaml", R"(
model: {from: llama, with: {layers: 1, hidden: 16, heads: 2}}
data: {train: text.txt, seq_len: 8, cache: cache}
train: {steps: 20, batch: 8}
output: {dir: run}
)");
  }

  Spec spec(Words const& overrides, Target::Kind device = Target::Kind::cpu) const {
    return Experiment(load_spec(dir / "short.yaml", overrides), shared_catalog(), device).spec();
  }

  CommandResult must_run(Words const& overrides) const {
    auto result = run(Words{"train", "short.yaml"} + overrides);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result;
  }

  std::string from(std::string const& folder) const {
    return "model={from: " + (dir / folder).string() + "}";
  }
  Value recorded(std::string const& checkpoint) const {
    return Checkpoint(dir / checkpoint).record("spec.json");
  }
};

}  // namespace

TEST_SUITE("command.defaults") {
  TEST_CASE("the rate and its schedule follow from what is trained, and under which optimizer") {
    using Kind = ScheduleSpec::Kind;
    Newcomer const project;
    auto const fresh = project.spec({}).optimizer;
    CHECK(fresh.lr == 1e-3);
    CHECK(fresh.clip_norm == 1);
    CHECK(fresh.schedule.kind == Kind::cosine);
    CHECK(fresh.schedule.warmup == 0.05);
    CHECK(fresh.schedule.min_lr == 1e-4);

    project.must_run({"output.dir=base", "train.steps=1"});
    auto const base = project.from("base");
    CHECK(project.spec({base}).optimizer.lr == DefaultRates().pretrained);
    CHECK(project.spec({base}).optimizer.schedule.kind == Kind::linear);
    CHECK(project.spec({base, "model.lora={}"}).optimizer.lr == DefaultRates().adapters);
    CHECK(project.spec({base, "optimizer.name=sgd"}).optimizer.lr ==
          shared_catalog()->optimizers.at("sgd").default_rates.pretrained);

    auto const llama_8b =
        "model.with={vocab: 128256, hidden: 4096, ffn: 14336, layers: 32, heads: 32, kv_heads: 8, "
        "tied: false}";
    CHECK(project.spec({llama_8b}).optimizer.lr == 2.9e-4);
  }

  TEST_CASE("a value that the user states always wins") {
    Newcomer const project;
    auto const stated =
        project.spec({"optimizer={lr: 0.5, clip_norm: off, schedule: {name: constant}}"}).optimizer;
    CHECK(stated.lr == 0.5);
    CHECK(!stated.clip_norm);
    CHECK(stated.schedule.kind == ScheduleSpec::Kind::constant);
    CHECK(stated.schedule.warmup == 0);
    auto const partly =
        project.spec({"optimizer.schedule={warmup: 0, min_lr: 0}"}).optimizer.schedule;
    CHECK(partly.kind == ScheduleSpec::Kind::cosine);
    CHECK(partly.warmup == 0);
    CHECK(partly.min_lr == 0);
  }

  TEST_CASE("a GPU trains in bf16, unless the spec or the stored run has another precision") {
    Newcomer const project;
    CHECK(project.spec({}).train.precision == DType::f32);
    CHECK(project.spec({}, Target::Kind::cuda).train.precision == DType::bf16);
    CHECK(project.spec({"train.precision=fp32"}, Target::Kind::cuda).train.precision == DType::f32);
    project.must_run({"train.stop_at=1"});
    CHECK(project.spec({}, Target::Kind::cuda).train.precision == DType::f32);
  }

  TEST_CASE("a run prints and records what it chose, and pasting that gives the same run") {
    Newcomer const project;
    auto const log = project.must_run({}).err;
    std::string const heading = "defaults for this job: ";
    auto const start = log.find(heading) + heading.size();
    auto const line = log.substr(start, log.find('\n', start) - start);
    CHECK(contains(line, "optimizer.lr=0.001"));
    CHECK(contains(line, "train.micro_batch=8"));
    auto const recorded = project.recorded("run/checkpoints/step-20");
    CHECK(recorded["optimizer"]["clip_norm"].number() == 1);
    CHECK(recorded["train"]["micro_batch"] == Value(8));

    auto const pasted =
        RunningCommand(
            Words{"sh", "-c", "$0 train short.yaml output.dir=again " + line} + keel_command({}),
            project.options())
            .wait();
    CHECK(!contains(pasted.err, heading));
    CHECK(bit_equal(project.state("again"), project.state("run")));
  }

  TEST_CASE("a stored run carries on with the settings that it began with") {
    Newcomer const project;
    Words const own = {"optimizer={lr: 0.02, clip_norm: off, schedule: {name: wsd}}",
                       "train.micro_batch=3"};
    project.must_run(own + Words{"output.dir=whole"});
    project.must_run(own + Words{"train.stop_at=5"});
    CHECK(contains(project.must_run({}).err, "optimizer.lr=0.02"));
    CHECK(bit_equal(project.state("run"), project.state("whole")));
  }

  TEST_CASE("a lower rate on a resume takes the end of the decay down with it") {
    Newcomer const project;
    project.must_run({"train.stop_at=5"});
    project.must_run({"optimizer.lr=1e-5", "--resume-changed"});
    CHECK(project.metrics("run").back()["lr"].number() == 1e-6);
  }

  TEST_CASE("the micro-batch is the largest that fits, in the plan and in the run") {
    Newcomer const project;
    // The whole batch at once would take some terabytes.
    Words const large = {"data={train: {random: 9}, seq_len: 256}", "train.batch=4000000",
                         "model.with.layers=4"};
    auto const planned = [&](Words const& more) {
      auto const plan = project.run(Words{"plan", "short.yaml", "--json"} + more);
      REQUIRE_MESSAGE(plan.status == 0, plan.err);
      return parse_json(plan.out, "plan")["ranks"].items().at(0)["device_bytes"].integer();
    };
    constexpr std::int64_t h100 = std::int64_t{79} << 30;
    CHECK(planned(large + Words{"--machine", "h100"}) > h100 * 8 / 10);
    CHECK(planned(large + Words{"--machine", "h100"}) < h100);
    CHECK(planned(large) < planned(large + Words{"train.micro_batch=4000000"}) / 2);

    Words const longer = {"data.seq_len=128", "train.steps=1", "recompute.name=auto"};
    auto const budget =
        "recompute.budget=" + std::to_string(planned({"data.seq_len=128", "train.micro_batch=2"}));
    project.must_run(longer + Words{budget});
    auto const chosen =
        project.recorded("run/checkpoints/step-1")["train"]["micro_batch"].integer();
    CHECK(chosen >= 2);
    CHECK(chosen < 8);
    auto const stated = project.run(
        Words{"train", "short.yaml", "output.dir=no", "train.micro_batch=8", budget} + longer);
    CHECK(stated.status == 2);
  }

  TEST_CASE("rows need no data.seq_len, and keep their ends") {
    Newcomer const project;
    project.dir.write("rows.jsonl", R"({"input_ids": [1, 2, 3]}
{"input_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]})");
    project.must_run({"data={train: rows.jsonl, cache: cache}", "train={steps: 1, batch: 2}"});
    auto const whole = project.metrics("run");
    project.must_run({"data={train: rows.jsonl, cache: cache, seq_len: 64}",
                      "train={steps: 1, batch: 2}", "output.dir=roomy"});
    CHECK(whole[0]["tokens"] == project.metrics("roomy")[0]["tokens"]);
    CHECK(whole[0]["loss"].number() ==
          doctest::Approx(project.metrics("roomy")[0]["loss"].number()));
  }

  TEST_CASE("a model that can see its labels is refused") {
    Newcomer const project;
    auto const model = [](std::string const& ids, std::string const& causal) {
      return R"(
task: causal_lm
inputs: {input_ids: {dtype: int32, shape: [batch, seq]}, labels: {dtype: int32, shape: [batch, seq]}}
nodes:
  embed: {op: embedding, in: )" +
             ids + R"(, rows: 256, features: 8}
  q: {op: linear, in: embed, features: [2, 4]}
  mix: {op: attention, in: [q, q, q])" +
             causal + R"(}
  logits: {op: linear, in: mix, features: 256}
  loss: {op: cross_entropy, in: [logits, labels]}
loss: loss
)";
    };
    auto const outcome = [&](std::string const& text) {
      project.dir.write("mine.yaml", text);
      return project.run({"train", "short.yaml", "model={from: mine.yaml}"});
    };
    auto const ahead = outcome(model("input_ids", ""));
    CHECK(ahead.status == 2);
    CHECK_MESSAGE(contains(ahead.err, "mix can see it"), ahead.err);
    auto const direct = outcome(model("labels", ", causal: true"));
    CHECK_MESSAGE(contains(direct.err, "embed reads them"), direct.err);
    CHECK(outcome(model("input_ids", ", causal: true")).status == 0);
  }

  TEST_CASE("the commands that keel init prints work as printed") {
    Project const project;
    auto const printed = project.run({"init", "it's my run.yaml"}).out;
    auto const result =
        RunningCommand({"sh", "-c", last_line(printed) + " train.steps=1"}, project.options())
            .wait();
    CHECK_MESSAGE(result.status == 0, printed, result.err);
  }
}

}  // namespace keel::test
