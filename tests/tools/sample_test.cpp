#include <doctest/doctest.h>

#include <sstream>

#include "../support/project.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

using Arguments = std::vector<std::string>;

/// A run whose second answer in a conversation differs from its first.
struct Talker {
  Talker() {
    dir.write("chat.jsonl", R"({"messages": [{"role": "user", "content": "Hi"}, )"
                            R"({"role": "assistant", "content": "Olé"}, )"
                            R"({"role": "user", "content": "Hi"}, )"
                            R"({"role": "assistant", "content": "Again"}]})");
    dir.write("run.yaml", R"(
model: {from: gpt2, with: {hidden: 32, layers: 1, heads: 2, positions: 200}}
data: {train: chat.jsonl, tokenizer: chars, chat_format: chatml, seq_len: 150}
train: {batch: 1, steps: 120}
optimizer: {name: adam, lr: 0.005}
output: {dir: run})");
    keel({"train", "run.yaml"});
  }

  CommandResult keel(Arguments const& arguments, int status = 0,
                     std::string const& input = "") const {
    dir.write("input", input);
    auto result = RunningCommand(Arguments{"/bin/sh", "-c", "cat input | \"$@\"", "sh"} +
                                     keel_command(arguments),
                                 {.working_dir = dir.path()})
                      .wait();
    REQUIRE_MESSAGE(result.status == status, result.err);
    return result;
  }

  TempDir dir;
};

Talker const& talker() {
  static Talker const trained;
  return trained;
}

std::vector<Value> json_lines(std::string const& text) {
  std::vector<Value> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(parse_json(line, "line"));
  return lines;
}

}  // namespace

TEST_SUITE("command.sample") {
  TEST_CASE("many prompts give a line for each sample, in order, from a file or a pipe") {
    auto const& run = talker();
    Arguments const sample = {"sample", "run", "--temperature", "3", "--max-tokens", "9"};
    run.dir.write("prompts.csv", "id,question\n1,Hi\n2,Again<|im_end|>\n3,O\n");
    run.keel(sample + Arguments{"--prompts", "prompts.csv", "--column", "prompt=question",
                                "--samples", "2", "-o", "out.jsonl"});
    auto const written = read_file(run.dir / "out.jsonl");
    auto const lines = json_lines(written);
    REQUIRE(lines.size() == 6);
    for (int i = 0; i < 6; ++i) CHECK(lines[i]["row"] == i / 2 + 1);
    CHECK(lines[0]["finished"] == Value(false));
    CHECK(lines[0]["completion"] != lines[1]["completion"]);
    CHECK(run.keel(sample + Arguments{"--prompt", "Hi"}).out ==
          "Hi" + lines[0]["completion"].text() + "\n");
    CHECK(run.keel(sample + Arguments{"--prompts", "-", "--samples", "2", "--batch", "1"}, 0,
                   "\xEF\xBB\xBFHi\r\n\r\nAgain<|im_end|>\rO")
              .out == written);
  }

  TEST_CASE("rows of messages are answered anew, in 16 bits too") {
    auto const rows = R"({"prompt": "Hi"})"
                      "\n" +
                      read_file(talker().dir / "chat.jsonl");
    auto const result = talker().keel(
        {"sample", "run", "--prompts", "-", "--chat", "--top-k", "1", "--precision", "bf16"}, 0,
        rows);
    CHECK(json_lines(result.out) ==
          json_lines(R"({"row": 1, "completion": "Olé", "finished": true})"
                     "\n"
                     R"({"row": 2, "completion": "Again", "finished": true})"));
    CHECK(contains(result.err, "1 of 2 conversations end with an answer"));
  }

  TEST_CASE("bad prompts are refused with their place, and the output is left alone") {
    auto const& run = talker();
    run.dir.write("kept.jsonl", R"({"prompt": "Hi"})");
    auto const refusal = [&](std::string const& input, std::string const& file = "-") {
      return run.keel({"sample", "run", "--prompts", file, "-o", "kept.jsonl"}, 2, input).err;
    };
    CHECK(contains(refusal("{\"prompt\": \"Hi\"}\n{\"text\": \"Hi\"}"), "standard input:2"));
    CHECK(contains(refusal("Hi\nZ"), "standard input:2"));
    CHECK(contains(refusal("\n"), "has no prompts"));
    CHECK(contains(refusal(R"({"prompt": "Hi", "system": "Hi"})"), "need --chat"));
    CHECK(contains(refusal("", "kept.jsonl"), "is the input"));
    CHECK(read_file(run.dir / "kept.jsonl") == R"({"prompt": "Hi"})");
  }

  TEST_CASE("a chat remembers its turns until it is cleared, or they no longer fit") {
    Arguments const chat = {"chat", "run", "--temperature", "0", "--max-tokens", "20"};
    CHECK(talker().keel(chat, 0, "Hi\n\nHi\n/clear\nHi\n/exit\nHi\n").out == "Olé\nAgain\nOlé\n");
    auto const narrow = talker().keel(chat + Arguments{"--context", "100"}, 0, "Hi\nHi\n");
    CHECK(narrow.out == "Olé\nOlé\n");
    CHECK(occurrences(narrow.err, "forgotten") == 1);
  }
}

}  // namespace keel::test
