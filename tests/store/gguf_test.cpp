#include <doctest/doctest.h>

#include <cstring>
#include <keel/half.hpp>
#include <keel/random.hpp>

#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "../support/trainer.hpp"
#include "graph/inheritance.hpp"
#include "graph/model_file.hpp"
#include "spec/json.hpp"
#include "spec/yaml.hpp"
#include "store/gguf_export.hpp"
#include "store/stored_runs.hpp"

// tools/crosscheck gguf runs such files in llama.cpp.

namespace keel::test {
namespace {

/// Reads a whole file, by the format's description.
class ParsedGguf {
 public:
  explicit ParsedGguf(std::string bytes) : bytes_(std::move(bytes)) {
    REQUIRE(bytes_.starts_with("GGUF"));
    REQUIRE(next<std::uint32_t>() == 3);
    auto const tensors = next<std::uint64_t>();
    for (auto left = next<std::uint64_t>(); left > 0; --left) {
      auto const name = text();
      REQUIRE(keys.emplace(name, value(next<std::uint32_t>())).second);
    }
    for (std::uint64_t i = 0; i < tensors; ++i) {
      auto& entry = entries[text()];
      entry.shape.resize(next<std::uint32_t>());
      for (auto size = entry.shape.rbegin(); size != entry.shape.rend(); ++size)
        *size = next<std::int64_t>();
      entry.type = next<std::uint32_t>();
      entry.offset = next<std::size_t>();
    }
    data_ = (at_ + 31) / 32 * 32;
  }

  std::vector<float> floats(std::string const& name) {
    auto const& entry = entries.at(name);
    at_ = data_ + entry.offset;
    std::vector<float> values;
    float scale = 0;
    for (std::int64_t i = 0; i < elements(entry.shape); ++i) {
      if (entry.type == 8 && i % 32 == 0) scale = next<Float16>();
      values.push_back(entry.type == 8 ? scale * static_cast<float>(next<std::int8_t>())
                                       : next<float>());
    }
    return values;
  }

  struct Entry {
    Shape shape;
    std::uint32_t type = 0;
    std::size_t offset = 0;
  };
  std::map<std::string, Value> keys;
  std::map<std::string, Entry> entries;

 private:
  template <class T>
  T next() {
    T read{};
    std::memcpy(static_cast<void*>(&read), bytes_.substr(at_, sizeof read).append(8, 0).data(),
                sizeof read);
    at_ += sizeof read;
    return read;
  }

  std::string text() {
    auto const size = next<std::size_t>();
    return bytes_.substr((at_ += size) - size, size);
  }

  Value value(std::uint32_t type) {
    if (type == 4 || type == 5) return next<std::int32_t>();
    if (type == 6) return static_cast<double>(next<float>());
    if (type == 7) return next<bool>();
    if (type == 8) return text();
    auto const inner = next<std::uint32_t>();
    Value::List items(next<std::size_t>());
    for (auto& item : items) item = value(inner);
    return Value::list(items);
  }

  std::string bytes_;
  std::size_t at_ = 4;
  std::size_t data_ = 0;
};

/// A small model with random weights, and the tokenizer of bytes.
class SmallModel : public TensorSource {
 public:
  explicit SmallModel(std::string const& family, std::string const& with = "{}",
                      std::string const& transforms = "{}") {
    model = {.definition = read_model_file(source_dir() / "models" / (family + ".yaml")),
             .with = parse_yaml(with, "with")
                         .with("vocab", 260)
                         .with("hidden", 32)
                         .with("heads", 4)
                         .with("layers", 1)
                         .with("ffn", 40),
             .seq = 64,
             .transforms = {parse_yaml(transforms, "transforms")},
             .tokenizer = Tokenizer::bytes(),
             .weights = this};
    graph_ = transformed(build_graph(model.definition, {model.with, 1, 4}, *shared_catalog()),
                         model.transforms, model.definition, *shared_catalog());
  }

  std::optional<Shape> shape(std::string const& name) const override {
    auto const* const parameter = find_parameter(graph_, name);
    return parameter ? std::optional(graph_.tensors[parameter->tensor].type.shape) : std::nullopt;
  }

  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    for (float& value : to) value = RandomStream(0, 0, name_key(name)).normal(first++);
  }

  /// Changes stages of the tokenizer.json, and gives it settings.
  SmallModel& with_tokenizer(std::string const& stages, std::string const& config = "{}") {
    auto json = parse_json(Tokenizer::bytes().files().at("tokenizer.json"), "bytes");
    auto const changes = parse_yaml(stages, "stages");
    for (auto const& [key, value] : changes.entries()) json = json.with(key, value);
    model.tokenizer = Tokenizer::from_files(
        {{"tokenizer.json", to_string(json)}, {"tokenizer_config.json", config}}, "tokenizer.json");
    return *this;
  }

  ParsedGguf exported(GgufSettings const& gguf = {}, bool adapter = false) const {
    TempDir const dir;
    try {
      export_gguf(model, *shared_catalog(), {.adapter = adapter}, gguf, dir / "model.gguf");
    } catch (InputError const&) {
      CHECK(std::filesystem::is_empty(dir.path()));
      throw;
    }
    return ParsedGguf(read_file(dir / "model.gguf"));
  }

  TrainedModel model;

 private:
  Graph graph_;
};

constexpr auto turn_tokens =
    "{added_tokens: [{id: 256, content: <s>, special: true}, {id: 257, content: <end>, special: "
    "true}, {id: 258, content: <tag>}]}";

TEST_SUITE("store.gguf") {
  TEST_CASE("Llama's queries are paired, Gemma's gains whole, and Phi's projections joined") {
    std::string const q = "layers.0.self_attn.q_proj.weight";
    SmallModel const llama("llama", "{rope_theta: 500}");
    auto file = llama.exported();
    CHECK(file.keys["llama.rope.freq_base"].kind() == Value::Kind::number);
    CHECK(file.keys["llama.context_length"] == 64);
    CHECK(file.entries["blk.0.ffn_down.weight"].shape == Shape{32, 40});
    CHECK(!file.entries.contains("output.weight"));
    // In the second head of 8 rows, row 3 is the partner of row 1.
    CHECK(file.floats("blk.0.attn_q.weight")[11L * 32] == read_whole(llama, q)[13L * 32]);

    SmallModel const gemma("gemma3_text");
    CHECK(gemma.exported().floats("output_norm.weight")[5] ==
          read_whole(gemma, "norm.weight")[5] + 1);
    CHECK(gemma.exported().floats("blk.0.attn_q.weight") == read_whole(gemma, q));

    SmallModel const phi("phi3");
    CHECK(phi.exported().floats("blk.0.ffn_up.weight")[40L * 32] ==
          read_whole(phi, "layers.0.mlp.up_proj.weight")[0]);
  }

  TEST_CASE("Q8_0 is within half a step, and leaves vectors and ragged rows wider") {
    SmallModel const model("llama");
    auto file = model.exported({GgufType::q8_0});
    CHECK(file.entries["output_norm.weight"].type == 0);
    CHECK(file.entries["blk.0.ffn_down.weight"].type == 1);
    REQUIRE(file.entries["token_embd.weight"].type == 8);
    auto const wanted = read_whole(model, "embed_tokens.weight");
    auto const stored = file.floats("token_embd.weight");
    float worst = 0;
    for (std::size_t block = 0; block < wanted.size(); block += 32) {
      float largest = 0;
      for (auto i = block; i < block + 32; ++i) largest = std::max(largest, std::abs(wanted[i]));
      for (auto i = block; i < block + 32; ++i)
        worst = std::max(worst, std::abs(stored[i] - wanted[i]) * 127 / largest);
    }
    CHECK(worst <= 0.5 + 127.0 / 2048);  // the scale has 11 bits
  }

  TEST_CASE("a setting that llama.cpp would not heed is refused by name") {
    for (auto const& one : std::vector<std::array<char const*, 3>>{
             {"mistral", "{window: 16}", "window: 16"},
             {"llama", "{activation: relu}", "activation: relu"},
             {"llama", "{rope_type: dynamic, rope_factor: 2}", "rope_type: dynamic"},
             {"qwen2", "{rope_factor: 2}", "rope_type: llama3"},
             {"gemma3_text", "{score_divisor: 5}", "score_divisor: 5"},
             {"qwen3_moe", "{normalise: false}", "normalise: false"},
             {"gpt_oss", "{}", "Keel writes GGUF for"},
             {"bert", "{}", "Keel writes GGUF for"}}) {
      check_refused([&] { SmallModel(one[0], one[1]).exported(); }, one[2]);
    }
    SmallModel edited("llama");
    auto const nodes = edited.model.definition["nodes"];
    edited.model.definition =
        edited.model.definition.with("nodes", nodes.with("norm", nodes["norm"].with("eps", 0.5)));
    check_refused([&] { edited.exported(); }, "not quite its llama");
  }

  TEST_CASE("the tokenizer goes along, with its template's variables and its stop tokens") {
    SmallModel model("llama");
    model.with_tokenizer(turn_tokens, R"({"eos_token": "<s>", "chat_template":
        "{% for m in messages %}{{ m.content }}{{ '!' if loud }}<end>{% endfor %}"})");
    model.model.ends = {256, 257};
    model.model.template_variables = Value::map({{"loud", false}});
    auto file = model.exported();
    auto const& types = file.keys["tokenizer.ggml.token_type"].items();
    CHECK(Value::List(types.begin() + 255, types.end()) == Value::List{1, 3, 3, 4, 5});
    CHECK(file.keys["tokenizer.ggml.eos_token_id"] == 256);
    CHECK(file.keys["tokenizer.ggml.eot_token_id"] == 257);
    CHECK(file.keys["tokenizer.ggml.add_bos_token"] == false);
    CHECK(
        file.keys["tokenizer.chat_template"].text().starts_with("{% set loud = false %}\n{% for"));
  }

  TEST_CASE("a tokenizer that llama.cpp would only approximate is refused") {
    auto const refuses = [](char const* stages, char const* message, char const* config = "{}") {
      check_refused([&] { SmallModel("llama").with_tokenizer(stages, config).exported(); },
                    message);
    };
    refuses("{normalizer: {type: Lowercase}}", "whose normalizer is");
    refuses("{pre_tokenizer: {type: ByteLevel, add_prefix_space: true}}", "whose pre_tokenizer is");
    refuses("{added_tokens: [{id: 256, content: <a>, rstrip: true}]}", "\"rstrip\" of the token");
    refuses(
        "{pre_tokenizer: {type: Metaspace, replacement: ▁, prepend_scheme: first, split: false},"
        " model: {type: BPE, vocab: {a: 0}, merges: [], byte_fallback: true}}",
        "Metaspace");
    refuses("{}", "is not one token",
            R"({"chat_template": "{% for m in messages %}{{ m.content }}<end>{% endfor %}"})");
  }

  TEST_CASE("a tokenizer that composes accents needs the word that its text will have them so") {
    SmallModel model("qwen2");
    model.with_tokenizer("{normalizer: {type: NFC}}");
    model.model.ends = {0};
    check_refused([&] { model.exported(); }, "Add --nfc");
    CHECK(model.exported({.text_is_nfc = true}).keys["tokenizer.ggml.model"] == "gpt2");
  }

  TEST_CASE("an adapter has LoRA's matrices alone, at the scale of their rank") {
    SmallModel phi("phi3", "{}", "{lora: {rank: 2, alpha: 6, targets: [q_proj, v_proj]}}");
    auto file = phi.exported({}, true);
    CHECK(file.keys["adapter.lora.alpha"] == 6);
    CHECK(!file.keys.contains("tokenizer.ggml.tokens"));
    REQUIRE(file.entries.size() == 2);
    CHECK(file.entries["blk.0.attn_qkv.weight.lora_a"].shape == Shape{4, 32});
    CHECK(file.floats("blk.0.attn_qkv.weight.lora_b")[64L * 4 + 2] ==
          2 * read_whole(phi, "layers.0.self_attn.v_proj.lora_B.weight")[0]);
    phi.model.template_variables = Value::map({{"loud", true}});
    check_refused([&] { phi.exported({}, true); }, "data.chat_template_kwargs");
    phi.model.transforms.fresh = "norm.*";
    check_refused([&] { phi.exported({}, true); }, "norm.weight was trained in full");
  }
}

}  // namespace
}  // namespace keel::test
