#include <doctest/doctest.h>

#include <cmath>
#include <sstream>

#include "../support/project.hpp"
#include "samples.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/safetensors.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr auto tiny_llama = R"(
model: {from: llama, with: {hidden: 8, layers: 1, heads: 2, ffn: 8}}
data: {train: rows.jsonl, seq_len: 8, shuffle: false}
train: {batch: 1, steps: 1}
optimizer: {name: sgd, lr: 0.1}
output: {dir: run})";

struct Folder {
  explicit Folder(std::string const& spec = tiny_llama) { dir.write("run.yaml", spec); }

  CommandResult keel(Words const& words, int status = 0) const {
    auto result = run_keel(words, {.working_dir = dir.path(),
                                   .environment = {"HF_HUB_CACHE=" + (dir / "hub").string()}});
    REQUIRE_MESSAGE(result.status == status, result.err);
    return result;
  }

  void refuses(Words const& words, std::string const& message) const {
    auto const error = keel(words, 2).err;
    CHECK_MESSAGE(contains(error, message), error);
  }

  /// Exports a model to base/, trained for one step on some ids.
  void make_base(Words more = {}) const {
    dir.write("rows.jsonl", R"({"input_ids": [1, 2, 3, 2, 4]})");
    more.insert(more.begin(), {"train", "run.yaml", "output.dir=first"});
    keel(more);
    keel({"export", "first", "base"});
  }

  void configure(std::string const& key, Value const& value) const {
    dir.write("base/config.json", to_string(read_json(dir / "base/config.json").with(key, value)));
  }

  std::vector<float> tensor(std::string const& file, std::string const& name) const {
    SafetensorsReader const reader(dir / file);
    std::vector<float> values(elements(reader.shape(name).value_or(Shape{0})));
    if (!values.empty()) reader.read(name, 0, values);
    return values;
  }

  TempDir dir;
};

std::vector<Value> lines_of(std::string const& text) {
  std::istringstream stream(text);
  std::vector<Value> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(parse_json(line, "output"));
  return lines;
}

}  // namespace

TEST_SUITE("command.workflows") {
  TEST_CASE("a classifier goes from a CSV file to predictions") {
    Folder const folder(R"(
model: {from: bert, with: {head: classifier, hidden: 16, layers: 1, heads: 2, positions: 16, init_std: 0.2}}
data: {train: rows.csv, columns: {text: review, label: mood}, seq_len: 12}
train: {batch: 6, steps: 40}
optimizer: {lr: 0.01}
output: {dir: run})");
    folder.dir.write(
        "rows.csv",
        "review,mood\nzzz,sleepy\nzz z,sleepy\n\"h,hh\",glad\nhh,glad\ngrr,cross\nrg,cross\n");
    CHECK(contains(folder.keel({"preview", "run.yaml"}).out, "zzz\nlabels: 2 (sleepy)\n"));
    CHECK(contains(folder.keel({"train", "run.yaml"}).err,
                   "classes, from 0: cross, glad and sleepy."));
    folder.dir.write("new.csv", "review\nhh\nzzz\ngrr\n");
    auto const lines = lines_of(folder.keel({"predict", "run", "new.csv"}).out);
    REQUIRE(lines.size() == 3);
    CHECK((lines[0]["label"] == "glad" && lines[1]["label"] == "sleepy" &&
           lines[2]["label"] == "cross"));
    auto const& scores = lines[1]["scores"].items();
    CHECK(scores.at(0).number() + scores.at(1).number() + scores.at(2).number() ==
          doctest::Approx(1));

    folder.keel({"export", "run", "out"});
    auto const config = read_json(folder.dir / "out/config.json");
    CHECK((config["id2label"]["2"] == "sleepy" && config["label2id"]["glad"] == 1));
    folder.dir.write("new.jsonl", R"({"text": "zzz", "label": "unheard of"})");
    folder.keel({"predict", "out", "new.jsonl", "-o", "labels.jsonl"});
    auto const again = lines_of(read_file(folder.dir / "labels.jsonl")).at(0);
    CHECK(again["label"] == "sleepy");
    CHECK(again["scores"].items().at(2).number() == doctest::Approx(scores.at(2).number()));
    folder.refuses({"predict", "out", "new.csv"}, "has no column \"text\"");

    // Data with fewer classes keeps the folder's numbers.
    folder.dir.write("rows.csv", "review,mood\nzzz,sleepy\nhh,glad\n");
    CHECK(lines_of(folder.keel({"preview", "run.yaml", "model.from=out", "--json"}).out)
              .at(0)["labels"] == 2);
    folder.dir.write("rows.csv", "review,mood\nzzz,sleepy\nhh,bored\n");
    folder.refuses({"preview", "run.yaml", "model.from=out"}, "has the class 'bored'");
  }

  TEST_CASE("preview marks what counts, and a run in which nothing does is refused") {
    Folder const folder;
    folder.dir.write("rows.jsonl", R"({"prompt": "a\u001b", "completion": "bc"})");
    CHECK(contains(folder.keel({"preview", "run.yaml"}).out, "a\\x1b«bc»\n"));
    CHECK(folder.keel({"preview", "run.yaml", "--json"}).out ==
          "{\"input_ids\": [97, 27, 98, 99], \"labels\": [-100, -100, 98, 99]}\n");
    CHECK(contains(folder.keel({"plan", "run.yaml", "data.seq_len=3"}).out,
                   "1 tokens (25.0%) are cut off"));
    CHECK(
        contains(folder.keel({"plan", "run.yaml", "data.train=absent.txt"}).out, "data: not read"));
    folder.refuses({"train", "run.yaml", "data.seq_len=2"}, "no label counts");
    folder.refuses({"eval", "run.yaml", "data.seq_len=2", "data.valid=rows.jsonl"},
                   "no label counts");
    CHECK(!fs::exists(folder.dir / "run"));
  }

  TEST_CASE("a folder that Transformers would read otherwise is refused") {
    Folder const folder;
    folder.make_base({"model.with.vocab=9000"});
    Words const train = {"train", "run.yaml", "model={from: base}"};
    for (auto const* key : {"is_causal", "transformers_weights", "per_layer_config"}) {
      folder.configure(key, key[0] == 'i' ? Value(false) : Value("other"));
      folder.refuses(train, key);
      folder.configure(key, {});
    }
    folder.dir.write("base/adapter_config.json", "{}");
    folder.refuses(train, "Transformers would add this adapter");
    fs::remove(folder.dir / "base/adapter_config.json");

    fs::remove(folder.dir / "base/tokenizer.json");
    folder.keel(train);
    folder.keel({"export", "run", "out"});
    CHECK(!fs::exists(folder.dir / "out/tokenizer.json"));
    folder.refuses({"sample", "base", "--prompt", "a"}, "has no tokenizer.json");
    folder.dir.write("a.txt", "some text that is long enough");
    folder.refuses(
        {"preview", "run.yaml", "model={from: base}", "data.train=a.txt", "output.dir=new"},
        "has no tokenizer.json");
    folder.keel({"preview", "run.yaml", "model={from: base}", "data.train=a.txt",
                 "data.tokenizer=bytes", "output.dir=new"});

    SafetensorsReader const stored(folder.dir / "out/model.safetensors");
    std::vector<TensorEntry> entries = {{"lm_head.weight", DType::f32, {9000, 8}}};
    for (auto const& entry : stored.tensors())
      entries.push_back({entry.first, DType::f32, entry.second.shape});
    fs::remove(folder.dir / "base/model.safetensors");
    SafetensorsWriter writer(folder.dir / "base/model.safetensors", entries);
    for (auto const& entry : entries) {
      bool const is_head = entry.name == "lm_head.weight";
      auto values = folder.tensor("out/model.safetensors",
                                  is_head ? "model.embed_tokens.weight" : entry.name);
      if (is_head) values.back() += 1;
      writer.append(values, DType::f32);
    }
    writer.finish();
    folder.refuses({"train", "run.yaml", "model={from: base}", "output.dir=new"},
                   "the stored tensors differ");
  }

  TEST_CASE("a Hub name is found in the cache, or else the download is named") {
    Folder const folder;
    folder.make_base();
    Words const plan = {"plan", "run.yaml", "model={from: some/Model-0.5B}"};
    folder.refuses(plan, "`hf download some/Model-0.5B`");
    folder.dir.write("hub/models--some--Model-0.5B/refs/main", "abc123");
    fs::create_directory(folder.dir / "hub/models--some--Model-0.5B/snapshots");
    fs::rename(folder.dir / "base", folder.dir / "hub/models--some--Model-0.5B/snapshots/abc123");
    folder.keel(plan);
    folder.keel({"plan", "run.yaml", "model.from=Llama"});
    folder.refuses({"plan", "run.yaml", "model={from: llama}", "model.with.layrs=null"},
                   "Did you mean 'layers'?");
  }

  TEST_CASE("a vocabulary grows by mean rows, and lookups do not move the padding's") {
    Folder const folder;
    folder.make_base({"model.with={hidden: 8, layers: 1, heads: 2, vocab: 5, tied: false}"});
    folder.configure("pad_token_id", 2);
    folder.keel({"train", "run.yaml", "model={from: base, with: {vocab: 7}}"});
    folder.keel({"export", "run", "out"});
    auto const* const name = "model.embed_tokens.weight";
    auto const before = folder.tensor("base/model.safetensors", name);
    auto const after = folder.tensor("out/model.safetensors", name);
    REQUIRE(after.size() == 56);
    for (int column = 0; column < 8; ++column) {
      double mean = 0;
      for (int row = 0; row < 5; ++row) mean += before[8 * row + column] / 5;
      CHECK(std::abs(after[8 * 6 + column] - mean) < 1e-7);
      CHECK(after[column] == before[column]);
      CHECK(after[8 * 2 + column] == before[8 * 2 + column]);
      CHECK(after[8 + column] != before[8 + column]);
    }
    CHECK(read_json(folder.dir / "out/config.json")["pad_token_id"] == 2);
  }

  TEST_CASE("an adapter holds all that was trained, or is refused") {
    Folder const folder;
    folder.make_base();
    std::string const lora = "model={from: base, lora: {rank: 2}}";
    folder.keel({"train", "run.yaml", lora, "optimizer.groups=[{match: embed*, frozen: false}]"});
    folder.keel({"export", "run", "adapter", "--adapter"});
    folder.keel({"export", "run", "plain", "--plain"});
    auto const trained = folder.tensor("plain/model.safetensors", "embed_tokens.weight");
    CHECK(trained.size() == 256 * 8);
    for (std::string const module : {"model.embed_tokens", "lm_head"}) {
      CHECK(folder.tensor("adapter/adapter_model.safetensors",
                          "base_model.model." + module + ".weight") == trained);
    }
    CHECK(read_json(folder.dir / "adapter/adapter_config.json")["modules_to_save"] ==
          Value::list({"lm_head", "model.embed_tokens"}));

    folder.keel({"train", "run.yaml", lora, "model.with.rope_theta=50", "output.dir=changed"});
    folder.refuses({"export", "changed", "out", "--adapter"}, "rope_theta");
    folder.keel({"train", "run.yaml", "model.lora={}", "output.dir=random"});
    folder.refuses({"export", "random", "out", "--adapter"}, "no base exists");
  }

  TEST_CASE("an export stops where a turn ends") {
    Folder const folder;
    folder.dir.write("words/tokenizer.json", seed_file("bpe.json"));
    folder.make_base({"data.tokenizer=words", "data.chat_format=chatml"});
    auto const tokenizer = small_tokenizer("bpe");
    auto const ends = read_json(folder.dir / "base/generation_config.json")["eos_token_id"];
    CHECK(ends == Value::list({tokenizer.special("eos").value_or(-1),
                               tokenizer.find("<|im_end|>").value_or(-1)}));
  }

  TEST_CASE("a model that Transformers lacks is exported under its own names") {
    Folder const folder(
        "model: {from: fit.yaml}\ndata: {train: {random: 4}}\ntrain: {batch: 2, steps: 1}\noutput: "
        "{dir: run}");
    folder.dir.write("fit.yaml", R"(
inputs: {x: {dtype: fp32, shape: [batch, 3]}, y: {dtype: fp32, shape: [batch, 1]}}
nodes: {fit: {op: linear, in: x, features: 1}, loss: {op: mse, in: [fit, y]}}
loss: loss)");
    folder.keel({"train", "run.yaml"});
    folder.refuses({"export", "run", "out"}, "--plain");
    folder.keel({"export", "run", "out", "--plain"});
    std::vector<float> saved(3);
    Checkpoint(folder.dir / "run/checkpoints/step-1").read("fit.weight", 0, saved);
    CHECK(folder.tensor("out/model.safetensors", "fit.weight") == saved);
  }
}

}  // namespace keel::test
