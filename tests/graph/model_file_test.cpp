#include "../support/mutate.hpp"
#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "lookup.hpp"
#include "store/transforms.hpp"

using namespace keel;
using namespace keel::test;

namespace {

/// A model from x to a loss on its node y.
std::string around(std::string const& nodes, std::string const& rest = "") {
  return "nodes: {" + nodes +
         ", loss: {op: mean, in: y}}\nloss: loss\n"
         "inputs: {x: {dtype: float, shape: [batch, 4]}}\n" +
         rest;
}

Graph load(std::string const& text, char const* with = "{}", DType precision = DType::f32) {
  auto graph = build_graph(parse_yaml(text, "m"), {parse_yaml(with, "spec"), 2, {}, precision},
                           op_catalog());
  check_graph(graph);
  return graph;
}

void refuses(std::string const& text, char const* message, char const* with = "{}") {
  check_refused([&] { load(text, with); }, message);
}

std::string const dense =
    "blocks: {dense: {in: h, with: {n: 4}, tag: inner, out: fc, nodes: {fc: {op: linear, in: h, "
    "features: n, tag: own}}}}\n";

}  // namespace

TEST_SUITE("graph.model_file") {
  TEST_CASE("nodes may come in any order") {
    auto const graph =
        load(around("y: {op: relu, in: b}, b: {block: dense, in: a}, a: {op: tanh, in: x}", dense));
    CHECK(graph.units == Texts{"a", "b", "y", "loss"});
    CHECK(graph.layers == 1);
    CHECK(node_named(graph, "b.fc").layer == 0);
    CHECK(node_named(graph, "y").layer == -1);
  }

  TEST_CASE("a node that a block captures comes before it") {
    auto const graph =
        load(around("y: {block: b, in: x, repeat: 2}, c: {op: constant, value: [1, 2, 3, 4]}",
                    "blocks: {b: {in: h, out: m, nodes: {t: {op: tanh, in: h}, m: {op: multiply, "
                    "in: [t, c]}}}}"));
    CHECK(graph.units == Texts{"c", "y.0", "y.1", "loss"});
    CHECK(inputs_of(graph, "y.1.m") == Texts{"y.1.t", "c"});
  }

  TEST_CASE("repetition, with its index, its own weights or shared ones") {
    auto const own = load(
        around("y: {block: dense, in: x, repeat: 2, with: {n: 5 + index}, tag: outer}", dense));
    CHECK(parameter_names(own) == Texts{"y.0.fc.weight", "y.1.fc.weight"});
    CHECK(shape_of(own, "y.1.fc.weight") == Shape{6, 5});
    CHECK(node_named(own, "y.1.fc").tags == Texts{"outer", "inner", "own"});
    auto const shared = load(around("y: {block: dense, in: x, repeat: 3, shared: true}", dense));
    CHECK(parameter_names(shared) == Texts{"y.fc.weight"});
    CHECK(inputs_of(shared, "y.2.fc") == Texts{"y.1.fc", "y.fc.weight"});
    CHECK(shared.layers == 3);
    CHECK(inputs_of(load(around("y: {block: dense, in: x, repeat: 0}", dense)), "loss") ==
          Texts{"x"});
  }

  TEST_CASE("outputs by name, by number and all at once") {
    std::string const block =
        "blocks: {two: {in: [a, b], out: {first: s, second: a}, nodes: {s: {op: add, in: [a, "
        "b]}}}}";
    auto const graph =
        load(around("p: {op: split, in: x, parts: 2}, t: {block: two, in: p, repeat: 2}, y: {op: "
                    "concat, in: [t.second, t.0, p.1]}",
                    block));
    CHECK(inputs_of(graph, "t.1.s") == Texts{"t.0.s", "p"});
    CHECK(inputs_of(graph, "y") == Texts{"t.0.s", "t.1.s", "p/1"});
  }

  TEST_CASE("optional parts") {
    auto const text = around(
        "a: {op: linear, in: x, features: 4}, n: {op: rms_norm, in: a if deep else x, if: norm}, "
        "y: {op: act, in: n}",
        "with: {deep: true, norm: deep, act: relu}");
    CHECK(parameter_names(load(text)) == Texts{"a.weight", "n.weight"});
    CHECK(inputs_of(load(text, "{norm: false}"), "y") == Texts{"a"});
    auto const bare = load(text, "{deep: no, act: tanh}");
    CHECK(bare.parameters.empty());
    CHECK(node_named(bare, "y").op->name == "tanh");
  }

  TEST_CASE("a weight that only a metric reads is frozen") {
    auto const graph =
        load(around("y: {op: linear, in: x, features: 1}, probe: {op: linear, in: x, features: 1}",
                    "metrics: {size: probe}"));
    CHECK_FALSE(parameter_named(graph, "y.weight").frozen);
    CHECK(parameter_named(graph, "probe.weight").frozen);
  }

  TEST_CASE("init comes from the nearest place that has one") {
    auto const graph =
        load(around("a: {block: dense, in: x, init: {uniform: 2}}, b: {op: linear, in: a, "
                    "features: 4, bias: true, init: {bias: {constant: 3}}},"
                    "y: {op: layer_norm, in: b, init: {constant: 4}}",
                    dense + "init: {normal: 1}"));
    auto const has = [&](char const* name, Init::Kind kind, double value) {
      auto const init = parameter_named(graph, name).init;
      return init.kind == kind && init.value == value;
    };
    CHECK(has("a.fc.weight", Init::Kind::uniform, 2));
    CHECK(has("b.weight", Init::Kind::normal, 1));
    CHECK(has("b.bias", Init::Kind::constant, 3));
    CHECK(has("y.weight", Init::Kind::constant, 4));
    CHECK(has("y.bias", Init::Kind::constant, 0));
  }

  TEST_CASE("in 16 bits, inputs and the loss stay fp32 and nodes keep their names") {
    auto const graph =
        load(around("y: {op: linear, in: x, features: 4, bias: true}"), "{}", DType::bf16);
    CHECK(graph.tensors[graph.inputs[0].tensor].type.dtype == DType::f32);
    CHECK(inputs_of(graph, "y") == Texts{"y/cast", "y.weight"});
  }

  TEST_CASE("mistakes") {
    refuses(around("y: {op: linaer, in: x}"),
            "m:1:17: unknown op 'linaer' in y. Did you mean 'linear'?");
    refuses(around("y: {op: linear, in: x, featurs: 1}"),
            "unknown key 'featurs' in y. Did you mean 'features'?");
    refuses(around("y: {op: linear, in: x, features: 5 / 2}"),
            "y.features must be a whole number, not 2.5");
    refuses(around("y: {op: scale, in: x, factor: batch}"), "unknown name 'batch'");
    refuses(around("y: {op: relu, in: xx}"), "unknown node or input 'xx'. Did you mean 'x'?");
    refuses(around("y: {op: relu, in: [x, x]}"), "it takes 1 input, but `in` gives 2");
    refuses(around("y: {op: relu, in: a}, a: {op: relu, in: y}"),
            "cycle, each needing the next: y -> a -> y");
    refuses(around("a: {op: linear, in: x, features: 3}, y: {op: add, in: [a, x]}"),
            "m:1:46: y (add): shapes [2, 3] and [2, 4]");
    refuses(around("norm: {op: rms_norm, in: x}, y: {op: relu, in: x}"),
            "m:1:9: nothing uses the node 'norm'");
    refuses(around("y: {op: relu, in: x, split: row}"), "cannot have split 'row'");
    refuses(around("y: {op: relu, in: x, init: {normal: 1}}"), "no parameter of its own");
    refuses(around("a: {op: rms_norm, in: x}, y: {op: rms_norm, in: a, weight: a.wieght}"),
            "a has no output or parameter 'wieght'. Did you mean 'weight'?");
    refuses(around("y: {block: dens, in: x}", dense), "Did you mean 'dense'?");
    refuses(around("y: {block: dense, in: x, with: {m: 1}}", dense), "unknown key 'm' in y.with");
    refuses(around("y: {block: dense, in: x, shared: true}", dense), "`shared` needs `repeat`");
    refuses(around("y: {block: dense, in: x, repeat: 2, shared: true, with: {n: 3}}", dense),
            "the repetitions share y.fc.weight");
    refuses(around("y: {op: constant, value: 1}"), "has no batch");
    refuses(around("y: {op: reshape, in: x, shape: [batch, seq]}"), "data.seq_len is required");
    auto const sized =
        around("y: {op: linear, in: x, features: a}", "with: {a: b, b: 2}\nrequire: b % 2 == 0");
    refuses(sized, "spec:1:5: the model requires b % 2 == 0, but b is 3.", "{b: 3}");
    refuses(sized, "spec:1:5: model.with.b must be a number", "{b: wide}");
    refuses(sized, "spec:1:2: unknown key 'c' in model.with", "{c: 1}");
    refuses(sized, "parameters are defined by each other: a -> b -> a", "{b: a}");
  }

  TEST_CASE("limits") {
    refuses(around("y: {block: b, in: x}",
                   "blocks: {b: {in: h, out: y, nodes: {y: {block: b, in: h}}}}"),
            "Does a block contain itself?");
    refuses(around("y: {block: dense, in: x, repeat: 1e9}", dense), "at most 100000");
    refuses(around("y: {block: b, in: x, repeat: 1000}",
                   "blocks: {b: {in: h, out: y, nodes: {y: {block: c, in: h, repeat: 1000}}}, c: "
                   "{in: h, out: h, nodes: {}}}"),
            "limit of 100000 nodes");
    refuses(around("y: {op: linear, in: x, features: [2 ** 30, 2 ** 30]}"),
            "more than 2^48 elements");
  }

  TEST_CASE("a mangled model file is refused, or gives a sound graph") {
    std::mt19937 random(4);
    int accepted = 0;
    for (auto const* name : {"encoder.yaml", "two-streams.yaml"}) {
      auto const seed = read_file(source_dir() / "configs/models" / name);
      auto const with_lora = [](Graph const& graph) {
        return transformed(graph, {Value::map({{"lora", Value::map({})}})}, {}, *shared_catalog());
      };
      REQUIRE(check_model_text(seed, with_lora));
      for (int i = 0; i < 200; ++i) {
        auto const text = mutated(seed, random);
        CAPTURE(text);
        CHECK_NOTHROW(accepted += check_model_text(text, with_lora) ? 1 : 0);
      }
    }
    CHECK(accepted > 10);
    CHECK(accepted < 300);
  }
}
