#include <doctest/doctest.h>

#include "../layouts/same_answer.hpp"
#include "../support/project.hpp"
#include "../support/refusal.hpp"
#include "../support/scenario.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "spec/json.hpp"
#include "store/transforms.hpp"

namespace keel::test {
namespace {

using Words = std::vector<std::string>;

/// Two layers, each with one node of `op` between linears.
TrainerSetup around(std::string const& op) {
  return {.spec =
              "model: {from: llama, lora: {rank: 3, alpha: 6}}\ndata: {seq_len: 6}\n"
              "train: {batch: 4}\noptimizer: {name: sgd, lr: 0.1}\n",
          .overrides = {load_fixture("own_linear")},
          .model = R"(
inputs:
  input_ids: {dtype: int32, shape: [batch, seq]}
  labels: {dtype: int32, shape: [batch, seq]}
blocks:
  layer:
    in: [x]
    nodes:
      up: {op: )" + op +
                   R"(, in: x, features: 12, split: column}
      act: {op: tanh, in: up}
      down: {op: linear, in: act, features: 8, split: row}
    out: down
nodes:
  embed: {op: embedding, in: input_ids, rows: 19, features: 8}
  layers: {block: layer, in: embed, repeat: 2}
  head: {op: linear, in: layers, features: 19}
  loss: {op: cross_entropy, in: [head, labels]}
loss: loss
)"};
}

Graph small_llama(Catalog const& catalog) {
  return build_graph(read_model_file(source_dir() / "models/llama.yaml"),
                     {Value::map({{"layers", 1}}), 1, 4}, catalog);
}

Transforms named(Words const& names) {
  Transforms transforms;
  for (auto const& name : names) transforms.options = transforms.options.with(name, Value::map({}));
  return transforms;
}

class NoWeights : public TensorSource {
  std::optional<Shape> shape(std::string const& /*name*/) const override { return std::nullopt; }
  void read(std::string const& /*name*/, std::int64_t /*first*/,
            std::span<float> /*to*/) const override {}
};

TEST_SUITE("transforms") {
  TEST_CASE("an outside op that declares its weight gets the LoRA of a linear") {
    auto const reference = train(around("linear"), World::self());
    for (auto const* op : {"own_product", "own_op_with_weight"}) {
      CAPTURE(op);
      auto outcome = train(around(op), World::self());
      CHECK(outcome.losses[0] == doctest::Approx(reference.losses[0]).epsilon(1e-5));
      CHECK(matches(outcome.gradients, reference.gradients));
      CHECK(outcome.kernels.by_kernel["matmul"] == (op == std::string("own_product") ? 0 : 2));
    }
    CHECK(!train(around("own_linear"), World::self())
               .gradients.contains("layers.0.up.lora_A.weight"));
    auto const dora = [](char const* op) {
      return train(around(op).with({"model.lora.dora=true"}), World::self()).gradients;
    };
    CHECK(matches(dora("own_op_with_weight"), dora("linear")));
    check_refused(
        [] {
          Trainer(around("own_op_with_weight").with({"model.lora.dropout=0.1"}), World::self());
        },
        "model.lora.dropout cannot reach layers.0.up");
  }

  TEST_CASE("they are applied by order and then by name, however they were listed") {
    auto catalog = *shared_catalog();
    std::string applied;
    for (auto const& [name, order] : {std::pair{"a", 1}, {"b", 0}, {"c", 0}}) {
      auto const note = [&applied, letter = name](auto&, auto const&) { applied += letter; };
      catalog.add(TransformDef{.name = name, .apply = note, .order = order});
    }
    transformed(small_llama(catalog), named({"c", "a", "b"}), {}, catalog);
    CHECK(applied == "bca");
  }

  TEST_CASE("one that cannot be merged, spoils the graph or takes a key of Keel's is refused") {
    auto catalog = *shared_catalog();
    catalog.add(TransformDef{.name = "final", .apply = [](auto&, auto const&) {}});
    catalog.add(TransformDef{.name = "drops", .apply = [](GraphRewriter& rewriter, auto const&) {
                               rewriter.keep(rewriter.take_nodes().back());
                             }});
    auto const graph = small_llama(catalog);
    check_refused([&] { merged_weights(NoWeights(), graph, named({"final"}), {}, catalog); },
                  "model.final cannot be merged");
    check_refused([&] { transformed(graph, named({"drops"}), {}, catalog); },
                  "after model.drops, loss");
    check_refused([&] { catalog.add(TransformDef{.name = "with"}); }, "'with' is Keel's own");
  }
}

TEST_SUITE("mpi.transforms") {
  TEST_CASE("LoRA on an outside op matches one rank's") {
    auto const ranks = World::all().size();
    for (auto const* op : {"own_product", "own_op_with_weight"}) {
      CAPTURE(op);
      check_same_answer(around(op),
                        {"parallel.tensor.degree=" + std::to_string(std::min(ranks, 2)),
                         "parallel.data.zero=3", "recompute.name=full"},
                        ranks);
    }
  }
}

TEST_SUITE("command.transforms") {
  TEST_CASE("the starter passes the check on several axes, and is resumed, merged and sampled") {
    Project const project;
    auto const plugin = (build_dir() / "tests/libstarter_transform.so").string();
    Words const settings = {load_fixture("starter_transform"), "model.PLUGIN_NAME={}",
                            "model.lora.rank=2", "train.steps=4", "optimizer.lr=0.3"};
    auto const checked = run_keel(
        Words{"check", "spec.yaml", "parallel.tensor.degree=2", "parallel.pipeline.degree=2"} +
            settings,
        project.options(4));
    CHECK_MESSAGE(contains(checked.out, "passed:"), checked.out, checked.err);

    project.must_train("run", settings + Words{"train.stop_at=2"});
    project.must_train("run", settings);
    CHECK(project.state("run").at("h.1.mlp.c_fc.weight.PLUGIN_NAME").at(0) != 1);
    auto const loss_of = [&](Words const& model) {
      auto const result = project.run(Words{"eval"} + model);
      REQUIRE_MESSAGE(result.status == 0, result.err);
      return parse_json(last_line(result.out), "eval")["valid_loss"].number();
    };
    REQUIRE(project.run({"export", "run", "merged", "--plugin", plugin}).status == 0);
    auto const trained = loss_of({"run", "text.txt", load_fixture("starter_transform")});
    CHECK(loss_of({"merged", "text.txt", "data.seq_len=8"}) ==
          doctest::Approx(trained).epsilon(1e-5));
    CHECK(project.run({"sample", "run", "--prompt", "1", "--max-tokens", "2", "--plugin", plugin})
              .status == 0);

    CHECK(contains(project.run({"export", "run", "other"}).err, "trained with model.PLUGIN_NAME"));
    CHECK(contains(
        project.run({"export", "run", "other", "--plugin", plugin, "--adapter", "--base", "merged"})
            .err,
        "an adapter cannot carry model.PLUGIN_NAME"));
    CHECK(!std::filesystem::exists(project.dir / "other"));
  }
}

}  // namespace
}  // namespace keel::test
