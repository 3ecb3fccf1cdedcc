#include <cmath>

#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "graph/inheritance.hpp"
#include "lookup.hpp"
#include "store/transforms.hpp"

using namespace keel;
using namespace keel::test;

namespace {

Graph shipped(std::string const& name, char const* with = "{}") {
  auto graph = build_graph(read_model_file(source_dir() / "models" / (name + ".yaml")),
                           {parse_yaml(with, "spec"), 2, 8}, op_catalog());
  check_graph(graph);
  return graph;
}

Graph with_lora(Graph const& model, char const* targets, char const* fresh = "null") {
  auto const lora = parse_yaml("{rank: 4, alpha: 8}", "").with("targets", parse_yaml(targets, ""));
  auto graph = transformed(model, {Value::map({{"lora", lora}}), parse_yaml(fresh, "spec")}, {},
                           *shared_catalog());
  check_graph(graph);
  return graph;
}

constexpr auto smollm2 =
    "{vocab: 49152, hidden: 576, ffn: 1536, layers: 30, heads: 9, kv_heads: 3}";

}  // namespace

TEST_SUITE("graph.shipped_models") {
  TEST_CASE("parameter counts are the published models'") {
    CHECK(trained_elements(shipped("gpt2")) == 124'439'808);
    CHECK(
        trained_elements(shipped(
            "gpt2", "{vocab: 65, hidden: 128, layers: 4, heads: 4, positions: 64, bias: false}")) ==
        804'096);
    CHECK(trained_elements(shipped("bert")) == 109'514'298);
    CHECK(trained_elements(shipped("bert", "{head: classifier}")) == 109'483'778);
    CHECK(trained_elements(shipped("llama", smollm2)) == 134'515'008);
    CHECK(trained_elements(shipped("llama",
                                   "{vocab: 32000, hidden: 8192, ffn: 28672, layers: 80, heads: "
                                   "64, kv_heads: 8, tied: false}")) == 68'976'648'192);
    CHECK(trained_elements(shipped("qwen2",
                                   "{vocab: 151936, hidden: 896, ffn: 4864, layers: 24, heads: 14, "
                                   "kv_heads: 2, tied: true}")) == 494'032'768);
    CHECK(trained_elements(shipped(
              "qwen", "{vocab: 151936, hidden: 4096, ffn: 11008, layers: 32, heads: 32}")) ==
          7'721'324'544);
    CHECK(trained_elements(shipped("qwen3",
                                   "{vocab: 151936, hidden: 1024, ffn: 3072, layers: 28, heads: "
                                   "16, kv_heads: 8, head_dim: 128, tied: true}")) == 596'049'920);
    CHECK(trained_elements(shipped("granitemoe",
                                   "{vocab: 49155, hidden: 1024, ffn: 512, layers: 24, heads: 16, "
                                   "kv_heads: 8, experts: 32}")) == 1'334'628'352);
    CHECK(trained_elements(shipped("modernbert")) == 149'655'232);
    CHECK(trained_elements(shipped("distilbert")) == 66'985'530);
    CHECK(
        trained_elements(shipped("gpt_oss",
                                 "{vocab: 201088, hidden: 2880, ffn: 2880, layers: 36, heads: 64, "
                                 "kv_heads: 8, head_dim: 64, experts: 128}")) == 116'829'156'672);
    CHECK(trained_elements(shipped("roberta")) == 124'697'433);
  }

  TEST_CASE("each layer of each model has every tag") {
    for (std::string const name :
         {"gpt2",        "llama",       "bert",       "qwen",      "qwen2",      "qwen3",
          "mistral",     "gemma3_text", "phi3",       "smollm3",   "olmo2",      "granite",
          "roberta",     "mixtral",     "qwen3_moe",  "olmoe",     "granitemoe", "gpt_oss",
          "deepseek_v3", "gemma4_text", "modernbert", "distilbert"}) {
      CAPTURE(name);
      auto const graph = shipped(name, "{layers: 2}");
      REQUIRE(graph.layers == 2);
      std::set<std::string> tags;
      for (auto const& node : graph.nodes) {
        if (node.layer == 1) tags.insert(node.tags.begin(), node.tags.end());
      }
      CHECK(tags == std::set<std::string>{"attention_column_ln", "attention_row_ln", "flash_attn",
                                          "mlp_column_ln", "mlp_row_ln", "full_attn", "core_attn"});
      CHECK(graph.logits >= 0);
    }
  }

  TEST_CASE("GPT-2's splits fall on whole heads, and its scales follow the layer") {
    auto const graph = shipped("gpt2", "{layers: 2, scale_by_layer: true}");
    CHECK(shape_of(graph, "h.0.attn.c_attn.weight") == Shape{3, 12, 64, 768});
    auto const& packed = parameter_named(graph, "h.0.attn.c_attn.weight");
    CHECK((packed.split_hint == 1 && packed.rows == 2304));
    auto const& output = parameter_named(graph, "h.0.attn.c_proj.weight");
    CHECK((output.split_hint == 1 && output.rows == 768 && output.init.value == 0.01));
    CHECK(node_named(graph, "h.1.attn.attend").attrs["scale"] == 1.0 / 16);
    check_refused([] { shipped("gpt2", "{heads: 5}"); },
                  "spec:1:9: the model requires heads > 0 and hidden % heads == 0, but heads is 5 "
                  "and hidden is 768.");
  }

  TEST_CASE("BERT's head decides its task, labels and metrics") {
    auto const masked = shipped("bert", "{layers: 1}");
    CHECK((masked.task->name == "masked_lm" && masked.metrics.empty()));
    CHECK(masked.tensors[masked.inputs.back().tensor].type == TensorType{DType::i32, {2, 8}, 2});
    auto const classifier = shipped("bert", "{layers: 1, head: classifier}");
    CHECK(
        (classifier.task->name == "classification" && classifier.metrics.at(0).name == "accuracy"));
    CHECK(classifier.tensors[classifier.inputs.back().tensor].type ==
          TensorType{DType::i32, {2}, 1});
    CHECK(shipped("bert", "{layers: 1, causal: true}").task->name == "causal_lm");
  }

  TEST_CASE("LoRA trains its adapters and what is fresh, and nothing else") {
    auto const base = shipped("llama", smollm2);
    CHECK(trained_elements(with_lora(base, "['*q_proj']")) == 30 * 4 * (576 + 576));
    CHECK(trained_elements(with_lora(base, "['*q_proj']", "['norm.*']")) ==
          30 * 4 * (576 + 576) + 576);
    auto const graph = with_lora(base, "null");
    CHECK(trained_elements(graph) ==
          30 * 4 * (2 * (576 + 576) + 2 * (576 + 192) + 3 * (576 + 1536)));
    std::string const attention = "layers.3.self_attn.";
    CHECK(shape_of(graph, attention + "k_proj.lora_B.weight") == Shape{3, 64, 4});
    CHECK(parameter_named(graph, attention + "k_proj.lora_B.weight").split_hint == 0);
    CHECK(parameter_named(graph, attention + "k_proj.lora_A.weight").split_hint == -1);
    CHECK(shape_of(graph, attention + "o_proj.lora_A.weight") == Shape{4, 9, 64});
    CHECK(parameter_named(graph, attention + "o_proj.lora_A.weight").split_hint == 1);
    CHECK(parameter_named(graph, attention + "o_proj.lora_A.weight").init.value ==
          1 / std::sqrt(576.0));
    CHECK(node_named(graph, attention + "o_proj/lora_B").tags ==
          node_named(base, attention + "o_proj").tags);
    CHECK(node_named(graph, attention + "o_proj/lora_scale").attrs["factor"] == 2);
    check_refused([&] { with_lora(base, "['*q_prj']"); },
                  "'*q_prj' matches no linear. Did you mean '*q_proj'?");
    check_refused([&] { with_lora(base, "[lm_head]"); },
                  "lm_head uses embed_tokens.weight as its weight");
  }
}
