#include "graph/inheritance.hpp"

#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "graph/same_model.hpp"
#include "lookup.hpp"

using namespace keel;
using namespace keel::test;

namespace {

constexpr auto base = R"(
with: {width: 4, depth: 2}
require: width > 1
init: {normal: 0.1}
inputs:
  x: {dtype: float, shape: [batch, width]}
blocks:
  layer:
    in: [h]
    nodes:
      up: {op: linear, in: h, features: width, bias: true}
      act: {op: scale, in: up, factor: 2}
    out: act
nodes:
  layers: {block: layer, in: x, repeat: depth}
  error: {op: mse, in: [layers, x]}
loss: error
)";

Value extended(std::string const& changes) {
  TempDir const dir;
  dir.write("shared/base.yaml", base);
  return read_model_file(dir.write("child.yaml", "extends: shared/base.yaml\n" + changes));
}

Graph built(Value const& model) { return build_graph(model, {{}, 2, 8}, op_catalog()); }

}  // namespace

TEST_SUITE("graph.inheritance") {
  TEST_CASE("a file changes some keys of a node, replaces one, adds one and removes one") {
    auto const graph = built(extended(R"(
with: {width: 6}
init: {constant: 3}
blocks:
  layer:
    nodes:
      up: {bias: null, in: first}
      first: {op: tanh, in: h}
      act: {op: relu, in: up}
)"));
    CHECK(parameter_names(graph) == Texts{"layers.0.up.weight", "layers.1.up.weight"});
    CHECK(shape_of(graph, "layers.1.up.weight") == Shape{6, 6});
    CHECK(parameter_named(graph, "layers.1.up.weight").init.kind == Init::Kind::constant);
    CHECK(inputs_of(graph, "layers.0.up")[0] == "layers.0.first");
    CHECK(node_named(graph, "layers.0.act").op->name == "relu");
  }

  TEST_CASE("the result names no other file, and keeps its base's requirements") {
    auto const model = extended("require: depth < 5");
    CHECK(model["extends"].is_null());
    check_refused([&] { built(model.with("with", model["with"].with("width", 1))); }, "width > 1");
    check_refused([&] { built(model.with("with", model["with"].with("depth", 5))); }, "depth < 5");
  }

  TEST_CASE("a base that two others share is applied once") {
    TempDir const dir;
    dir.write("base.yaml", base);
    dir.write("wide.yaml", "{extends: base.yaml, with: {width: 9}}");
    dir.write("deep.yaml", "{extends: base.yaml, with: {depth: 7}}");
    auto const model = read_model_file(dir.write("both.yaml", "extends: [wide.yaml, deep.yaml]"));
    CHECK(model["with"] == parse_yaml("{width: 9, depth: 7}", "wanted"));
  }

  TEST_CASE("a file that replaces a shipped model's head is not refused for its other heads") {
    TempDir const dir;
    auto const graph = built(read_model_file(dir.write("m.yaml", R"(
extends: llama
with: {vocab: 30, hidden: 8, heads: 2, ffn: 8, layers: 1}
nodes:
  norm: null
  lm_head: null
  out: {op: linear, in: layers, features: vocab}
  loss: {op: cross_entropy, in: [out, labels]}
loss: loss
logits: out
)")));
    CHECK(graph.tensors[graph.logits].name == "out");
  }

  TEST_CASE("a file's own stored names come before those that it inherits") {
    TempDir const dir;
    auto const model =
        read_model_file(dir.write("m.yaml", "{extends: qwen2, huggingface: {names: {a.*: b.*}}}"));
    CHECK(model["huggingface"]["names"].entries().front().first == "a.*");
    CHECK(model["huggingface"]["model_type"] == "qwen2");
  }

  TEST_CASE("mistakes are reported in the file that has them") {
    TempDir const dir;
    auto const refused = [&](std::string const& text, std::string const& message) {
      check_refused([&] { built(read_model_file(dir.write("m.yaml", text))); }, message);
    };
    refused("extends: lama", "Did you mean 'llama'?");
    refused("extends: gone.yaml", "m.yaml:1:10: extends: there is no file");
    refused("extends: {a: b}", "not a map");
    dir.write("other.yaml", "extends: m.yaml");
    refused("extends: other.yaml", "builds on this file");
    dir.write("list.yaml", "[1]");
    refused("extends: list.yaml", "list.yaml: a model file must be a map");
    refused("extends: llama\nnodes:\n  norm: {epsilon: 1}", "m.yaml:3:10: unknown key 'epsilon'");
  }

  TEST_CASE("models are the same if their graphs are, however they are written") {
    auto const original = built(extended(""));
    for (auto const* change :
         {"with: {unused: 1}", "blocks: {layer: {tag: mine}}",
          "with: {two: 2.0}\nblocks: {layer: {nodes: {act: {factor: two}}}}"}) {
      CHECK_MESSAGE(same_model(original, built(extended(change))), change);
    }
    for (auto const* change :
         {"with: {depth: 3}", "init: {normal: 0.2}", "blocks: {layer: {nodes: {act: {factor: 3}}}}",
          "nodes: {error: {in: [layers, layers]}}", "loss: {only: {node: error, weight: 2}}"}) {
      CHECK_MESSAGE(!same_model(original, built(extended(change))), change);
    }
  }
}
