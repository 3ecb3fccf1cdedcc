#include <doctest/doctest.h>

#include "../support/project.hpp"

namespace keel::test {
namespace {

std::vector<std::string> with_rows(Project const& project, std::string const& name,
                                   std::string const& rows, int batch) {
  return {
      "model={from: llama, with: {layers: 1, hidden: 16, heads: 2, vocab: 20, init_std: 0.5}}",
      "data={seq_len: 12, shuffle: false, train: " + project.dir.write(name, rows).string() + "}",
      "train={steps: 2, batch: " + std::to_string(batch) + "}", "optimizer={name: sgd, lr: 0.1}"};
}

std::vector<std::string> operator+(std::vector<std::string> words, std::string const& word) {
  words.push_back(word);
  return words;
}

std::string const apart = R"({"input_ids": [1, 2, 3, 4]}
{"input_ids": [5, 6, 7]}
)";
std::string const joined =
    R"({"input_ids": [1, 2, 3, 4, 5, 6, 7], "position_ids": [0, 1, 2, 3, 0, 1, 2]})";

}  // namespace

TEST_SUITE("command.packed_rows") {
  TEST_CASE("a row of two documents trains as the two rows do, packed or padded") {
    Project const project;
    project.must_train("padded", with_rows(project, "apart.jsonl", apart, 2) + "data.pack=false");
    project.must_train("joined", with_rows(project, "joined.jsonl", joined, 1));
    CHECK(matches(project.state("joined"), project.state("padded")));

    auto const refused =
        project.train("no", with_rows(project, "joined.jsonl", joined, 1) + "data.pack=false");
    CHECK(refused.status == 2);
    CHECK(contains(refused.err, "several documents"));
  }

  TEST_CASE("rows of text train as if each stood alone, also where Keel cannot pack") {
    Project const project;
    std::string const rows = "{\"text\": \"abc\"}\n{\"text\": \"defg\"}";
    auto const settings = [&](int batch) {
      return with_rows(project, "text.jsonl", rows, batch) + "model.with.vocab=256";
    };
    project.must_train("alone", settings(2) + "data.join_rows=false" + "data.pack=false");
    project.must_train("joined", settings(1));
    CHECK(matches(project.state("joined"), project.state("alone")));
    project.must_train("unpacked", settings(1) + "data.pack=false");
    CHECK(matches(project.state("unpacked"), project.state("alone")));

    auto const lazy = project.must_train(
        "lazy", settings(2) + "model.with.tied=false" + "optimizer={name: adamw, lazy: true}");
    CHECK(contains(lazy.err, "each row of text is an example of its own"));
    CHECK(project.metrics("lazy").at(0)["tokens"] == 8);
  }

  TEST_CASE("a packed run resumes to the same bits, and may carry on padded") {
    Project const project;
    auto const settings = with_rows(project, "apart.jsonl", apart, 2);
    project.must_train("whole", settings);
    for (std::string const run : {"packed", "padded"}) {
      project.must_train(run, settings + "train.stop_at=1");
      project.must_train(run, settings + (run == "packed" ? "data.pack=true" : "data.pack=false"));
    }
    CHECK(bit_equal(project.state("packed"), project.state("whole")));
    CHECK(matches(project.state("padded"), project.state("whole")));
  }

  TEST_CASE("a job over its budget is told the largest micro-batch that fits") {
    Project const project;
    auto const settings = with_rows(project, "apart.jsonl", apart, 64) + "data.seq_len=128" +
                          "recompute={name: auto, budget: 2MiB}";
    auto const refused = project.train("run", settings + "train.micro_batch=64");
    REQUIRE_MESSAGE(contains(refused.err, "fits is train.micro_batch="), refused.err);
    auto const largest = std::stoi(refused.err.substr(refused.err.rfind('=') + 1));
    CHECK(project.train("run", settings + ("train.micro_batch=" + std::to_string(largest + 1)))
              .status == 2);
    CHECK(
        project.train("run", settings + ("train.micro_batch=" + std::to_string(largest))).status ==
        0);
  }
}

}  // namespace keel::test
