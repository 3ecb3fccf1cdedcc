#include <cmath>
#include <filesystem>

#include "base_folders.hpp"

// tools/crosscheck recurrent has the folders that Transformers writes.

namespace keel::test {
namespace {

namespace fs = std::filesystem;

constexpr auto sight = "vision_tower.limits";

/// A Gemma 3 in whole/, whose tower for text is base/. The other is one tensor in fp16.
struct MultimodalFolders : BaseFolders {
  MultimodalFolders() {
    make_base("gemma3_text");
    auto const text = json("base/config.json").with("max_position_embeddings", 40);
    dir.write("whole/config.json",
              to_string(Value::map({{"model_type", "gemma3"},
                                    {"text_config", text},
                                    {"vision_config", Value::map({{"patch_size", 14}})}})));
    dir.write("whole/preprocessor_config.json", R"({"size":  3})");
    fs::copy(dir / "base/tokenizer.json", dir / "whole");

    SafetensorsReader const own(dir / "base/model.safetensors");
    std::vector<TensorEntry> entries;
    for (auto const& [name, tensor] : own.tensors())
      entries.push_back({"language_model." + name, DType::f32, tensor.shape});
    entries.push_back({sight, DType::f16, {3}});
    SafetensorsWriter writer(dir / "whole/model.safetensors", entries);
    for (auto const& entry : tensors("base/model.safetensors"))
      writer.append(entry.second, DType::f32);
    writer.append(std::vector{-INFINITY, 0.5F, INFINITY}, DType::f16);
    writer.finish();
  }
};

TEST_SUITE("command.multimodal") {
  TEST_CASE("a multimodal folder trains as its tower for text, and its export keeps the others") {
    MultimodalFolders const folder;
    folder.train({"output.dir=alone"});
    folder.train({"model.from=whole"});
    folder.keel({"export", "alone", "expected"});
    folder.keel({"export", "run", "out"});
    auto const alone = folder.tensors("expected/model.safetensors");
    Tensors expected{{sight, {-INFINITY, 0.5F, INFINITY}}};
    for (auto const& [name, values] : alone) expected["language_model." + name] = values;
    CHECK(folder.tensors("out/model.safetensors") == expected);
    CHECK(SafetensorsReader(folder.dir / "out/model.safetensors").tensors().at(sight).dtype ==
          "F16");
    CHECK(read_whole_file(folder.dir / "out/preprocessor_config.json", 99) == R"({"size":  3})");
    auto const config = folder.json("out/config.json");
    CHECK(config["model_type"] == "gemma3");
    CHECK(config["architectures"] == Value::list({"Gemma3ForConditionalGeneration"}));
    CHECK(config["vision_config"]["patch_size"] == 14);
    CHECK(config["text_config"]["max_position_embeddings"] == 40);
    CHECK_FALSE(fs::exists(folder.dir / "out/keel_model.yaml"));

    fs::rename(folder.dir / "whole", folder.dir / "moved");
    folder.refuses({"export", "run", "again"}, "Name that folder or model with --base");
    folder.refuses({"export", "run", "again", "--base", "base"}, "describes other towers");
    folder.keel({"export", "run", "again", "--base", "moved"});
    CHECK(folder.tensors("again/model.safetensors") == expected);
    folder.keel({"export", "run", "text", "--text-only"});
    CHECK(folder.tensors("text/model.safetensors") == alone);
    CHECK(folder.json("text/config.json")["model_type"] == "gemma3_text");
    CHECK_FALSE(fs::exists(folder.dir / "text/keel_model.yaml"));
  }

  TEST_CASE("an image, another tower for text, and GGUF without a mapping are refused by name") {
    MultimodalFolders const folder;
    folder.dir.write("seen.jsonl", R"({"text": "What is this?", "image": "cat.png"})");
    folder.refuses({"train", "run.yaml", "model.from=whole", "data.train=seen.jsonl"},
                   "The model reads only text");
    auto const text = folder.json("whole/config.json")["text_config"];
    folder.set("whole/config.json", "text_config", text.with("model_type", "gemma2"));
    folder.refuses({"plan", "run.yaml", "model.from=whole"}, "is of the type 'gemma2'");

    folder.train({"model={from: lfm2, with: {hidden: 16, layers: 1, heads: 2, ffn: 8}}"});
    folder.refuses({"export", "run", "out.gguf"}, "Keel writes GGUF for");
  }
}

}  // namespace
}  // namespace keel::test
