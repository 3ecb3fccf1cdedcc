#include <doctest/doctest.h>
#include <fmt/core.h>

#include <cmath>

#include "../support/project.hpp"
#include "spec/json.hpp"

// tools/crosschecks/preferences.py compares the formulas with TRL's.

namespace keel::test {
namespace {

using Arguments = std::vector<std::string>;

struct Preferences : Project {
  Preferences() {
    dir.write("pairs.yaml", R"(
model: {from: llama, with: {layers: 2, hidden: 16, heads: 2, ffn: 24}}
data: {train: pairs.jsonl, cache: cache, chat_format: chatml}
objective: {name: dpo}
train: {steps: 4, batch: 3}
optimizer: {lr: 3e-3, schedule: {name: constant}}
output: {dir: run})");
    write_pairs(10);
  }

  void write_pairs(std::size_t count) const {
    std::string rows;
    for (std::size_t i = 0; i < count; ++i) {
      rows += fmt::format(R"({{"prompt": "{}?", "chosen": " {}", "rejected": " {}"}})",
                          std::string(1 + i % 4, 'q'), std::string(1 + i % 3, 'y'),
                          std::string(2 + i, 'n')) +
              "\n";
    }
    dir.write("pairs.jsonl", rows);
  }

  CommandResult command(std::string const& name, Arguments const& more, int ranks = 0) const {
    return run_keel(Arguments{name, "pairs.yaml"} + more, options(ranks));
  }

  std::string must(std::string const& name, Arguments const& more, int ranks = 0) const {
    auto const result = command(name, more, ranks);
    REQUIRE_MESSAGE(result.status == 0, result.out << result.err);
    return result.out + result.err;
  }

  std::string examples_of(std::string const& rows, Arguments const& more = {},
                          std::string const& file = "row.jsonl") const {
    dir.write(file, rows);
    auto const result = command("preview", Arguments{"--json", "data.train=" + file} + more);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result.out;
  }
};

TEST_SUITE("command.preferences") {
  TEST_CASE("every form of a pair gives the same example") {
    Preferences const project;
    std::string const question = R"({"role": "user", "content": "Q"})";
    std::string const yes = R"({"role": "assistant", "content": "yes"})";
    std::string const no = R"({"role": "assistant", "content": "no"})";
    auto const whole =
        fmt::format(R"("chosen": [{0}, {1}], "rejected": [{0}, {2}])", question, yes, no);
    auto const answers = fmt::format(R"("chosen": [{}], "rejected": [{}])", yes, no);
    auto const expected =
        project.examples_of(fmt::format(R"({{"prompt": [{}], {}}})", question, answers));
    for (
        auto const& fields : Arguments{
            whole,
            fmt::format(R"("prompt": "Q", {}, "messages": [{}, {}], "score_chosen": 9)", whole,
                        question, yes),
            R"("prompt": "Q", )" + answers,
            R"("instruction": "Q", "input": "", "chosen": "yes", "rejected": "no")",
            R"("conversations": [{"from": "human", "value": "Q"}], "chosen": {"from": "gpt", "value": "yes"},)"
            R"( "rejected": {"from": "gpt", "value": "no"})"}) {
      CAPTURE(fields);
      CHECK(project.examples_of("{" + fields + "}") == expected);
    }
    CHECK(project.examples_of("Question,Good,Bad\r\nQ,yes,no\r\n",
                              {"data.columns={instruction: Question, chosen: Good, rejected: Bad}"},
                              "row.csv") == expected);
    CHECK(project.examples_of(R"({"chosen": "Say é", "rejected": "Say è"})") ==
          project.examples_of(R"({"prompt": "Say ", "chosen": "é", "rejected": "è"})"));
  }

  TEST_CASE("pairs that cannot be used are counted and named, and a file of them is refused") {
    Preferences const project;
    std::string const unusable = R"({"prompt": "a", "chosen": "b", "rejected": "b"}
{"prompt": "abcdefgh", "chosen": "i", "rejected": "j"}
{"prompt": "a", "chosen": "c", "rejected": "c"}
{"prompt": "a", "chosen": "bcdefghi", "rejected": "bcdefghj"}
)";
    project.dir.write("pairs.jsonl",
                      unusable + R"({"prompt": "a", "chosen": "b", "rejected": "c"})");
    auto const shown = project.must("preview", {"data.seq_len=8"});
    CHECK(contains(shown, "--- example 1\na«b»a«c»\n"));
    CHECK(!contains(shown, "example 2"));
    CHECK(contains(shown,
                   "2 rows, since such rows have equal answers: pairs.jsonl:1, pairs.jsonl:3."));
    CHECK(contains(shown, "fills data.seq_len: pairs.jsonl:2."));
    CHECK(contains(shown, "only beyond data.seq_len: pairs.jsonl:4."));
    project.dir.write("pairs.jsonl", unusable);
    auto const result = project.command("train", {"data.seq_len=8"});
    CHECK(result.status == 2);
    CHECK(contains(result.err, "has no row that can be used"));
    CHECK(contains(project.command("train", {"objective=null"}).err, "objective.name=dpo"));
  }

  TEST_CASE("KTO trains on a row's own answer, and not on the mismatched one") {
    Preferences const project;
    project.dir.write("pairs.jsonl", R"({"prompt": "ab", "completion": "cde", "label": true})");
    project.must("train", {"objective=kto", "train.steps=1"});
    CHECK(project.metrics("run")[0]["tokens"] == 3 * 5);
  }

  TEST_CASE("DPO starts at its reference, whatever the dropout, and learns") {
    Preferences const project;
    for (auto const* model : {"model.with.attention_dropout=0.5", "model.lora={rank: 2}"}) {
      project.must("train", {model, "train.steps=12", "data.valid=0.3"});
      auto const steps = project.metrics("run");
      CHECK(steps[0]["loss"].number() == doctest::Approx(std::log(2)).epsilon(1e-5));
      CHECK(steps.back()["rewards/margins"].number() > 0);
      CHECK(steps.back()["valid_rewards/accuracies"].number() == 1);
      std::filesystem::remove_all(project.dir / "run");
    }
  }

  TEST_CASE("a resume keeps the reference, and scores only what is new, with the first weights") {
    Preferences const project;
    project.must("train", {"output.dir=whole"});
    project.must("train", {"train.stop_at=2"});
    CHECK(!contains(project.must("train", {}), "scoring"));
    CHECK(project.state("run") == project.state("whole"));

    CHECK(contains(project.must("train", {"output.dir=grown", "train.steps=2"}),
                   "scoring 6 examples"));
    CHECK(contains(project.must("train", {"output.dir=grown"}), "scoring 4 examples"));
    CHECK(project.metrics("grown").back()["loss"].number() ==
          doctest::Approx(project.metrics("whole").back()["loss"].number()));
    project.write_pairs(11);
    CHECK(contains(project.must("train", {"train.steps=9", "--resume-changed"}),
                   "scoring 1 example "));
  }

  TEST_CASE("keel eval scores a run's pairs against the model that it started from") {
    Preferences const project;
    project.must("train", {"objective=simpo", "output.dir=base"});
    project.must("train", {"model={from: base}", "data.valid=pairs.jsonl"});
    auto const result = project.run({"eval", "run", "pairs.jsonl"});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    CHECK(parse_json(result.out, "out")["valid_rewards/margins"].number() ==
          doctest::Approx(project.metrics("run").back()["valid_rewards/margins"].number()));
    CHECK(contains(project.run({"eval", "run", "text.txt"}).out, "perplexity"));
  }

  TEST_CASE("no loss depends on the micro-batch or the layout") {
    Preferences const project;
    std::pair<char const*, Arguments> const cases[] = {
        {"{name: dpo, loss: [ipo, sft]}", {"parallel.tensor.degree=2", "recompute.name=full"}},
        {"simpo", {"parallel.context.degree=2"}},
        {"orpo", {"parallel.pipeline.degree=2"}},
        {"kto", {"parallel.data.zero=3"}},
        {"reward", {"parallel.tensor={degree: 2, sequence: true}"}}};
    for (auto const& entry : cases) {
      CAPTURE(entry.first);
      Arguments const objective = {std::string("objective=") + entry.first, "train.steps=3"};
      project.must("train", objective + Arguments{"output.dir=plain"});
      project.must("train", objective + entry.second + Arguments{"train.micro_batch=1"}, 2);
      CHECK(project.metrics("run").back()["loss"].number() ==
            doctest::Approx(project.metrics("plain").back()["loss"].number()).epsilon(1e-4));
      for (auto const* run : {"run", "plain"}) std::filesystem::remove_all(project.dir / run);
    }
    project.must("check", {"objective=kto", "parallel.tensor.degree=2"}, 4);
  }

  TEST_CASE("a student nears its teacher, resumes, and goes on without it") {
    Preferences const project;
    project.must("train", {"objective=orpo", "output.dir=teacher", "model.with.hidden=32"});
    Arguments const student = {"objective={name: distill, teacher: teacher}", "data.train=text.txt",
                               "data.seq_len=16", "train.steps=10"};
    project.must("train", student + Arguments{"output.dir=whole"});
    CHECK(project.metrics("whole").back()["loss"].number() <
          project.metrics("whole")[0]["loss"].number());
    project.must("train", student + Arguments{"train.stop_at=3"});
    project.must("train", student);
    CHECK(project.state("run") == project.state("whole"));
    project.must("train", {"model={from: run}", "output.dir=next"});
    project.must("check",
                 student + Arguments{"parallel.tensor.degree=2", "parallel.pipeline.degree=2"}, 4);
    auto const refused =
        project.command("train", student + Arguments{"data.tokenizer=chars", "output.dir=other"});
    CHECK(contains(refused.err, "has another tokenizer"));
  }

  TEST_CASE("a reward model takes over a language model, and keel predict scores with it") {
    Preferences const project;
    project.must("train", {"objective=simpo", "output.dir=base", "model.with.tied=false"});
    project.must("train", {"objective=reward", "model={from: base}", "train.steps=10"});
    project.dir.write("new.csv", "prompt,completion\nq?, y\nq?, nn\n");
    auto const result = project.run({"predict", "run", "new.csv"});
    REQUIRE_MESSAGE(result.status == 0, result.err);
    auto const first = parse_json(result.out.substr(0, result.out.find('\n')), "out");
    CHECK(first["score"].number() > parse_json(last_line(result.out), "out")["score"].number());
  }
}

}  // namespace
}  // namespace keel::test
