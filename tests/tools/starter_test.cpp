#include <doctest/doctest.h>

#include "../support/command.hpp"
#include "spec/json.hpp"

using namespace keel;
using namespace keel::test;

TEST_SUITE("command.starter") {
  TEST_CASE("the starter spec trains as it is, and its run can be reported") {
    TempDir const folder;
    CommandOptions const here{.working_dir = folder.path()};
    REQUIRE(run_keel({"init"}, here).status == 0);
    auto const train = run_keel({"train", "run.yaml", "train.steps=2", "train.batch=2",
                                 "data.seq_len=8", "output.eval_batches=1", "--profile"},
                                here);
    REQUIRE_MESSAGE(train.status == 0, train.err);
    CHECK(run_keel({"report", "runs/run"}, here).out == "report.html\n");
    auto const page = read_file(folder / "report.html");
    for (auto const* part :
         {"<h3>Loss<", "Validation loss", "Learning rate", "Gradient norm", "Throughput",
          "<td>attention<", "<td>optimizer.lr<", "<td>finished<"}) {
      CHECK_MESSAGE(occurrences(page, part) == 1, part);
    }
  }

  TEST_CASE("init and report refuse bad input and lose nothing") {
    TempDir const folder;
    CommandOptions const here{.working_dir = folder.path()};
    folder.write("run.yaml", "mine");
    folder.write("report.html", "mine");
    folder.write("broken/metrics.jsonl", "{\"step\": 1}\nnonsense\n");
    CHECK(run_keel({"init"}, here).status == 2);
    CHECK(run_keel({"report", "missing"}, here).status == 2);
    auto const broken = run_keel({"report", "broken"}, here);
    CHECK(broken.status == 2);
    CHECK(occurrences(broken.err, "broken/metrics.jsonl:2: ") == 1);
    CHECK(read_file(folder / "run.yaml") == "mine");
    CHECK(read_file(folder / "report.html") == "mine");
  }

  TEST_CASE("a plugin's options show in the list and in the schema") {
    auto const listed = run_keel({"plugins"}).out;
    CHECK(occurrences(listed, "granularity (full, full_attn or core_attn, default full)") == 1);
    CHECK(occurrences(listed, "add_bias") == 0);
    auto const schema = parse_json(run_keel({"schema"}).out, "schema");
    CHECK(schema["properties"]["parallel"]["properties"]["data"]["properties"]["zero"]["maximum"] ==
          3);
    int found = 0;
    for (auto const& entry : schema["properties"]["optimizer"]["allOf"].items()) {
      auto const& name = entry["if"]["properties"]["name"]["const"];
      auto const& betas = entry["then"]["properties"]["betas"];
      found += name == "adamw" && betas["default"] == Value::list({0.9, 0.999}) ? 1 : 0;
      found += name == "sgd" && betas.is_null() ? 1 : 0;
    }
    CHECK(found == 2);

    auto const plugin = (build_dir() / "tests/libwitness.so").string();
    CHECK(occurrences(listed, "witness") == 0);
    CHECK(occurrences(run_keel({"plugins", plugin}).out, "\n  witness") == 1);
    CHECK(occurrences(run_keel({"schema", plugin}).out, "\"const\": \"witness\"") == 1);
  }
}
