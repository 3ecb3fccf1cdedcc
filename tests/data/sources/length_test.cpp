#include <doctest/doctest.h>

#include "../../support/refusal.hpp"
#include "data/needed_length.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"
#include "source_samples.hpp"
#include "spec/read_spec.hpp"

namespace keel::test {
namespace {

std::string completion_of(int tokens) {
  return R"({"prompt": "p", "completion": ")" + std::string(tokens - 1, 'c') + "\"}\n";
}

struct Fitter {
  std::int64_t length(std::string const& model, std::string const& data) const {
    auto const file = dir.write("spec.yaml", "model: " + model + "\ndata: {cache: cache, " + data +
                                                 "}\ntrain: {batch: 1, steps: 1}");
    auto const spec = read_spec(load_spec(file, {}), *shared_catalog());
    return fitting_seq_len(spec, open_model(spec.model, *shared_catalog()), Tokenizer::bytes(),
                           *shared_catalog());
  }

  TempDir dir;
};

constexpr auto llama = "{from: llama, with: {layers: 1}}";
constexpr auto short_gpt2 = "{from: gpt2, with: {layers: 1, positions: 20}}";

}  // namespace

TEST_SUITE("data.length") {
  TEST_CASE("the length is that of the longest row, in training or validation") {
    Fitter const fitter;
    fitter.dir.write("a.jsonl", completion_of(9) + completion_of(17));
    fitter.dir.write("b.jsonl", completion_of(5) + "\n" + completion_of(23) + completion_of(21));
    fitter.dir.write("c.txt", std::string(5000, 'x'));
    CHECK(fitter.length(llama, "train: a.jsonl") == 17);
    CHECK(fitter.length(llama, "train: a.jsonl, valid: b.jsonl") == 23);
    CHECK(fitter.length(llama, "train: a.jsonl, valid: c.txt") == 17);
    CHECK(fitter.length(short_gpt2, "train: a.jsonl") == 17);
    check_refused([&] { fitter.length(short_gpt2, "train: [a.jsonl, b.jsonl]"); },
                  "b.jsonl:3: this row has 23 tokens, and the model takes up to 20. Shorten the "
                  "long rows or, to have them cut, pass data.seq_len=20");
  }

  TEST_CASE("text gets a window that it fills and the model takes") {
    Fitter const fitter;
    fitter.dir.write("long.txt", std::string(5000, 'x'));
    fitter.dir.write("short.txt", std::string(50, 'x'));
    fitter.dir.write("rows.jsonl", text_rows({"abc", std::string(30, 'x'), "de"}));
    CHECK(fitter.length(llama, "train: long.txt") == 1024);
    CHECK(fitter.length(short_gpt2, "train: long.txt") == 20);
    CHECK(fitter.length(llama, "train: short.txt, valid: 0.2") == 39);
    CHECK(fitter.length(llama, "train: rows.jsonl, join_rows: false") == 31);
    CHECK(fitter.length(short_gpt2, "train: rows.jsonl, join_rows: false") == 20);
    check_refused([&] { fitter.length(llama, "train: {random: 4}"); },
                  "data.seq_len has to be set");
  }

  TEST_CASE("a model without a sequence needs no length") {
    Fitter const fitter;
    fitter.dir.write("fit.yaml", R"(
inputs: {x: {dtype: fp32, shape: [batch, 3]}, y: {dtype: fp32, shape: [batch, 1]}}
nodes: {fit: {op: linear, in: x, features: 1}, loss: {op: mse, in: [fit, y]}}
loss: loss)");
    CHECK(fitter.length("{from: fit.yaml}", "train: absent.jsonl") == 0);
  }

  TEST_CASE("large rows are tokenized once, for their length and for training") {
    DataSetup setup("llama", "{}", 1000);
    std::string rows;
    while (rows.size() < 2'200'000) rows += completion_of(1000);
    setup.data.train = setup.dir.write("a.jsonl", rows).string();
    CHECK(needed_length(setup.data, setup.tokenizer, ModelInputs(setup.graph), 0, {}).row == 1000);
    auto const links = [&] {
      return std::distance(
          std::filesystem::directory_iterator(setup.data.cache / "corpus-index/links"), {});
    };
    auto const before = links();
    CHECK(ids_at(*setup.open().train, 3).size() == 1000);
    CHECK(links() == before);
    setup.graph = DataSetup("llama", "{}", 999).graph;
    CHECK(ids_at(*setup.open().train, 3).size() == 999);
  }
}

}  // namespace keel::test
