#include <doctest/doctest.h>

#include <cmath>
#include <keel/random.hpp>
#include <regex>

#include "../data/samples.hpp"
#include "../support/refusal.hpp"
#include "../support/trainer.hpp"
#include "base/values.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "graph/same_model.hpp"
#include "spec/json.hpp"
#include "spec/yaml.hpp"
#include "store/hub_export.hpp"
#include "store/hub_folder.hpp"
#include "store/safetensors.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;

std::vector<float> whole(TensorSource const& source, std::string const& name) {
  std::vector<float> values(elements(source.shape(name).value_or(Shape{0})));
  source.read(name, 0, values);
  return values;
}

Transforms lora_on(Value::List const& targets) {
  auto const lora = Value::map({{"rank", 2}, {"alpha", 6}, {"targets", Value::list(targets)}});
  return {Value::map({{"lora", lora}})};
}

/// A small model with random weights, and the folder that it is exported to.
class Exported : public TensorSource {
 public:
  explicit Exported(std::string const& family, std::string const& with = "{}",
                    ExportSettings const& settings = {}, Transforms const& transforms = {}) {
    TrainedModel model{.definition = read_model_file(source_dir() / "models" / (family + ".yaml")),
                       .with = parse_yaml(with, "with")
                                   .with("vocab", 11)
                                   .with("hidden", 8)
                                   .with("heads", 2)
                                   .with("layers", 2),
                       .transforms = transforms,
                       .weights = this};
    graph = build_graph(model.definition, {model.with, 1, 4}, *shared_catalog());
    graph = transformed(graph, transforms, model.definition, *shared_catalog());
    export_hub_folder(model, *shared_catalog(), settings, folder);
  }

  std::optional<Shape> shape(std::string const& name) const override {
    for (auto const& parameter : graph.parameters) {
      if (graph.tensors[parameter.tensor].name == name)
        return graph.tensors[parameter.tensor].type.shape;
    }
    return std::nullopt;
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    for (float& value : to) value = RandomStream(0, 0, name_key(name)).normal(first++);
  }

  void configure(std::string const& yaml) const {
    auto config = read_json(folder / "config.json");
    auto const changes = parse_yaml(yaml, "changes");
    for (auto const& [key, value] : changes.entries()) config = config.with(key, value);
    dir.write("model/config.json", pretty_json(config));
  }

  /// Stores the tensors again. Those that get one name are joined in the order of their old names.
  void rearrange(std::function<std::string(std::string const&)> const& rename,
                 std::map<std::string, Shape> const& shapes = {}) const {
    std::map<std::string, std::vector<float>> joined;
    std::map<std::string, Shape> all_shapes = shapes;
    SafetensorsReader const stored(folder / "model.safetensors");
    for (auto const& [name, tensor] : stored.tensors()) {
      std::ranges::copy(whole(stored, name), std::back_inserter(joined[rename(name)]));
      all_shapes.try_emplace(rename(name), tensor.shape);
    }
    std::vector<TensorEntry> entries;
    for (auto const& entry : joined)
      entries.push_back({entry.first, DType::f32, all_shapes.at(entry.first)});
    SafetensorsWriter writer(folder / "model.safetensors", entries);
    for (auto const& entry : joined) writer.append(entry.second, DType::f32);
    writer.finish();
  }

  void check_comes_back() const {
    auto const weights = load();
    for (auto const& parameter : graph.parameters) {
      auto const& name = graph.tensors[parameter.tensor].name;
      CHECK_MESSAGE(whole(*weights, name) == whole(*this, name), name);
    }
  }

  Graph loaded_graph() const {
    auto const hub = open_hub_folder(folder);
    return build_graph(read_model_file(hub.model_file), {hub.with, 1, 4}, *shared_catalog());
  }

  std::unique_ptr<TensorSource> load(Value const& fresh = {}) const {
    return open_hub_weights(open_hub_folder(folder), loaded_graph(), fresh);
  }

  Value loaded_parameters(Value const& more = {}) const {
    auto hub = open_hub_folder(folder);
    for (auto const& [key, value] : more.entries()) hub.with = hub.with.with(key, value);
    return model_parameters(read_model_file(hub.model_file), hub.with);
  }

  TempDir dir;
  fs::path folder = dir / "model";
  Graph graph;
};

}  // namespace

TEST_SUITE("store.hub") {
  TEST_CASE("every family comes back from its export, from one file or several") {
    std::pair<char const*, char const*> const models[] = {
        {"gpt2", "{dropout: 0.2, activation: relu}"},
        {"bert", "{tied: false}"},
        {"bert", "{head: classifier, classes: 3}"},
        {"llama", "{kv_heads: 1, rope_factor: 8, rope_theta: 50}"},
        {"qwen2", "{rope_theta: 50}"},
        {"qwen2", "{window: 3, sliding: [false, true], rope_type: dynamic, rope_factor: 2}"},
        {"qwen3", "{head_dim: 6, rope_type: yarn, rope_factor: 4, rope_beta_fast: 8}"},
        {"mistral", "{window: 0, rope_type: linear, rope_factor: 2}"},
        {"gemma3_text", "{sliding: [true, false], rope_type: linear, rope_factor: 8}"},
        {"phi3",
         "{kv_heads: 1, rope_share: 0.5, rope_type: longrope, rope_short_factor: [1], "
         "rope_long_factor: [2]}"},
        {"smollm3", "{rotary: [true, false]}"},
        {"olmo2", "{kv_heads: 1}"},
        {"granite", "{embedding_scale: 12, logit_divisor: 6}"},
        {"mixtral", "{experts: 3, ffn: 6, balance: true}"},
        {"qwen3_moe", "{experts: 3, expert_ffn: 5, routed: [false, true]}"},
        {"olmoe", "{experts: 3, ffn: 6}"},
        {"granitemoe", "{experts: 3, ffn: 6}"},
        {"gpt_oss", "{experts: 3, ffn: 6, swiglu_limit: 2}"},
        {"gpt_oss", "{experts: 3, ffn: 6, window: 0, rope_type: yarn, rope_factor: 4}"},
        {"deepseek_v3", "{experts: 4, ffn: 6, groups: 2, query_rank: 0, interleaved: false}"},
        {"deepseek_v3",
         "{experts: 3, ffn: 6, rope_type: yarn, rope_factor: 4, rope_score_gain: 1}"},
        {"gemma4_text", "{sliding: [false, false], shared_layers: 1, rope_factor: 2}"},
        {"gemma4_text",
         "{mixture: true, experts: 3, ffn: 6, keys_as_values: true, global_kv_heads: 1}"},
        {"modernbert", "{window: 3, mlp_bias: true}"},
        {"modernbert", "{head: tokens, classes: 3}"},
        {"distilbert", "{head: regression}"},
        {"roberta", "{}"},
        {"xlm_roberta", "{head: classifier, classes: 3}"},
        {"qwen", "{ffn: 12}"}};
    for (auto const& model : models) {
      for (std::int64_t const shard_bytes : {2000, 1 << 30}) {
        INFO(std::string(model.first), " ", std::string(model.second));
        Exported const exported(model.first, model.second, {.shard_bytes = shard_bytes});
        CHECK(fs::exists(exported.folder / "model.safetensors.index.json") ==
              (shard_bytes == 2000));
        CHECK(!fs::exists(exported.folder / "keel_model.yaml"));
        CHECK(same_model(exported.loaded_graph(), exported.graph));
        exported.check_comes_back();
      }
    }
  }

  TEST_CASE("GPT-2 is stored as [inputs, outputs], and always with biases") {
    Exported const exported("gpt2", "{bias: false}");
    SafetensorsReader const stored(exported.folder / "model.safetensors");
    CHECK(stored.shape("transformer.h.1.attn.c_attn.weight") == Shape{8, 24});
    CHECK(whole(stored, "transformer.h.1.attn.c_proj.weight")[1] ==
          whole(exported, "h.1.attn.c_proj.weight")[8]);
    CHECK(whole(stored, "transformer.ln_f.bias") == std::vector<float>(8));
  }

  TEST_CASE("one dropout in a spec reaches all that the config gives the same rate") {
    CHECK(Exported("gpt2", "{dropout: 0.1}")
              .loaded_parameters(Value::map({{"dropout", 0}}))["attention_dropout"] == 0);
  }

  TEST_CASE("RoPE is read as Transformers 4 and 5 write it") {
    Exported const exported("llama");
    exported.configure("{rope_theta: 7, rope_parameters: {rope_type: default, rope_theta: 9}}");
    CHECK(exported.loaded_parameters()["rope_theta"] == 9);
    exported.configure(
        "{rope_scaling: {type: llama3, factor: 32, original_max_position_embeddings: 64}}");
    auto const parameters = exported.loaded_parameters();
    CHECK(parameters["rope_theta"] == 7);
    CHECK(parameters["rope_factor"] == 32);
    CHECK(parameters["rope_original_length"] == 64);
  }

  TEST_CASE("what does not fit is an error by name") {
    auto const refused = [](char const* family, std::string const& change,
                            std::string const& message) {
      Exported const exported(family);
      exported.configure(change);
      check_refused([&] { exported.load(); }, message);
    };
    refused("llama", "{rope_scaling: {rope_type: proportional}}",
            R"("rope_scaling" is {"rope_type": "proportional"})");
    refused("llama", "{partial_rotary_factor: 0.5}", "partial_rotary_factor");
    refused("llama", "{quantization_config: {bits: 4}}", "quantization_config");
    refused("llama", "{hidden_act: mish}", R"("hidden_act" is "mish")");
    refused("llama", "{hidden_size: null}", R"("hidden_size" is missing)");
    refused("llama", "{num_attention_heads: 0, head_dim: null}", "config.json");
    refused("llama", "{model_type: mamba}", "'mamba', and Keel has bert, deepseek_v3");
    refused("llama", "{tie_word_embeddings: false, attention_bias: true}",
            "q_proj.bias is missing");
    refused("llama", "{intermediate_size: 5}",
            "gate_proj.weight has the shape [64, 8], but the model needs [5, 8]");
    refused("llama", "{num_hidden_layers: 1}", "no use for the stored tensor model.layers.1.");
    refused("qwen2", "{use_sliding_window: true}", "sliding_window");
    refused("qwen3", "{layer_types: [full_attention, linear_attention]}", "layer_types");
    refused("gemma3_text", "{use_bidirectional_attention: true}", "use_bidirectional_attention");
    refused("llama", "{per_layer_config: {'0': {head_dim: 2}}}", "per_layer_config");
    for (std::string const layers :
         {"{'0': {head_dim: 2}}", "{'1': {sliding_window: 2}}", "{'2': {}}", "{x: {}}", "[1]"})
      refused("gemma4_text", "{per_layer_config: " + layers + "}", "per_layer_config");
    refused("gemma4_text", "{use_bidirectional_attention: all}", "use_bidirectional_attention");
    refused("gemma4_text", "{rope_parameters: {full_attention: {rope_type: yarn}}}",
            "rope_parameters");
    refused("deepseek_v3", "{scoring_func: softmax}", "scoring_func");
    refused("modernbert", "{rope_scaling: {type: linear, factor: 2}}", "rope_scaling");
    refused("mixtral", "{router_jitter_noise: 0.1}", "router_jitter_noise");
    refused("olmoe", "{clip_qkv: 8}", "clip_qkv");
    refused("phi3", "{rope_scaling: {type: linear, factor: 2}}", "rope_scaling");
    refused("phi3", "{num_key_value_heads: 1}", "qkv_proj.weight has the shape [24, 8]");
    refused("qwen2", "{tie_word_embeddings: true}", "the stored tensors differ");
    refused("gpt2", "{tie_word_embeddings: false}", "lm_head.weight is missing");
    refused("bert", "{position_embedding_type: relative_key}", "position_embedding_type");
  }

  TEST_CASE("a window that is null is none, and one that is absent is the family's") {
    Exported const exported("mistral", "{window: 0}");
    CHECK(has_key(read_json(exported.folder / "config.json"), "sliding_window"));
    CHECK(exported.loaded_parameters()["window"] == 0);
    exported.dir.write(
        "model/config.json",
        pretty_json(without(read_json(exported.folder / "config.json"), {"sliding_window"})));
    CHECK(exported.loaded_parameters()["window"] == 4096);
  }

  TEST_CASE("a model that its config could not describe is not exported") {
    check_refused([] { Exported("llama", "{rope_share: 0.5}"); }, "rope_share: 0.5");
    check_refused([] { Exported("qwen2", "{mlp_bias: true}"); }, "mlp_bias: true");
  }

  TEST_CASE("stacked weights keep their order, and their adapters become one") {
    Exported const exported("phi3", "{kv_heads: 1}");
    std::string const attention = "layers.1.self_attn.";
    auto const stacked = whole(SafetensorsReader(exported.folder / "model.safetensors"),
                               "model." + attention + "qkv_proj.weight");
    CHECK(std::vector(stacked.begin() + 64, stacked.begin() + 96) ==
          whole(exported, attention + "k_proj.weight"));

    Exported const adapter("phi3", "{kv_heads: 1}", {.adapter = true},
                           lora_on({"*q_proj", "*v_proj"}));
    SafetensorsReader const stored(adapter.folder / "adapter_model.safetensors");
    auto const b = whole(stored, "base_model.model.model." + attention + "qkv_proj.lora_B.weight");
    REQUIRE(b.size() == 64);
    CHECK(b[12 * 4 + 2] == whole(adapter, attention + "v_proj.lora_B.weight")[0]);
    CHECK(std::count(b.begin(), b.end(), 0.0F) == 64 - 2 * (8 + 4));
    CHECK(read_json(adapter.folder /
                    "adapter_config.json")["alpha_pattern"]["model." + attention + "qkv_proj"] ==
          12);
  }

  TEST_CASE("experts are found fused, as Transformers holds them, and without the model's prefix") {
    using Renaming = std::vector<std::pair<char const*, char const*>>;
    Renaming const apart = {{R"(\.\d\.(gate_proj|up_proj|w1|w3)\.weight)", ".gate_up_proj"},
                            {R"(\.\d\.(down_proj|w2)\.weight)", ".down_proj"},
                            {"block_sparse_moe", "mlp"}};
    Renaming const granite = {{"input_linear.weight", "experts.gate_up_proj"},
                              {"output_linear.weight", "experts.down_proj"},
                              {"router.layer", "router"}};
    for (std::string const family : {"mixtral", "qwen3_moe", "olmoe", "granitemoe"}) {
      INFO(family);
      Exported const exported(family, "{experts: 3, ffn: 6}");
      std::map<std::string, Shape> shapes;
      for (std::string const layer : {"model.layers.0", "model.layers.1"}) {
        shapes[layer + ".mlp.experts.gate_up_proj"] = {3, 12, 8};
        shapes[layer + ".mlp.experts.down_proj"] = {3, 8, 6};
      }
      exported.rearrange(
          [&](std::string name) {
            for (auto const& [from, to] : family == "granitemoe" ? granite : apart)
              name = std::regex_replace(name, std::regex(from), to);
            return name;
          },
          shapes);
      exported.check_comes_back();
      exported.rearrange(
          [](auto const& name) { return name.substr(name.starts_with("model.") ? 6 : 0); });
      exported.check_comes_back();
    }
  }

  TEST_CASE("a tensor under an unknown name is pointed out, and model.fresh is not advised") {
    Exported const exported("llama");
    exported.rearrange(
        [](std::string const& name) { return name == "model.norm.weight" ? "last_norm" : name; });
    check_refused([&] { exported.load(); },
                  "model.norm.weight is missing. The folder has last_norm instead");
    check_refused([] { Exported("phi3").load(Value::list({"*qkv_proj*"})); },
                  "matches no parameter");
  }

  TEST_CASE("LoRA's targets may have Transformers' names") {
    auto const adapted = [](char const* family, char const* target) {
      Exported const exported(family, "{ffn: 4}", {}, lora_on({target}));
      std::string names;
      for (auto const& parameter : exported.graph.parameters) {
        auto const& name = exported.graph.tensors[parameter.tensor].name;
        if (name.starts_with("layers.1.") && name.ends_with(".lora_A.weight"))
          names += name.substr(9, name.size() - 9 - 14) + " ";
      }
      return names;
    };
    CHECK(adapted("phi3", "*qkv_proj") == "self_attn.q_proj self_attn.k_proj self_attn.v_proj ");
    CHECK(adapted("phi3", "gate_up_proj") == "mlp.gate_proj mlp.up_proj ");
    CHECK(adapted("phi3", "*up_proj") == "mlp.up_proj ");
    CHECK(adapted("mixtral", "*w2") == "mlp.experts.down_proj ");
    CHECK(adapted("olmoe", "experts.gate_up_proj") == "mlp.experts.gate_proj mlp.experts.up_proj ");
    check_refused([&] { adapted("llama", "*qkv_proj"); }, "matches no linear");
  }

  TEST_CASE("fresh parameters need not be stored") {
    Exported const exported("gpt2");
    exported.configure("{tie_word_embeddings: false}");
    auto const weights = exported.load(Value::list({"lm_head.*", "ln_f.*"}));
    CHECK(!weights->shape("ln_f.weight"));
    CHECK(weights->shape("wte.weight") == Shape{11, 8});
  }

  TEST_CASE("files may be links, but an index cannot name one outside its folder") {
    Exported const exported("llama", "{}", {.shard_bytes = 2000});
    fs::rename(exported.folder, exported.dir / "blobs");
    fs::create_directory(exported.folder);
    for (auto const& file : fs::directory_iterator(exported.dir / "blobs")) {
      fs::create_symlink("../blobs" / file.path().filename(),
                         exported.folder / file.path().filename());
    }
    CHECK(whole(*exported.load(), "norm.weight") == whole(exported, "norm.weight"));
    std::string const index = "blobs/model.safetensors.index.json";
    exported.dir.write(index,
                       replaced(read_file(exported.dir / index), "\"model-", "\"../blobs/model-"));
    check_refused([&] { exported.load(); }, "leaves the folder");
  }

  TEST_CASE("LoRA is merged, or written under PEFT's names") {
    auto const lora = lora_on({"*q_proj"});
    Exported const merged("llama", "{}", {}, lora);
    std::string const linear = "layers.1.self_attn.q_proj";
    auto const a = whole(merged, linear + ".lora_A.weight");
    auto const b = whole(merged, linear + ".lora_B.weight");
    auto const base = whole(merged, linear + ".weight");
    auto const sum = whole(*merged.load(), linear + ".weight");
    for (int i = 0; i < 64; ++i) {
      auto const product = b[i / 8 * 2] * a[i % 8] + b[i / 8 * 2 + 1] * a[8 + i % 8];
      CHECK(std::abs(sum[i] - base[i] - 3 * product) < 1e-5);
    }

    Exported const adapter("llama", "{}", {.adapter = true}, lora);
    SafetensorsReader const stored(adapter.folder / "adapter_model.safetensors");
    CHECK(stored.tensors().size() == 4);
    CHECK(stored.shape("base_model.model.model." + linear + ".lora_B.weight") == Shape{8, 2});
    CHECK(read_json(adapter.folder / "adapter_config.json")["lora_alpha"] == 6);
    check_refused([] { Exported("llama", "{}", {.adapter = true}); }, "no model.lora");
  }
}

}  // namespace keel::test
