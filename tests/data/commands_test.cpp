#include <doctest/doctest.h>

#include "../support/command.hpp"
#include "data/files/array_file.hpp"
#include "samples.hpp"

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
