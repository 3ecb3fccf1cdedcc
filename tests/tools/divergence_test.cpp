#include <doctest/doctest.h>

#include <algorithm>
#include <set>

#include "../support/project.hpp"
#include "store/checkpoint_folder.hpp"

// Runs whose figures go bad keep their last good checkpoint.
namespace keel::test {
namespace {

using Words = std::vector<std::string>;

constexpr char const* line_model = R"(
inputs: {x: {dtype: float, shape: [batch, 2]}, y: {dtype: float, shape: [batch, 1]}}
nodes: {line: {op: linear, in: x, features: 1}, error: {op: mse, in: [line, y]}}
loss: error
)";

}  // namespace

TEST_SUITE("command.divergence") {
  TEST_CASE("a diverging run keeps its last healthy checkpoint, and says how to carry on") {
    Project const project;
    Words settings = {"train.steps=60", "output.checkpoint_every=1", "output.keep_checkpoints=1"};
    std::string too_high = "optimizer.lr=1e30";
    SUBCASE("fp32") {}
    SUBCASE("fp16") {
      settings.emplace_back("train.precision=fp16");
      too_high = "optimizer.lr=1e5";
    }
    project.must_train("run", settings + Words{"train.stop_at=10"});
    CHECK(project.checkpoints("run") == "step-10");
    auto const failed = project.train("run", settings + Words{too_high, "--resume-changed"});
    INFO(failed.err);
    CHECK(failed.status == 1);
    CHECK(project.checkpoints("run").starts_with("step-10 step-"));
    CHECK(project.checkpoints("run").ends_with(".diverged"));
    CHECK(contains(read_file(project.dir / "run/metrics.1.jsonl"), "skipped"));

    auto const advice = last_line(failed.err);
    REQUIRE(RunningCommand({"sh", "-c", advice}, project.options()).wait().status == 0);
    project.must_train("whole", settings);
    CHECK(bit_equal(project.state("run"), project.state("whole")));
  }

  TEST_CASE("data that gives no finite loss does not cost the checkpoint before it") {
    Project const project;
    project.dir.write("line.yaml", line_model);
    project.dir.write("rows.jsonl", R"({"x": [1, 1], "y": [1]})");
    project.dir.write("huge.jsonl", R"({"x": [3e38, 1], "y": [3e38]})");
    Words const settings = {"model={from: line.yaml}", "data={train: rows.jsonl}", "train.steps=50",
                            "output.checkpoint_every=2", "output.keep_checkpoints=1"};
    project.must_train("run", settings + Words{"train.stop_at=5"});
    auto const result =
        project.train("run", settings + Words{"data.train=huge.jsonl", "--resume-changed"});
    CHECK(result.status == 1);
    CHECK(checkpoint_steps(project.dir / "run") == std::set<std::int64_t>{5});
  }

  TEST_CASE("a model that collapses to guessing fails, and its advice runs on as many ranks") {
    Project const project;
    Words const settings = {
        "model={from: llama, with: {layers: 1, hidden: 16, heads: 2}}",
        "optimizer={name: sgd, lr: 0.1, clip_norm: off, schedule: {name: constant}}",
        "train.steps=130", "output.checkpoint_every=3"};
    std::string const run = "my run";
    project.must_train(run, settings + Words{"train.stop_at=100"}, 2);
    auto const failed =
        project.train(run, settings + Words{"optimizer.lr=1000", "--resume-changed"}, 2);
    INFO(failed.err);
    CHECK(failed.status == 1);
    CHECK(*checkpoint_steps(project.dir / run).rbegin() == 100);

    auto const start = failed.err.find("\n  " + (build_dir() / "keel").string()) + 1;
    auto const advice = failed.err.substr(start, failed.err.find('\n', start) - start);
    auto const again = RunningCommand({"sh", "-c", advice}, project.options()).wait();
    REQUIRE_MESSAGE(again.status == 0, advice, again.err);
    project.must_train("whole", settings, 2);
    CHECK(bit_equal(project.state(run), project.state("whole")));
  }

  TEST_CASE("a run that only skipped steps fails") {
    Project const project;
    project.dir.write("line.yaml", line_model);
    project.dir.write("huge.jsonl", R"({"x": [1e9, 1], "y": [1]})");
    auto const result = project.train("run", {"model={from: line.yaml}", "data={train: huge.jsonl}",
                                              "train.steps=3", "train.precision=fp16"});
    CHECK(result.status == 1);
    CHECK_MESSAGE(contains(result.err, "steps 1 to 3 were all skipped"), result.err);
  }

  TEST_CASE("a loss scale that sinks until gradients vanish ends the run, saved") {
    Project const project;
    project.dir.write("line.yaml", line_model);
    project.dir.write("rows.jsonl", R"({"x": [0.1, 1], "y": [0.2]}
{"x": [0.3, 1], "y": [0.7]}
{"x": [1, 100000], "y": [1]}
)");
    Words const settings = {"model={from: line.yaml}", "data={train: rows.jsonl}", "train.batch=1",
                            "train.steps=500"};
    auto const result = project.train("run", settings + Words{"train.precision=fp16"});
    CHECK(result.status == 1);
    CHECK_MESSAGE(contains(result.err, "the loss scale has sunk"), result.err);
    CHECK(occurrences(read_file(project.dir / "run/metrics.jsonl"), "\"grad_norm\": 0,") <= 1);
    auto const resumed =
        project.must_train("run", settings + Words{"train.precision=bf16", "--resume-changed"});
    CHECK(contains(resumed.err, "resuming from"));
  }
}

}  // namespace keel::test
