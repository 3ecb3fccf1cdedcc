#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "plan/packing/deal.hpp"
#include "same_answer.hpp"

namespace keel::test {
namespace {

constexpr float ignored = -100;

/// Examples of 1 to 12 tokens, of which the first third are a prompt.
std::function<Example(std::int64_t, std::int64_t)> ragged(int length, bool masks, bool classifies) {
  return [=](std::int64_t step, std::int64_t example) {
    auto const tokens = static_cast<int>(1 + (5 * example + 7 * step) % 12);
    Example row{{"input_ids", std::vector<float>(length)},
                {"labels", std::vector(length, ignored)}};
    for (int i = 0; i < tokens; ++i) {
      row["input_ids"][i] = static_cast<float>((3 * i + example) % 29);
      if (i >= tokens / 3) row["labels"][i] = static_cast<float>((i * i + step) % 29);
    }
    if (classifies) row["labels"] = {static_cast<float>(example % 2)};
    if (masks) {
      row["token_type_ids"].resize(length);
      row["attention_mask"].resize(length);
      std::fill_n(row["attention_mask"].begin(), tokens, 1);
    }
    return row;
  };
}

TrainerSetup family(std::string const& name, std::string const& with, int length = 13) {
  bool const is_bert = name == "bert";
  return {.spec = "{train: {batch: 7, micro_batch: 2}, optimizer: {name: sgd, lr: 0.1}}",
          .overrides = {"model={from: " + name +
                            ", with: {vocab: 29, hidden: 16, heads: 2, ffn: 24, layers: 2, " +
                            with + "}}",
                        "data={pack: false, seq_len: " + std::to_string(length) + "}"},
          .examples = ragged(length, is_bert, with.find("classifier") != std::string::npos),
          .weights = is_bert ? small_queries(2, 16) : Tensors{}};
}

std::vector<TrainerSetup> families() {
  return {family("llama", "attention_dropout: 0.2"), family("gpt2", "dropout: 0.2"),
          family("bert", "dropout: 0.2"), family("bert", "dropout: 0.2, head: classifier")};
}

/// Adds up the rows of the first operand of each launch of a kernel.
std::function<void(Registry&)> count_rows(std::string const& kernel, std::int64_t& rows) {
  return [kernel, &rows](Registry& registry) {
    auto& entry = dynamic_cast<Catalog&>(registry).kernels.at(kernel);
    entry = [inner = entry, &rows](Launch const& launch) {
      rows += launch.inputs[0].type.shape[0] * launch.inputs[0].type.shape[1];
      inner(launch);
    };
  };
}

std::string why_padded(TrainerSetup const& setup) {
  Trainer const trainer(setup.with({"data.pack=true"}), World::self());
  CHECK(trainer.compiler().packing() == nullptr);
  auto const notes = trainer.compiler().notes();
  return notes.empty() ? "" : notes.front();
}

}  // namespace

TEST_SUITE("mpi.packing") {
  TEST_CASE("a packed step has the loss, gradients and dropout masks of the padded one") {
    auto const ranks = World::all().size();
    std::string const degree = ranks > 1 ? "2" : "1";
    std::vector<std::vector<std::string>> const layouts = {
        {"parallel.data.zero=3", "recompute={name: full, offload: disk}"},
        {"parallel.tensor={sequence: true, degree: " + degree + "}"},
        {"parallel.tensor.degree=" + degree, "recompute={name: full, partition: true}"},
        {"parallel.pipeline.degree=" + degree, "train.micro_batch=1"}};
    for (auto const& setup : families()) {
      for (auto layout : layouts) {
        layout.emplace_back("data.pack=true");
        auto const pair = check_same_answer(setup, layout, ranks);
        if (World::all().rank() > 0) continue;
        CHECK(pair.plain.program.plan().extents.empty());
        CHECK_FALSE(pair.parallel.program.plan().extents.empty());
      }
    }
  }

  TEST_CASE("saving memory changes no bit of a packed run") {
    auto const setup = families()[0].with({"data.pack=true"});
    auto const saving = setup.with({"recompute={name: full, offload: host}"});
    CHECK(bit_equal(train(saving, World::all(), 2).weights, train(setup, World::all(), 2).weights));
  }

  TEST_CASE("a packed evaluation has the padded loss and metrics") {
    for (auto const& setup : families()) {
      auto const padded = Trainer(setup, World::self()).evaluate();
      auto const packed = Trainer(setup.with({"data.pack=true"}), World::all()).evaluate();
      for (std::size_t i = 0; i < padded.size(); ++i) {
        CHECK(packed.at(i) == doctest::Approx(padded[i]).epsilon(1e-5));
      }
    }
  }
}

TEST_SUITE("layouts.packing") {
  TEST_CASE("layers run on the real tokens and the head on the counted, whatever the length") {
    // The first step's examples have 8, 1, 6, 11, 4, 9 and 2 tokens.
    for (int const length : {13, 600}) {
      for (auto const& [kernel, expected] : {std::pair{"embedding", 41}, {"softmax_terms", 30}}) {
        std::int64_t rows = 0;
        auto setup = family("llama", "tied: true", length).with({"data.pack=true"});
        setup.extend = count_rows(kernel, rows);
        train(setup, World::self());
        CHECK(rows == expected);
      }
    }
  }

  TEST_CASE("a head with several rounds matches the padded one") {
    auto setup = family("llama", "tied: true", 300).with({"model.with.vocab=9000"});
    setup.examples = {};
    check_same_answer(setup, {"data.pack=true"}, 1, 1);
  }

  TEST_CASE("examples are dealt evenly, and the micro-batches that are not needed stay empty") {
    std::vector<Lengths> sizes;
    for (std::int64_t const tokens : {90, 10, 40, 50, 30, 10, 60, 0, 70, 30}) {
      sizes.push_back({tokens, tokens / 2, 1});
    }
    Packing const packing{.rows = 2, .capacity = 100, .grain = 4, .skips = true};
    auto const dealt = deal(sizes, packing, {10, 1, 2, 5});
    std::vector<std::int64_t> lengths;
    for (auto const& each : dealt.lengths) lengths.push_back(each.tokens);
    CHECK(lengths == std::vector<std::int64_t>{100, 4, 4, 4, 100});
    CHECK(dealt.needed == std::vector{true, false, false, false, true});
  }

  TEST_CASE("a model that packing could change is padded, and the note says why") {
    auto setup = family("llama", "tied: true");
    setup.examples = {};
    CHECK(why_padded(setup.with({"optimizer={name: adam, lazy: true}", "model.with.tied=false"}))
              .find("optimizer.lazy") != std::string::npos);

    auto unaware = setup;
    unaware.extend = [](Registry& registry) {
      dynamic_cast<Catalog&>(registry).ops.at("swiglu").position_free = false;
    };
    CHECK(why_padded(unaware).find("the op 'swiglu'") != std::string::npos);

    auto const own = [](std::string const& node) {
      return TrainerSetup{.spec = "{data: {seq_len: 6}, train: {batch: 2}}", .model = R"(
inputs: {input_ids: {dtype: int32, shape: [batch, seq]}, labels: {dtype: int32, shape: [batch, seq]}}
nodes:
  x: {op: embedding, in: input_ids, rows: 9, features: 8}
  heads: {op: linear, in: x, features: [2, 4]}
  logits: {op: linear, in: mixed, features: 9}
  loss: {op: cross_entropy, in: [logits, labels]}
  mixed: )" + node + "\nloss: loss"};
    };
    CHECK(why_padded(own("{op: softmax, in: heads, axis: 1}")) ==
          "examples are padded, not packed: mixed (softmax) mixes the positions of an example");
    CHECK(why_padded(own("{op: attention, in: [heads, heads, heads]}")).find("sees the padding") !=
          std::string::npos);
  }
}

}  // namespace keel::test
