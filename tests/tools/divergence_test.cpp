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

std::string last_line(std::string const& text) {
  auto const start = text.rfind('\n', text.size() - 2) + 1;
  return text.substr(start, text.size() - start - 1);
}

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

    auto const advice = "PATH='" + build_dir().string() + "':$PATH;" + last_line(failed.err);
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

  TEST_CASE("output.keep_best saves the best evaluation's checkpoint, and never prunes it") {
    Project const project;
    // Text unlike the training text gets worse again once that has been learnt.
    project.dir.write("other.txt", "is squared squared is is 1 1 1 is 2 squared 3 is squared");
    Words const settings = {"data.valid=other.txt",      "train.steps=80",
                            "output.eval_every=3",       "output.checkpoint_every=10",
                            "output.keep_checkpoints=1", "output.keep_best=valid_loss"};
    project.must_train("run", settings + Words{"train.stop_at=61"});
    auto const result = project.must_train("run", settings);
    auto lines = project.metrics("run");
    std::erase_if(lines, [](Value const& line) { return line["valid_loss"].is_null(); });
    auto const best = (*std::ranges::min_element(
        lines, {}, [](Value const& line) { return line["valid_loss"].number(); }))["step"]
                          .integer();
    REQUIRE(best < 60);
    CHECK(checkpoint_steps(project.dir / "run") == std::set<std::int64_t>{best, 80});
    CHECK(last_line(result.out).ends_with("step-" + std::to_string(best)));

    CHECK(contains(project.train("no", {"output.keep_best=loss"}).err, "figures are valid_loss"));
    CHECK(project.train("no", {"output.keep_best=valid_loss", "data.valid=null"}).status == 2);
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
