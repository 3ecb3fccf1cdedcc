#include <doctest/doctest.h>

#include "../support/project.hpp"

// tools/crosschecks/encoders.py compares losses, metrics and exports with Transformers.

namespace keel::test {
namespace {

struct Encoder : Project {
  /// What `keel preview` makes of a file.
  CommandResult read(std::string const& objective, std::string const& file,
                     std::string const& contents) const {
    dir.write("encoder.yaml", R"(
model: {from: bert, with: {layers: 1, hidden: 8, heads: 1}}
data: {cache: cache}
train: {steps: 1, batch: 2})");
    dir.write(file, contents);
    return run(
        {"preview", "encoder.yaml", "--json", "objective=" + objective, "data.train=" + file});
  }
};

TEST_SUITE("command.encoder_tasks") {
  TEST_CASE("a CoNLL file gives what its rows do, and a word's first token has its tag") {
    Encoder const project;
    auto const rows = project.read("token_classification", "a.jsonl",
                                   R"({"id": 1, "tokens": ["Al", "#"], "ner_tags": ["B-PER", "O"]}
{"id": 2, "tokens": ["é"], "ner_tags": ["O"]})");
    CHECK(contains(rows.out, R"("labels": [0, -100, -100, 1, -100])"));
    for (auto const* conll :
         {"-DOCSTART- -X- O O\n\nAl NNP B-PER\n# SYM O\n\n\né X O", "Al B-PER\r# O\r\ré O\r",
          "\xEF\xBB\xBF# id = 1\r\nAl\tB-PER\r\n#\tO\r\n \r\né\tO\r\n"})
      CHECK(project.read("token_classification", "a.conll", conll).out == rows.out);
    CHECK(contains(project.read("token_classification", "a.conll", "a O\nb B-X\nc\n").err,
                   "a.conll:3: only some words"));
    CHECK(contains(
        project.read("token_classification", "a.jsonl", R"({"tokens": ["a"], "tags": [0, 1]})").err,
        "1 words and 2 tags"));
  }

  TEST_CASE("several labels may be names, numbers or marks") {
    Encoder const project;
    auto const named = project.read("multi_label", "a.jsonl", R"({"text": "a", "labels": ["z", "x"]}
{"text": "b", "labels": ["y"]}
{"text": "c", "labels": []})");
    CHECK(contains(named.out, R"("targets": [1, 0, 1])"));
    for (auto const* table :
         {"text,labels\na,\"z, x\"\nb,y\nc,\n", "text,labels\na,\"[2, 0]\"\nb,[1]\nc,[]\n",
          "text,labels\na,\"[1, 0, 1]\"\nb,\"[0, 1, 0]\"\nc,\"[0, 0, 0]\"\n"}) {
      auto const result = project.read("multi_label", "a.csv", table);
      CHECK_MESSAGE(result.out == named.out, result.err);
    }
    CHECK(contains(project.read("multi_label", "a.jsonl", R"({"text": "a", "labels": [0, 1]})").err,
                   "may be two classes, or a mark for each"));
  }

  TEST_CASE("a regression's label is a number, even if it is whole") {
    Encoder const project;
    CHECK(contains(project.read("regression", "a.csv", "text,label\na,3\n").out, R"("target": 3)"));
    CHECK(contains(project.read("regression", "a.csv", "text,label\na,high\n").err,
                   "has to be a number"));
  }
}

}  // namespace
}  // namespace keel::test
