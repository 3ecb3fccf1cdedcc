#include <doctest/doctest.h>

#include <cmath>

#include "../support/project.hpp"

namespace keel::test {
namespace {

/// The project that `keel new-plugin objective` writes, with its plugin built.
struct OutsideObjective : Project {
  OutsideObjective() {
    for (std::string const file : {"spec.yaml", "rows.jsonl"})
      dir.write(file, read_file(source_dir() / "tools/keel/templates/objective" / file));
  }

  CommandResult command(std::string const& name, std::vector<std::string> const& more,
                        int ranks = 0) const {
    auto const plugin = build_dir() / "tests/libobjective_template.so";
    std::vector<std::string> const words = {name, "spec.yaml", "plugins=[" + plugin.string() + "]",
                                            "output.dir=run", "data.cache=cache"};
    return run_keel(words + more, options(ranks));
  }

  double first_loss(std::string const& run, std::vector<std::string> more) const {
    more.insert(more.end(), {"output.dir=" + run, "train.steps=1"});
    REQUIRE(command("train", more).status == 0);
    return metrics(run).at(0)["loss"].number();
  }
};

TEST_SUITE("command.objective") {
  TEST_CASE("an outside objective trains, and passes keel check on several axes") {
    OutsideObjective const project;
    auto const check = project.command("check", {"parallel.tensor.degree=2"}, 4);
    INFO(check.err);
    CHECK(check.status == 0);
    REQUIRE(project.command("train", {"train.steps=20"}).status == 0);
    auto const steps = project.metrics("run");
    CHECK(steps.back()["loss"].number() < 0.8 * steps.front()["loss"].number());
  }

  TEST_CASE("its rows, options and nodes decide the loss") {
    OutsideObjective const project;
    project.dir.write("rows.jsonl", R"({"prompt": "a", "completion": "bcd", "reward": 3})");
    CHECK(project.first_loss("weighted", {}) ==
          doctest::Approx(std::exp(1.5) * project.first_loss("plain", {"objective=causal_lm"})));
    project.dir.write("rows.jsonl",
                      R"({"prompt": "a", "completion": "b", "reward": 0, "input": "z"})");
    CHECK(contains(project.command("train", {}).err, R"(rows.jsonl:1: this row has "input")"));
  }

  TEST_CASE("a resume keeps its objective, and the model's own task needs no name") {
    OutsideObjective const project;
    project.first_loss("run", {});
    for (auto const* change : {"objective.temperature=3", "objective=null"}) {
      auto const result = project.command("train", {change});
      CHECK(result.status == 2);
      CHECK((contains(result.err, "another experiment") && contains(result.err, "objective")));
    }
    auto const forced = project.command(
        "train", {"output.dir=run", "train.steps=2", "objective=null", "--resume-changed"});
    CHECK((forced.status == 2 && contains(forced.err, "model.from=")));
    project.first_loss("plain", {"objective=null"});
    CHECK(project.command("train", {"output.dir=plain", "train.steps=2", "objective=causal_lm"})
              .status == 0);
  }

  TEST_CASE("an objective is refused for a model of another task, or chooses the model's head") {
    OutsideObjective const project;
    std::vector<std::string> const bert = {
        "model={from: bert, with: {layers: 1, hidden: 8, heads: 1}}"};
    CHECK(contains(project.command("plan", bert).err, "causal_lm, but this one's is masked_lm"));
    project.dir.write("rows.jsonl", R"({"text": "a"})");
    CHECK(contains(
        project.command("train", bert + std::vector<std::string>{"objective=classification"}).err,
        R"(no "label")"));
  }
}

}  // namespace
}  // namespace keel::test
