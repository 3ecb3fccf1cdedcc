#include <cmath>

#include "base_folders.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = BaseFolders::Words;

constexpr auto last_matrix = "model.layers.0.mlp.down_proj.weight";

std::string dtype_in(fs::path const& file) {
  return SafetensorsReader(file).tensors().begin()->second.dtype;
}

}  // namespace

TEST_SUITE("command.base_models") {
  TEST_CASE("an export has its base's type and size, whatever the config claims") {
    BaseFolders const folder;
    folder.make_base("llama", {}, {"--dtype", "bf16"});
    folder.set("base/config.json", "dtype", "float32");
    folder.train({"model.lora={}"});
    folder.train({"model.from=run", "output.dir=next"});
    auto const size = fs::file_size(folder.dir / "base/model.safetensors");
    folder.keel({"export", "run", "adapter", "--adapter"});
    CHECK(dtype_in(folder.dir / "adapter/adapter_model.safetensors") == "F32");
    fs::remove_all(folder.dir / "base");
    for (std::string const run : {"run", "next"}) {
      folder.keel({"export", run, run + "-out"});
      CHECK(dtype_in(folder.dir / (run + "-out/model.safetensors")) == "BF16");
      CHECK(fs::file_size(folder.dir / (run + "-out/model.safetensors")) == size);
      CHECK(folder.json(run + "-out/config.json")["dtype"] == "bfloat16");
    }
  }

  TEST_CASE("a 16-bit export keeps a fine-tune whose steps are below its resolution") {
    for (std::string const type : {"bf16", "fp16"}) {
      BaseFolders const folder;
      folder.make_base("llama", {"model.with.ffn=512"}, {"--dtype", type});
      folder.train({type == "bf16" ? "optimizer.lr=1e-4" : "optimizer.lr=1e-5"});
      folder.keel({"export", "run", "narrow"});
      folder.keel({"export", "run", "exact", "--dtype", "fp32"});
      auto const narrow = folder.tensors("narrow/model.safetensors");
      auto const exact = folder.tensors("exact/model.safetensors");
      // How far the export has come along the change that training made.
      double kept = 0;
      double whole = 0;
      for (auto const& [name, before] : folder.tensors("base/model.safetensors")) {
        auto const& rounded = narrow.at(name);
        auto const& after = exact.at(name);
        for (std::size_t i = 0; i < before.size(); ++i) {
          kept += (rounded[i] - before[i]) * (after[i] - before[i]);
          whole += std::pow(after[i] - before[i], 2);
        }
      }
      CHECK(kept / whole == doctest::Approx(1).epsilon(0.1));
    }
  }

  TEST_CASE("a base that differs in one last element is another base") {
    BaseFolders const folder;
    folder.make_base("llama");
    Words const lora = {"model.lora={}", "train.precision=bf16", "train.batch=2"};
    folder.train(lora, 2);
    fs::copy(folder.dir / "base", folder.dir / "same");
    folder.change_base(last_matrix);
    fs::copy(folder.dir / "base", folder.dir / "other");
    folder.refuses({"export", "run", "out", "--adapter"}, "down_proj.weight is not the run's");
    CHECK(!fs::exists(folder.dir / "out"));
    folder.keel({"export", "run", "out", "--adapter", "--base", "same"});
    folder.refuses(Words{"train", "run.yaml", "model.from=other"} + lora, "model.from.weights");
    folder.train(lora + Words{"model.from=same", "train.steps=3"});

    folder.set("same/config.json", "rope_theta", 7);
    folder.refuses({"export", "run", "next", "--adapter"}, "rope_theta");
  }

  TEST_CASE("an adapter on a run needs a base that has what the run changed") {
    BaseFolders const folder;
    folder.make_base("llama");
    folder.train({"output.dir=whole"});
    folder.train({"model={from: whole, lora: {}}"});
    folder.refuses({"export", "run", "out", "--adapter"}, "is not the run's");
    folder.keel({"export", "whole", "tuned"});
    folder.keel({"export", "run", "out", "--adapter", "--base", "tuned"});

    folder.train({"model.lora={}", "output.dir=lora"});
    folder.train({"model.from=lora", "output.dir=more"});
    folder.keel({"export", "more", "more-out", "--adapter"});
    folder.train({"model.lora={}", "model.with.vocab=300", "output.dir=grown"});
    folder.refuses({"export", "grown", "grown-out", "--adapter"}, "vocab");
    fs::remove_all(folder.dir / "base");
    folder.refuses({"export", "run", "other", "--adapter"}, "no base exists");
    folder.keel({"export", "lora", "lora-out", "--adapter"});
  }

  TEST_CASE(
      "settings that only training needs do not stop an adapter, and a router has PEFT's name") {
    BaseFolders const folder;
    folder.make_base("mixtral", {"model.with.experts=3"});
    folder.train({"model.lora={}", "optimizer.groups=[{match: '*router*', frozen: false}]",
                  "model.with={balance: true, balance_weight: 0.5, router_z_weight: 0.1, "
                  "attention_dropout: 0.1}"});
    folder.keel({"export", "run", "out", "--adapter"});
    CHECK(folder.json("out/adapter_config.json")["modules_to_save"] ==
          Value::list({"model.layers.0.mlp.gate"}));
    folder.keel({"export", "run", "merged"});
    CHECK(folder.tensors("out/adapter_model.safetensors")
              .at("base_model.model.model.layers.0.mlp.gate.weight") ==
          folder.tensors("merged/model.safetensors")
              .at("model.layers.0.block_sparse_moe.gate.weight"));
    folder.train({"model.lora={}", "model.with.active_experts=1", "output.dir=fewer"});
    folder.refuses({"export", "fewer", "other", "--adapter"}, "active_experts");
  }

  TEST_CASE("no export names a local path") {
    BaseFolders const folder;
    folder.make_base("llama");
    auto const here = folder.dir.path().string();
    folder.set("base/config.json", "_name_or_path", here);
    folder.set("base/tokenizer_config.json", "special_tokens_map_file", here + "/map.json");
    folder.train({"model.lora={}"});
    for (auto const& flags : {Words{}, Words{"--adapter"}, Words{"--plain"}}) {
      folder.keel(Words{"export", "run", "out"} + flags);
      for (auto const& file : fs::directory_iterator(folder.dir / "out"))
        CHECK_MESSAGE(!contains(read_file(file), here), file.path().string());
      fs::remove_all(folder.dir / "out");
    }
  }

  TEST_CASE(
      "frozen weights that are damaged are read again from the base, unless that has changed") {
    BaseFolders const folder;
    folder.make_base("llama");
    Words settings = {"model.lora={}", "output.checkpoint_every=1", "train={batch: 2, steps: 4}"};
    int ranks = 0;
    SUBCASE("of a folder") {}
    SUBCASE("of a run") { settings.emplace_back("model.from=first"); }
    SUBCASE("grown, rounded and split") {
      settings = settings +
                 Words{"model.with.vocab=260", "train.precision=bf16", "parallel.tensor.degree=2"};
      ranks = 2;
    }
    folder.train(settings + Words{"output.dir=whole"}, ranks);
    folder.train(settings + Words{"train.stop_at=3"}, ranks);
    auto const frozen = [&](int step) {
      return folder.dir / ("run/checkpoints/step-" + std::to_string(step)) /
             "frozen-00000.safetensors";
    };
    auto const sound = read_file(frozen(3));
    File::open_or_create(frozen(3)).write(std::ssize(sound) - 9, "wrong", 5);
    CHECK(contains(folder.train(settings, ranks).err, "step-3, loaded"));
    for (auto const* name : {"frozen-00000.safetensors", "rank-00000.safetensors"}) {
      CHECK(read_file(folder.dir / "run/checkpoints/step-4" / name) ==
            read_file(folder.dir / "whole/checkpoints/step-4" / name));
    }
    fs::remove(frozen(4));
    folder.keel({"export", "run", "out"});
    CHECK(read_file(frozen(4)) == sound);

    for (int const step : {3, 4}) fs::resize_file(frozen(step), 100);
    folder.change_base("model.norm.weight");
    fs::remove_all(folder.dir / "first");
    folder.refuses({"export", "run", "other"}, "every checkpoint here is damaged");
  }

  TEST_CASE("a key of model.with wakes the folder's own values, and not the model file's") {
    BaseFolders const folder;
    folder.make_base("qwen2", {"model.with.layers=3"});
    folder.set("base/config.json", "max_window_layers", 2);
    for (std::string const from : {"base", "first"}) {
      for (std::string const kind : {"yarn", "dynamic", "llama3"}) {
        INFO(from, " ", kind);
        auto const run = from + kind;
        folder.train({"model.from=" + from, "model.with={rope_type: " + kind + ", rope_factor: 4}",
                      "data.seq_len=30", "output.dir=" + run});
        folder.keel({"export", run, run + "-out"});
        auto const config = folder.json(run + "-out/config.json");
        CHECK((kind == "dynamic"
                   ? config["max_position_embeddings"]
                   : config["rope_scaling"]["original_max_position_embeddings"]) == 12);
      }
    }
    folder.train({"model.with.window=3"});
    folder.keel({"export", "run", "out"});
    CHECK(folder.json("out/config.json")["layer_types"] ==
          Value::list({"full_attention", "full_attention", "sliding_attention"}));
    // The config's count of key heads equals its default, and still does not follow `heads`.
    folder.refuses({"train", "run.yaml", "model.with.heads=4", "output.dir=heads"},
                   "has the shape");
  }

  TEST_CASE("a head that is untied starts as the embedding") {
    BaseFolders const folder;
    folder.make_base("llama");
    for (std::string const from : {"base", "first"}) {
      folder.train(
          {"model={from: " + from + ", with: {tied: false}, lora: {}}", "output.dir=on-" + from});
      folder.keel({"export", "on-" + from, from + "-out"});
      CHECK(folder.tensors(from + "-out/model.safetensors").at("lm_head.weight") ==
            folder.tensors("base/model.safetensors").at("model.embed_tokens.weight"));
    }
  }
}

}  // namespace keel::test
