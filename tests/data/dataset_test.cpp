#include "data/dataset.hpp"

#include <doctest/doctest.h>

#include <bit>
#include <set>

#include "../support/refusal.hpp"
#include "data/files/array_file.hpp"
#include "data/sample_order.hpp"
#include "data_setup.hpp"

namespace keel::test {
namespace {

constexpr auto regression = R"(
inputs: {x: {dtype: fp32, shape: [batch, 3]}, y: {dtype: fp32, shape: [batch, 1]}}
nodes: {fit: {op: linear, in: x, features: 1}, loss: {op: mse, in: [fit, y]}}
loss: loss)";

}  // namespace

TEST_SUITE("data.datasets") {
  TEST_CASE("each epoch is another permutation") {
    for (std::int64_t const size : {1, 2, 3, 16, 17, 1000}) {
      std::vector<std::vector<std::int64_t>> epochs(2);
      for (std::int64_t at = 0; at < 2 * size; ++at)
        epochs[at / size].push_back(shuffled_sample(7, size, at));
      for (auto const& epoch : epochs) {
        std::set<std::int64_t> const seen(epoch.begin(), epoch.end());
        CHECK(std::ssize(seen) == size);
        CHECK(*seen.rbegin() == size - 1);
      }
      if (size > 3) CHECK(epochs[0] != epochs[1]);
    }
    auto const huge = std::int64_t{1} << 50;
    CHECK(shuffled_sample(1, huge, 5) != shuffled_sample(2, huge, 5));
    CHECK(shuffled_sample(1, huge, 5) > huge >> 18);
  }

  TEST_CASE("text is one stream, cut into windows with shifted labels") {
    DataSetup setup;
    setup.dir.write("my [déjà] vu/b.txt", "efghijklmnopqrstuvwxyz01");
    setup.dir.write("my [déjà] vu/a.txt", "abcd");
    setup.data.train = (setup.dir / "my [déjà] vu/*.txt").string();
    setup.data.valid = 0.25;
    auto const sets = setup.open();
    CHECK(sets.train->size() == 3);
    CHECK(setup.at(*sets.train, 0)["input_ids"] == ids("abcdef"));
    CHECK(setup.at(*sets.train, 4)["labels"] == ids("hijklm"));
    CHECK(setup.at(*sets.train, 4)["tokens"] == Ints{6});
    CHECK(setup.at(*sets.valid, 0)["labels"] == ids("wxyz01"));
    setup.data.valid = 0.9;
    check_refused([&] { setup.open(); }, "2 tokens, and one window of data.seq_len 6 takes 7");
  }

  TEST_CASE("characters are numbered in order, over training and validation text") {
    DataSetup setup;
    setup.data.train = setup.dir.write("a.txt", "cé a").string();
    setup.data.valid = setup.dir.write("b.jsonl", R"({"text": "b", "id": "z"})").string();
    setup.data.tokenizer = "chars";
    CHECK(choose_tokenizer(setup.data, {}).encode("\n abcé") == Tokens{0, 1, 2, 3, 4, 5});
    setup.dir.write("a.txt", "one\ntwo \xE9\n");
    check_refused([&] { choose_tokenizer(setup.data, {}); }, "a.txt:2: the byte 0xE9");
  }

  TEST_CASE("a file as people save it reads like a clean one") {
    DataSetup setup;
    auto const text = setup.open("clean.txt", "one é\ntwo 😀\n").fingerprint;
    CHECK(setup.open("a.txt", "\xEF\xBB\xBFone é\r\ntwo 😀\r\n").fingerprint == text);
    CHECK(setup.open("a.txt", utf16(u"\uFEFFone é\r\ntwo 😀\r\n")).fingerprint == text);
    CHECK(setup.open("a.txt", "one é\r\ntwo 😀\n").fingerprint != text);

    std::string const a = R"({"prompt": "a]", "completion": "\"b"})";
    std::string const b = R"({"completion": "d", "prompt": "c"})";
    auto const rows = setup.open("clean.jsonl", a + "\n" + b + "\n").fingerprint;
    for (auto const& variant :
         {"\xEF\xBB\xBF" + a + "\r\n\r\n  \r\n" + b, a + "\r" + b, " [" + a + "," + b + "]\n",
          "[\n" + a + ",\n" + b + "\n]", replaced(a + b, "{", "{\n"),
          replaced(a, "{", R"({"id": 3, "messages": null, "x": {"prompt": [1, []]}, )") + "\n" +
              b}) {
      CHECK_MESSAGE(setup.open("rows.JSON", variant).fingerprint == rows, variant);
    }
    CHECK(setup.open("rows.jsonl", b + "\n" + a).fingerprint != rows);
  }

  TEST_CASE("a broken row is refused with its file, line and cause") {
    DataSetup setup;
    setup.data.chat_format = "chatml";
    auto const refused = [&](std::string const& row, std::string const& message) {
      check_refused([&] { setup.open("d.jsonl", "{\"input_ids\": [1, 2]}\n\n" + row); },
                    "d.jsonl:3" + message);
    };
    refused(R"({"input_ids": [1 2]})", ":18: not valid JSON");
    refused(R"({"input_ids": [1, 256]})", ": element 1 of \"input_ids\" is 256");
    refused(R"({"input_ids": [1, 2.5]})", ": element 1 of \"input_ids\" is 2.5");
    refused(R"({"input_ids": [1, [2]]})", ": \"input_ids\" has to hold only numbers");
    refused(R"({"input_ids": []})", ": \"input_ids\" has the shape [0]");
    refused(R"({"input_ids": [1, 2], "labels": [2]})",
            ": \"input_ids\" has 2 positions and \"labels\" has 1");
    refused(R"({"prompt": 1, "completion": "a"})", ": \"prompt\" is a number");
    refused(R"({"question": "a"})",
            ": this row has no form that the model can use: it has \"question\"");
    refused(R"({"text": "a"})", ": this row is plain \"text\"");
    refused(R"({"messages": [{"role": "user"}]})", ": message 1 has no \"content\"");
    refused(R"({"messages": [{"role": "gpt", "content": "a"}]})", ": message 1 has the role 'gpt'");
    refused(R"({"messages": [{"role": "user", "content": "a"}]})", ": \"messages\" has no turn");
    refused("7", ": this row is a number");
    refused("{\"prompt\": \"\xE9\"}", ": the byte 0xE9");
    check_refused([&] { setup.open("d.json", R"([{"input_ids": [1]})"); }, "closing ']'");
    check_refused([&] { setup.open("d.jsonl", "\n"); }, "has no rows");
    check_refused([&] { setup.open("d.txt.gz", "\x1F\x8B\x08 and more"); }, "cannot be unpacked");
  }

  TEST_CASE("rows of text are joined by the end-of-text token") {
    DataSetup setup;
    setup.tokenizer = small_tokenizer("bpe");
    auto const sets =
        setup.open("d.jsonl", "{\"text\": \"b c\"}\n{\"text\": \"cc\"}\n{\"text\": \"a\"}");
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{3, 2, 20, -100, 2, 20});
  }

  TEST_CASE("the first token of a completion counts, and the last of its prompt does not") {
    DataSetup setup;
    setup.tokenizer = small_tokenizer("bpe");
    auto const sets = setup.open("d.jsonl", R"({"prompt": "cba", "completion": "c"}
                                               {"prompt": "cccccc", "completion": "a"})");
    auto example = setup.at(*sets.train, 0);
    CHECK(example["input_ids"] == Ints{2, 1, 0, 2, 20, 0});
    CHECK(example["labels"] == Ints{-100, -100, 2, 20, -100, -100});
    CHECK(example["tokens"] == Ints{5});
    REQUIRE(sets.notes.size() == 2);
    CHECK(sets.notes[0] == "data.train: 1 of 2 rows were truncated to data.seq_len, 6 tokens.");
    CHECK(sets.notes[1] == "data.train: 1 of 2 rows have no label that counts within that length.");
  }

  TEST_CASE("a row's own padding is neither seen nor counted") {
    DataSetup setup;
    auto const sets = setup.open(
        "d.jsonl", R"({"input_ids": [9, 5, 6, 7, 9], "attention_mask": [0, 1, 1, 1, 0]})");
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{6, 7, -100, -100, -100, -100});
    CHECK(setup.at(*sets.train, 0)["tokens"] == Ints{3});
  }

  TEST_CASE("a list under \"label\" gives a sequence its labels, and a class does not") {
    DataSetup setup;
    setup.data.ignore = {"label"};
    auto const sets = setup.open("d.jsonl", R"({"input_ids": [5, 6, 7], "label": [-100, -100, 7]}
{"input_ids": [5, 6, 7], "label": 1})");
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{-100, 7, -100, -100, -100, -100});
    CHECK(setup.at(*sets.train, 1)["labels"] == Ints{6, 7, -100, -100, -100, -100});
  }

  TEST_CASE("token files keep ids beyond 15 and 16 bits") {
    DataSetup setup("llama", "{vocab: 65537}");
    Ints const wide = {1, 32768, 65535, 65536, 2, 3, 4};
    std::vector<std::uint16_t> const narrow = {1, 32768, 65535, 0, 2, 3, 4};
    auto const llmc = [](int magic, int version) {
      Ints header = {magic, version, 7};
      header.resize(256);
      return bytes_of(header);
    };
    auto const labels = [&](Datasets const& sets) { return setup.at(*sets.train, 0)["labels"]; };
    Ints const from_wide(wide.begin() + 1, wide.end());
    Ints const from_narrow(narrow.begin() + 1, narrow.end());
    CHECK(labels(setup.open("nano.bin", bytes_of(narrow))) == from_narrow);
    CHECK(labels(setup.open("gpt2.bin", llmc(20240520, 1) + bytes_of(narrow))) == from_narrow);
    CHECK(labels(setup.open("llama.bin", llmc(20240801, 7) + bytes_of(wide))) == from_wide);
    CHECK(labels(setup.open("ids.npy", npy_header({'i', 4}, 7) + bytes_of(wide))) == from_wide);

    setup.dir.write("pair.idx", seed_file("ids.idx"));
    setup.dir.write("pair.bin", bytes_of(Ints(wide.begin(), wide.begin() + 5)));
    setup.data.train = Value::list({(setup.dir / "pair*").string(), (setup.dir / "pair").string()});
    CHECK(labels(setup.open()) == Ints{32768, 65535, 65536, 2, 1, 32768});

    check_refused([&] { setup.open("pair.bin", "1234"); }, "cut short");
    check_refused([&] { setup.open("nano.bin", "123"); }, "odd number");
    DataSetup smaller("llama", "{vocab: 65536}");
    check_refused([&] { smaller.open("ids.npy", seed_file("ids.npy")); },
                  "ids.npy: the value at position 3 is 65536");
    check_refused([] { DataSetup("llama", "{vocab: 100}").open("a.txt", "ABC\nABC\nabcd\n"); },
                  "a.txt:3: the tokenizer gives the id 100");
  }

  TEST_CASE("floats come by name, from rows or arrays") {
    DataSetup setup(regression);
    auto const floats = [](std::vector<float> const& values) {
      Ints words;
      for (float const value : values) words.push_back(std::bit_cast<std::int32_t>(value));
      return words;
    };
    auto sets = setup.open("d.jsonl", R"({"x": [1, 2.5, -3], "y": 4})");
    CHECK(setup.at(*sets.train, 0)["x"] == floats({1, 2.5, -3}));
    check_refused([&] { setup.open("d.jsonl", R"({"x": [1, 2], "y": 4})"); },
                  "shape [2], but the model takes [3]");
    check_refused([&] { setup.open("d.jsonl", R"({"x": [1, 2, 3]})"); }, "no \"y\"");
    check_refused([&] { setup.open("d.txt", "some text"); }, "only language models");

    auto const targets = [&](std::vector<double> const& values) {
      return setup.dir.write("y.npy", npy_header({'f', 8}, std::ssize(values)) + bytes_of(values))
          .string();
    };
    setup.data.train =
        Value::map({{"x", setup.dir.write("x.npy", seed_file("columns.npy")).string()},
                    {"y", targets({7, 8})}});
    sets = setup.open();
    CHECK(setup.at(*sets.train, 1)["x"] == floats({3, 4, 5}));
    CHECK(setup.at(*sets.train, 1)["y"] == floats({8}));
    targets({7, 8, 9});
    check_refused([&] { setup.open(); }, "has 3 examples, but the other inputs have 2");
    targets({7, std::numeric_limits<double>::infinity()});
    check_refused([&] { setup.open(); }, "position 1 is inf");
  }

  TEST_CASE("random examples are fixed by the seed") {
    DataSetup setup;
    setup.data.train = setup.data.valid = Value::map({{"random", 3}});
    auto const sets = setup.open();
    auto first = setup.at(*sets.train, 0);
    CHECK(first == setup.at(*sets.train, 3));
    CHECK(first != setup.at(*sets.train, 1));
    CHECK(first != setup.at(*sets.valid, 0));
    CHECK(first["labels"][0] == first["input_ids"][1]);
    setup.seed = 1;
    CHECK(first != setup.at(*setup.open().train, 0));
  }

  TEST_CASE("a masked model's windows are framed, and masked anew each epoch") {
    DataSetup setup("bert", "{vocab: 14}");
    setup.tokenizer = small_tokenizer("wordpiece");
    auto const sets = setup.open("a.txt", "a b cafe ca");
    Ints const whole = {2, 5, 6, 7, 8, 3};
    int chosen = 0;
    int masked = 0;
    for (int epoch = 0; epoch < 1000; ++epoch) {
      auto example = setup.at(*sets.train, epoch);
      for (int i = 0; i < 6; ++i) {
        bool const counts = example["labels"][i] != -100;
        REQUIRE(example[counts ? "labels" : "input_ids"][i] == whole[i]);
        REQUIRE(!(counts && (i == 0 || i == 5)));
        chosen += counts ? 1 : 0;
        masked += example["input_ids"][i] == 4 ? 1 : 0;
      }
    }
    // 15% of four tokens, and one in the 0.85^4 of examples that would have none.
    CHECK(std::abs(chosen - 1122) < 50);
    CHECK(std::abs(masked / static_cast<double>(chosen) - 0.807) < 0.04);
  }

  TEST_CASE("a classifier's pair is cut to fit inside its special tokens") {
    DataSetup setup("bert", "{vocab: 14, head: classifier, classes: 3}");
    setup.tokenizer = small_tokenizer("wordpiece");
    auto const sets = setup.open("d.jsonl", R"({"text": "a a a a", "text_pair": "b b", "label": 2}
                                               {"text": "b", "label": true})");
    CHECK(setup.at(*sets.train, 0)["input_ids"] == Ints{2, 5, 5, 3, 6, 3});
    CHECK(setup.at(*sets.train, 0)["token_type_ids"] == Ints{0, 0, 0, 0, 1, 1});
    CHECK(setup.at(*sets.train, 0)["labels"] == Ints{2});
    CHECK(setup.at(*sets.train, 1)["attention_mask"] == Ints{1, 1, 1, 0, 0, 0});
    check_refused([&] { setup.open("d.jsonl", R"({"text": "a", "label": 3})"); },
                  "integers from 0 to 2");
  }

  TEST_CASE("a large text is read from the cache, block boundaries and all") {
    DataSetup setup;
    std::string text;
    for (int line = 0; text.size() < 2'200'000; ++line) text += std::to_string(line) + "é\n";
    auto const sets = setup.open("large.txt", replaced(text, "\n", "\r\n"));
    CHECK(sets.train->size() == (std::ssize(text) - 1) / 6);
    CHECK(setup.at(*sets.train, 360'000)["input_ids"] == ids(text.substr(2'160'000, 6)));
    CHECK(!std::filesystem::is_empty(setup.dir / "cache/corpora"));
    CHECK(setup.open().fingerprint == sets.fingerprint);
  }
}

}  // namespace keel::test
