#include <doctest/doctest.h>
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "../support/project.hpp"
#include "spec/json.hpp"
#include "store/checkpoint_folder.hpp"

// What a user is told of a model's quality is of the model that they mean.
namespace keel::test {
namespace {

using Words = std::vector<std::string>;

Value scores(Project const& project, Words const& words) {
  auto const result = project.run(Words{"eval"} + words);
  REQUIRE_MESSAGE(result.status == 0, result.err);
  return parse_json(result.out, "out");
}

std::string refusal(Project const& project, Words const& words) {
  auto const result = project.run(words);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  return result.err;
}

constexpr char const* scored_model = R"(
inputs: {x: {dtype: float, shape: [batch, 2]}, labels: {dtype: int32, shape: [batch]}}
nodes:
  logits: {op: linear, in: x, features: 2}
  loss: {op: cross_entropy, in: [logits, labels]}
  right: {op: correct, in: [logits, labels]}
  percent: {op: scale, in: right, factor: 100}
  minus: {op: scale, in: right, factor: -1}
  squared: {op: square, in: right}
loss: loss
metrics: {percent: percent, minus: minus, odd: squared, stated: {node: squared, better: higher}}
)";

}  // namespace

TEST_SUITE("command.evaluation") {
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
    auto const best_folder =
        (project.dir / "run/checkpoints/step-").string() + std::to_string(best);
    CHECK(contains(result.out, "best valid_loss: " + best_folder + "\n"));

    auto const score = [&](Words const& more) {
      auto const scored =
          project.run(Words{"eval", "spec.yaml", "output.dir=run"} + settings + more);
      REQUIRE_MESSAGE(scored.status == 0, scored.err);
      return parse_json(scored.out, "out")["valid_loss"];
    };
    auto const logged = project.metrics("run");
    CHECK(score({}) == logged[best - 1]["valid_loss"]);
    CHECK(score({"--step", "last"}) == logged.back()["valid_loss"]);
    CHECK(score({"--step", std::to_string(best)}) == score({"--step", "best"}));
    CHECK(contains(project.run({"eval", "run", "other.txt", "--step", "7"}).err,
                   "no checkpoint of step 7"));
    for (auto const& command : {Words{"export", "run", "out"},
                                Words{"sample", "run", "--prompt", "1", "--max-tokens", "1"}}) {
      CHECK(contains(project.run(command).err, "step-" + std::to_string(best) + ", the best"));
    }

    CHECK(contains(project.train("no", {"output.keep_best=loss"}).err, "figures are valid_loss"));
    CHECK(project.train("no", {"output.keep_best=valid_loss", "data.valid=null"}).status == 2);
  }

  TEST_CASE("output.keep_best knows each metric's direction, or asks for it") {
    Project const project;
    project.dir.write("model.yaml", scored_model);
    std::string rows;
    for (int i = 0; i < 24; ++i)
      rows += fmt::format("{{\"x\": [{}, 1], \"labels\": {}}}\n", i / 24.0, i < 9 ? 0 : 1);
    project.dir.write("rows.jsonl", rows);
    Words const settings = {
        "model={from: model.yaml}", "data={train: rows.jsonl, valid: rows.jsonl}",
        "optimizer.lr=0.1",         "train.steps=60",
        "output.eval_every=1",      "output.keep_checkpoints=1"};
    for (std::string const figure : {"percent", "minus", "stated"}) {
      project.must_train(figure, settings + Words{"output.keep_best=valid_" + figure});
      auto const lines = project.metrics(figure);
      auto const percent = [](Value const& line) { return line["valid_percent"].number(); };
      auto const [worst, best] = std::ranges::minmax(lines, {}, percent);
      REQUIRE(percent(worst) < percent(best));
      CHECK(percent(scores(project, {figure, "rows.jsonl"})) == percent(best));
    }
    auto const unknown = project.train("odd", settings + Words{"output.keep_best=valid_odd"});
    CHECK_MESSAGE(contains(unknown.err, "better: higher"), unknown.err);
  }

  TEST_CASE("the best and the baseline start again when the validation data changes") {
    Project const project;
    project.dir.write("hard.txt", "derauqs si 9 derauqs si 8 7 si derauqs .4 .5 .6");
    Words const settings = {"train.steps=40", "output.eval_every=5", "output.keep_checkpoints=1",
                            "output.keep_best=valid_loss"};
    project.dir.write("valid.txt", read_file(project.dir / "text.txt").substr(0, 200));
    project.must_train("run", settings + Words{"data.valid=valid.txt", "train.stop_at=20"});
    project.dir.write("valid.txt", read_file(project.dir / "hard.txt"));
    auto const result = project.must_train("run", settings + Words{"data.valid=valid.txt"});
    auto const lines = project.metrics("run");
    REQUIRE(lines[19]["valid_loss"].number() < lines[24]["valid_loss"].number());
    CHECK(*checkpoint_steps(project.dir / "run").begin() > 20);
    CHECK(!contains(result.out, "before"));
    CHECK(std::filesystem::exists(project.dir / "run/baseline.1.json"));
  }

  TEST_CASE("a run scores each named set before its first step and after its last") {
    Project const project;
    auto const text = read_file(project.dir / "text.txt");
    project.dir.write("near.txt", text.substr(0, 161));
    project.dir.write("far.txt", std::string(text.rbegin(), text.rbegin() + 81));
    project.must_train("base", {"train.steps=2"});
    Words const settings = {
        "model={from: base}",
        "data.valid=[{name: near, path: near.txt}, {name: far, path: far.txt}]"};
    auto const result = project.must_train("run", settings, 2);
    auto const before = read_json(project.dir / "run/baseline.json");
    auto const after = project.metrics("run").back();
    CHECK(project.metrics("run").front()["step"] == Value(1));
    for (std::string const name : {"near", "far"}) {
      auto const key = "valid_loss/" + name;
      CHECK(before[key].number() ==
            doctest::Approx(scores(project, {"base", name + ".txt"})["valid_loss"].number()));
      CHECK(after[key].number() ==
            doctest::Approx(
                scores(project, {"run", name + ".txt", "--ranks", "2"})["valid_loss"].number()));
    }
    // Twenty windows of the one, and ten of the other.
    CHECK(after["valid_loss"].number() ==
          doctest::Approx(
              (2 * after["valid_loss/near"].number() + after["valid_loss/far"].number()) / 3));
    CHECK(last_line(result.out)
              .ends_with(fmt::format("{:10.4f} {:10.4f}", before["valid_loss/far"].number(),
                                     after["valid_loss/far"].number())));
  }

  TEST_CASE("keel eval scores neither random weights nor the base in place of a run") {
    Project const project;
    CHECK(contains(refusal(project, {"eval", "spec.yaml"}), "would be random"));
    project.must_train("parent");
    REQUIRE(project.run({"export", "parent", "base"}).status == 0);
    project.dir.write("tune.yaml", R"(
model: {from: base, lora: {rank: 2}}
data: {train: text.txt, valid: 0.1, seq_len: 8, cache: cache}
train: {steps: 2, batch: 4}
output: {dir: run}
)");
    auto const of_base = scores(project, {"tune.yaml"});
    CHECK(of_base["trained"] == Value(false));
    CHECK(
        contains(refusal(project, {"eval", "tune.yaml", "model.fresh=*ln_f*"}), "would be random"));

    REQUIRE(project.run({"train", "tune.yaml"}).status == 0);
    CHECK(scores(project, {"tune.yaml"})["valid_loss"] ==
          project.metrics("run").back()["valid_loss"]);
    CHECK(contains(refusal(project, {"eval", "tune.yaml", "model.lora.rank=3"}),
                   "holds another model"));
    CHECK(scores(project, {"tune.yaml", "output.dir=new"}) == of_base);
    std::filesystem::remove_all(project.dir / "run/checkpoints");
    CHECK(contains(refusal(project, {"eval", "tune.yaml"}), "has no checkpoint"));
  }
}

}  // namespace keel::test
