#include <doctest/doctest.h>

#include "../support/refusal.hpp"
#include "data/label_checks.hpp"
#include "data/rows/class_names.hpp"
#include "data_setup.hpp"
#include "spec/json.hpp"

namespace keel::test {
namespace {

constexpr int no = ignored_label;

constexpr auto two_heads = R"(
task: causal_lm
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
  tags: {dtype: int32, shape: [batch, seq]}
nodes:
  embed: {op: embedding, in: input_ids, rows: 256, features: 4}
  words: {op: linear, in: embed, features: 256}
  tagger: {op: linear, in: embed, features: 3}
  word_loss: {op: cross_entropy, in: [words, labels]}
  tag_loss: {op: cross_entropy, in: [tagger, tags]}
loss: {lm: word_loss, tag: tag_loss})";

/// a, b and c are 2, 3 and 4, and "ab" merges into 5. Each text starts with <s>.
Tokenizer with_start_and_end() {
  auto const token = [](int id, char const* content) {
    return R"({"id": )" + std::to_string(id) + R"(, "content": ")" + content +
           R"(", "special": true, "normalized": false})";
  };
  return Tokenizer::from_files(
      {{"tokenizer.json",
        R"({"added_tokens": [)" + token(0, "<s>") + ", " + token(1, "</s>") + R"(],
"post_processor": {"type": "TemplateProcessing",
  "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
  "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
  "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
"model": {"type": "BPE", "vocab": {"<s>": 0, "</s>": 1, "a": 2, "b": 3, "c": 4, "ab": 5}, "merges": ["a b"]}})"},
       {"tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})"}},
      "tokenizer.json");
}

keel::Example first_example(DataSetup& setup, std::string const& row) {
  return setup.open("d.jsonl", row).train->example(0);
}

}  // namespace

TEST_SUITE("data.rows") {
  TEST_CASE("a prompt is tokenized together with its completion") {
    DataSetup setup;
    setup.tokenizer = with_start_and_end();
    auto const row = R"({"prompt": "ca", "completion": "bc"})";
    CHECK(first_example(setup, row) == keel::Example{Ints{0, 4, 5, 4, 1}, Ints{no, no, 5, 4, 1}});
    CHECK(setup.open().notes.at(0).find("1 of 1 rows have a prompt whose last token merges") !=
          std::string::npos);
    CHECK(first_example(setup, R"({"prompt": "c", "completion": "a</s>"})")[1] ==
          Ints{no, no, 2, 1});
    CHECK(setup.open().notes.empty());
  }

  TEST_CASE("Alpaca, ShareGPT and lists as prompt and completion are conversations") {
    DataSetup setup("llama", "{}", 300);
    setup.data.chat_format = "chatml";
    auto const turn = [](std::string const& role, std::string const& content) {
      return R"({"role": ")" + role + R"(", "content": ")" + content + R"("})";
    };
    auto const opening = turn("system", "S") + ", " + turn("user", "Q") + ", " +
                         turn("assistant", "A") + ", " + turn("user", "do\\nthis");
    auto const expected = first_example(
        setup, R"({"messages": [)" + opening + ", " + turn("assistant", "done") + "]}");
    CHECK(
        first_example(
            setup,
            R"({"system": "S", "history": [["Q", "A"]], "instruction": "do", "input": "this", "output": "done"})") ==
        expected);
    CHECK(
        first_example(
            setup,
            R"({"system": "S", "conversations": [{"from": "human", "value": "Q"}, {"from": "GPT", "value": "A"},)"
            R"({"from": "human", "value": "do\nthis"}, {"from": "gpt", "value": "done"}]})") ==
        expected);
    CHECK(first_example(setup, R"({"instruction": "Q", "input": "", "output": "A"})") ==
          first_example(setup, R"({"messages": [)" + turn("user", "Q") + ", " +
                                   turn("assistant", "A") + "]}"));

    auto const answer = first_example(setup, R"({"prompt": [)" + opening + R"(], "completion": [)" +
                                                 turn("assistant", "done") + "]}");
    CHECK(answer[0] == expected[0]);
    auto counted = answer[1].value_or(Ints());
    std::erase(counted, no);
    CHECK(setup.tokenizer.decode(counted).starts_with("done<|im_end|>"));

    check_refused(
        [&] { first_example(setup, R"({"conversations": [{"from": "bard", "value": ""}]})"); },
        "\"from\" 'bard'");
    check_refused(
        [&] {
          first_example(setup, R"({"instruction": "Q", "output": "A", "images": ["a.png"]})");
        },
        "has \"images\"");
    check_refused(
        [&] { first_example(setup, R"({"prompt": [)" + opening + R"(], "completion": "A"})"); },
        "a list of messages");
  }

  TEST_CASE("mask columns say which ids count, unless there are labels") {
    DataSetup setup;
    auto const labels = [&](std::string const& more) {
      return first_example(setup, R"({"input_ids": [5, 6, 7, 8], )" + more + "}")[1];
    };
    CHECK(labels(R"("assistant_masks": [0, 1, 1, 0])") == Ints{no, 6, 7, no});
    CHECK(
        labels(
            R"("assistant_masks": [0, 1, 1, 0], "completion_mask": [false, false, true, true])") ==
        Ints{no, no, 7, no});
    CHECK(labels(R"("completion_mask": [0, 0, 1, 1], "attention_mask": [0, 1, 1, 1])") ==
          Ints{no, 7, 8});
    CHECK(labels(R"("completion_mask": [0, 0, 1, 1], "labels": [5, -100, -100, 8])") ==
          Ints{5, no, no, 8});
    check_refused([&] { labels(R"("completion_mask": [0, 0, 1, 1], "labels": [5, 6, 7, 8])"); },
                  "\"completion_mask\", which would go unused");
    check_refused([&] { labels(R"("completion_mask": [0, 1])"); },
                  "has 2 positions and the ids have 4");
    check_refused([&] { labels(R"("completion_mask": [0, 1, 0.5, 1])"); }, "has to be 0 or 1");
    check_refused([&] { labels(R"("loss_mask": [0, 1, 1, 1])"); },
                  "data.columns.completion_mask=loss_mask");
    check_refused([&] { labels(R"("token_type_ids": [0, 0, 1, 1])"); }, "has \"token_type_ids\"");
  }

  TEST_CASE("positions that restart part documents, and any others are refused by name") {
    DataSetup setup;
    auto const open = [&](std::string const& more) {
      return setup.open("d.jsonl", R"({"input_ids": [5, 6, 7, 8], )" + more + "}")
          .train->documents(0);
    };
    CHECK(open(R"("position_ids": [0, 1, 2, 3])") == std::vector<std::int64_t>{4});
    CHECK(open(R"("position_ids": [1, 0, 1, 2], "attention_mask": [0, 1, 1, 1])") ==
          std::vector<std::int64_t>{3});
    check_refused([&] { open(R"("position_ids": [0, 1, 3, 4])"); },
                  "\"position_ids\" gives token 2 the position 3");
    check_refused([&] { open(R"("position_ids": [0, 1, 0, 1], "attention_mask": [1, 1, 1, 1])"); },
                  "without an \"attention_mask\"");
    check_refused([&] { open(R"("seq_lengths": [3, 2])"); }, "add up to the 4 ids");
    CHECK(!setup.open("d.jsonl", R"({"input_ids": [5, 6], "seq_lengths": [2]})").has_documents);
    CHECK(open(R"("seq_lengths": [3, 1])") == std::vector<std::int64_t>{3, 1});
    CHECK(open(R"("position_ids": [0, 1, 0, 1])") == std::vector<std::int64_t>{2, 2});
    CHECK(setup.open().has_documents);
    CHECK(setup.at(*setup.open().train, 0)["labels"] == Ints{6, no, 8, no, no, no});
  }

  TEST_CASE("a second input of labels has to be filled") {
    DataSetup setup(two_heads);
    check_refused([&] { setup.open("a.txt", "some text to cut"); },
                  "never fills the model's input 'tags'");
    check_refused([&] { setup.open("d.jsonl", R"({"input_ids": [5, 6]})"); }, "no \"tags\"");
    check_refused([&] { setup.open("d.jsonl", R"({"prompt": "a", "completion": "b"})"); },
                  "no \"tags\"");
    auto example =
        setup.at(*setup.open("d.jsonl", R"({"input_ids": [5, 6], "tags": [2, 1]})").train, 0);
    CHECK(example["labels"] == Ints{6, no, no, no, no, no});
    CHECK(example["tags"] == Ints{2, 1, no, no, no, no});
  }

  TEST_CASE("data.columns renames fields, and chooses among forms") {
    DataSetup setup;
    auto const expected =
        setup.open("d.jsonl", R"({"prompt": "a", "completion": "b"})").fingerprint;
    auto const open = [&](char const* columns, std::string const& row) {
      setup.data.columns = parse_yaml(columns, "columns");
      return setup.open("d.jsonl", row).fingerprint;
    };
    CHECK(open("{prompt: text, completion: label}",
               R"({"text": "a", "label": "b", "input_ids": [1, 2]})") == expected);
    CHECK(open("{prompt: completion, completion: prompt}",
               R"({"prompt": "b", "completion": "a"})") == expected);
    check_refused([&] { open("{text: bdoy}", R"({"text": "a", "body": "b"})"); },
                  "no row has \"bdoy\"");
    check_refused([&] { open("{body: text}", R"({"body": "b"})"); }, "Keel has no field 'body'");
  }

  TEST_CASE("classes are numbered in sorted order") {
    DataSetup setup("bert", "{head: classifier, classes: 3}");
    auto const names = [&](std::string const& file, std::string const& contents) {
      setup.data.train = setup.dir.write(file, contents).string();
      return class_labels_in(setup.data).names;
    };
    CHECK(names("d.csv", "text,label\na,1\nb,0.0\n").empty());
    check_refused([&] { names("d.csv", "text,label\na,Good\nb,good\n"); },
                  "d.csv:3: the class 'good' is spelt 'Good'");
    check_refused([&] { names("d.csv", "text,label\na,caf\u00e9\nb,cafe\u0301.\n"); }, "is spelt");
    CHECK(names("d.csv", "text,label\na,caf\u00e9\nb,cafe\u0301\n").size() == 1);
    setup.options.classes = names("d.csv", "Text,Label\na,good\nb, bad \nc,Fair\nd,good\n");
    CHECK(setup.options.classes == std::vector<std::string>{"Fair", "bad", "good"});
    CHECK(class_labels_in(setup.data, {"GOOD", "BAD"}).names ==
          std::vector<std::string>{"Fair", "BAD", "GOOD"});
    auto const sets = setup.open();
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{2});
    CHECK(setup.at(*sets.train, 1)["labels"] == Ints{1});
    check_refused([&] { setup.open("d.jsonl", R"({"text": "a", "label": "god"})"); },
                  "Did you mean 'good'?");
    check_refused([&] { setup.open("d.csv", "text,label\na,\n"); }, "d.csv:2: \"label\" is ''");
  }

  TEST_CASE("one word among numbers is refused, and renumbers nothing") {
    DataSetup setup("bert", "{head: classifier, classes: 3}");
    auto const labels = [&](std::string const& file, std::string const& contents) {
      setup.data.train = setup.dir.write(file, contents).string();
      return class_labels_in(setup.data);
    };
    std::string table = "text,label\n";
    for (int i = 0; i < 30; ++i) table += "a,0\nb,2\n";
    CHECK(labels("d.csv", table).names.empty());
    CHECK(labels("d.csv", table).count == 3);
    check_refused([&] { labels("d.csv", table + "c,#N/A\n"); }, "d.csv:62: the label '#N/A'");
    check_refused([&] { labels("d.csv", table + "c,l\nd,l\n"); },
                  "d.csv:62: the label 'l' is a word");
    check_refused([&] { labels("d.csv", "text,label\na,0\nb,1\nc,NA\nd,NA\n"); }, "'NA' is a word");
    check_refused([&] { labels("d.csv", "text,label\na,good\nb,#REF!\n"); }, "spreadsheet's error");
    check_refused([&] { labels("d.json", R"([{"label": "0"}, {"label": "1"}, {"label": "?"}])"); },
                  "'?' is a word");
    check_refused([&] { labels("d.json", R"([{"label": "a"}, {"label": "b"}, {"label": 0}])"); },
                  "others in the file are strings");
    CHECK(labels("d.csv", "text,label\na,1\nb,2\nc,3+\nd,3+\n").names ==
          std::vector<std::string>{"1", "2", "3+"});
    CHECK(labels("d.jsonl", R"({"input_ids": [1, 2], "labels": [1, 2]})").count == 0);
    CHECK(labels("d.jsonl", R"({"text": "a", "label": 0.5})").count == 0);
  }

  TEST_CASE("lengths are told, and examples in which nothing counts are refused") {
    DataSetup setup;
    auto const sets = setup.open("d.jsonl", R"({"prompt": "12345678", "completion": "ab"}
{"prompt": "1", "completion": "ab"}
{"input_ids": [1, 2, 3, 4, 5, 6, 7]})");
    CHECK(sets.lengths.at(0) ==
          "data.train: 3 rows with 20 tokens (median 7, 95% up to 10, longest 10); 7 labels count; "
          "5 tokens (25.0%) are cut off.");
    ModelInputs const inputs(setup.graph);
    check_refused([&] { require_labels(*sets.train, 1, inputs, "data.train", {}); },
                  "no label counts");
    CHECK_NOTHROW(require_labels(*sets.train, 2, inputs, "data.train", {}));
  }
}

}  // namespace keel::test
