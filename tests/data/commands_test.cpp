#include <doctest/doctest.h>

#include <sstream>

#include "../support/command.hpp"
#include "data/files/array_file.hpp"
#include "samples.hpp"
#include "spec/json.hpp"

namespace keel::test {

TEST_SUITE("command.data") {
  TEST_CASE("tokenize writes a file's own ids, and leaves nothing behind a fault") {
    TempDir const dir;
    dir.write("tokenizer.json", seed_file("bpe.json"));
    dir.write("a.txt", "abc a\n");
    dir.write("bad.txt", "a\n\xFF");
    auto const tokenize = [&](std::string const& second) {
      return run_keel({"tokenize", "tokenizer.json", "a.txt", second, "-o", "ids.npy"},
                      {.working_dir = dir.path()});
    };
    auto const ids = [&] {
      auto const array = open_array(dir / "ids.npy");
      std::vector<double> values(array.shape[0]);
      array.read(0, values);
      return values;
    };
    REQUIRE(run_keel({"tokenize", dir.path(), dir / "a.txt", "-o", dir / "ids.npy"}).status == 0);
    CHECK(ids() == std::vector<double>{0, 8, 11, 4});
    REQUIRE(tokenize("a.txt").status == 0);
    auto const refused = tokenize("bad.txt");
    CHECK(refused.status == 2);
    CHECK(occurrences(refused.err, "bad.txt:2:") == 1);
    CHECK(ids() == std::vector<double>{0, 8, 11, 4, 20, 0, 8, 11, 4});
    CHECK(std::distance(std::filesystem::directory_iterator(dir.path()), {}) == 4);
    dir.write("rows.csv", "text,label\na,1\n");
    CHECK(occurrences(tokenize("rows.csv").err, "add --ignore=label") == 1);
    CHECK(run_keel({"tokenize", "bytes", "rows.csv", "-o", "ids.npy", "--ignore=label"},
                   {.working_dir = dir.path()})
              .status == 0);
  }

  TEST_CASE("predict gives each row a line, with its number and its columns") {
    TempDir const dir;
    dir.write("rows.csv", "a,text_pair,label\nzz,z,=z\nhh,h,glad\n");
    dir.write("run.yaml", R"(
model: {from: bert, with: {head: classifier, hidden: 16, layers: 1, heads: 2, positions: 16, init_std: 0.2}}
data: {train: rows.csv, columns: {text: a}, seq_len: 8}
train: {batch: 2, steps: 30}
optimizer: {lr: 0.01}
output: {dir: run})");
    auto const keel = [&](std::vector<std::string> const& arguments, int status = 0) {
      auto result = run_keel(arguments, {.working_dir = dir.path()});
      REQUIRE_MESSAGE(result.status == status, result.err);
      return result;
    };
    keel({"train", "run.yaml"});
    dir.write("new.csv", "id,a,text_pair,label\n007,zz,z,-1\n,,,\n\n\"=1+\"\"2\"\"\",hh,h,@x\n");
    std::vector<Value> lines;
    std::istringstream printed(keel({"predict", "run", "new.csv"}).out);
    for (std::string line; std::getline(printed, line);) lines.push_back(parse_json(line, "line"));
    REQUIRE(lines.size() == 3);
    CHECK(lines[0].with("scores", {}) == parse_json(R"({"row": 1, "id": "007", "a": "zz",
        "text_pair": "z", "given_label": "-1", "label": "=z", "scores": null})",
                                                    "expected"));
    CHECK((lines[1]["row"] == 2 && lines[1]["label"].is_null()));
    CHECK((lines[2]["row"] == 3 && lines[2]["label"] == "glad"));

    keel({"predict", "run", "new.csv", "-o", "out.csv"});
    auto const scores = [&](int line) {
      auto const& both = lines[line]["scores"].items();
      return to_string(both.at(0)) + "," + to_string(both.at(1)) + "\n";
    };
    CHECK(read_file(dir / "out.csv") ==
          R"("row","id","a","text_pair","given_label","label","score_=z","score_glad")"
          "\n"
          R"(1,"007","zz","z","-1","'=z",)" +
              scores(0) +
              R"(2,"","","","",,,)"
              "\n"
              R"(3,"'=1+""2""","hh","h","'@x","glad",)" +
              scores(2));

    auto const refusal = [&](std::string const& table) {
      dir.write("bad.csv", table);
      return keel({"predict", "run", "bad.csv"}, 2).err;
    };
    CHECK(occurrences(refusal("a\nzz\n"), "has no column \"text_pair\"") == 1);
    CHECK(occurrences(refusal("text,text_pair\nzz,z\n"), "has no column \"a\"") == 1);
    keel({"predict", "run", "bad.csv", "--column", "text=text"});
    keel({"predict", "run", "new.csv", "-o", "out.parquet"}, 2);

    dir.write("long.csv", "a,text_pair\nzzzzzz,zzzzzz\n");
    CHECK(occurrences(keel({"predict", "run", "long.csv"}).err, "truncated to 8 tokens") == 1);
    keel({"train", "run.yaml", "data.seq_len=null", "train.steps=1", "output.dir=fitted"});
    CHECK(occurrences(keel({"predict", "fitted", "long.csv", "--step", "1"}).err, "truncated") ==
          0);
    std::filesystem::remove(dir / "rows.csv");
    CHECK(occurrences(refusal("a\nzz\n"), "has no column \"text_pair\"") == 1);
  }

  TEST_CASE("a run and its export give the answer that they were taught") {
    TempDir const dir;
    dir.write(
        "chat.jsonl",
        R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Olé"}]})");
    dir.write("run.yaml", R"(
model: {from: gpt2, with: {hidden: 32, layers: 1, heads: 2, positions: 80}}
data: {train: chat.jsonl, tokenizer: chars, chat_format: chatml, seq_len: 80}
train: {batch: 1, steps: 80}
optimizer: {name: adam, lr: 0.005}
output: {dir: run})");
    auto const keel = [&](std::vector<std::string> const& arguments, int status = 0) {
      auto const result = run_keel(arguments, {.working_dir = dir.path()});
      REQUIRE_MESSAGE(result.status == status, result.err);
      return result.out;
    };
    keel({"train", "run.yaml"});
    CHECK(keel({"sample", "run", "--chat", "--prompt", "Hi", "--temperature", "0"}) == "Olé\n");

    keel({"export", "run", "out/"});
    keel({"export", "run", "out"}, 2);
    CHECK(keel({"sample", "out", "--chat", "--prompt", "Hi", "--top-k", "1"}) == "Olé\n");
    auto const sample = [&](char const* folder, char const* seed) {
      return keel({"sample", folder, "--prompt", "Hi", "--temperature", "3", "--max-tokens", "100",
                   "--seed", seed});
    };
    auto const text = sample("run", "1");
    CHECK(text.starts_with("Hi"));
    CHECK(sample("out", "1") == text);
    CHECK(sample("out", "2") != text);
    keel({"sample", "run", "--prompt", "Z"}, 2);
  }
}

}  // namespace keel::test
