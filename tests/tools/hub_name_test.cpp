#include <cstdlib>

#include "base_folders.hpp"

namespace keel::test {
namespace {

namespace fs = std::filesystem;
using Words = BaseFolders::Words;

/// Copies what it is asked for from base/ into the cache, and logs its arguments.
constexpr auto stand_in_for_hf = R"(#!/bin/sh
echo "$*" >>calls
if [ -f complaint ]; then cat complaint >&2; exit 1; fi
model=$HF_HUB_CACHE/models--some--Model
mkdir -p "$model/refs" "$model/snapshots/abc"
printf abc >"$model/refs/main"
shift 2
for file; do
  if [ -f "base/$file" ]; then cp "base/$file" "$model/snapshots/abc"; fi
done
echo "$model/snapshots/abc"
)";

struct Hub : BaseFolders {
  Hub() {
    make_base("llama");
    dir.write("base/chat_template.jinja", "{{ messages[0].content }}");
    dir.write("base/pytorch_model.bin", "");
    fs::permissions(dir.write("bin/hf", stand_in_for_hf), fs::perms::owner_all);
    auto const* const path = std::getenv("PATH");
    environment.push_back("PATH=" + (dir / "bin").string() + ":" + (path != nullptr ? path : ""));
  }

  int calls() const {
    return fs::exists(dir / "calls") ? occurrences(read_file(dir / "calls"), "\n") : 0;
  }

  fs::path snapshot = dir / "hub/models--some--Model/snapshots/abc";
  Words plan = {"plan", "run.yaml", "model.from=some/Model", "--json"};
};

}  // namespace

TEST_SUITE("command.hub_names") {
  TEST_CASE("a name is downloaded once for all ranks, and its weights only when they are needed") {
    Hub const hub;
    CHECK(!parse_json(hub.keel(hub.plan).out, "plan")["ranks"].is_null());
    CHECK(fs::exists(hub.snapshot / "chat_template.jinja"));
    CHECK(!fs::exists(hub.snapshot / "model.safetensors"));
    fs::remove_all(hub.dir / "hub");

    Words const lora = {"model={from: some/Model, lora: {}}"};
    hub.train(lora + Words{"train.batch=2"}, 2);
    CHECK(hub.calls() == 1 + 2);
    CHECK(!fs::exists(hub.snapshot / "pytorch_model.bin"));
    hub.train(lora + Words{"output.dir=again"});
    CHECK(hub.calls() == 1 + 2);

    hub.keel({"export", "again", "adapter", "--adapter"});
    auto const config = hub.json("adapter/adapter_config.json");
    CHECK((config["base_model_name_or_path"] == "some/Model" && config["revision"] == "abc"));
    fs::remove_all(hub.dir / "hub");
    CHECK(contains(hub.train(lora + Words{"output.dir=again", "train.steps=3"}).err,
                   "resuming from"));
    CHECK(hub.calls() == 1 + 2);
  }

  TEST_CASE("a cached revision is completed, and serves as it is if the Hub is out of reach") {
    Hub const hub;
    hub.dir.write("hub/models--some--Model/refs/main", "abc");
    fs::create_directories(hub.snapshot);
    for (auto const* name : {"config.json", "model.safetensors"})
      fs::copy(hub.dir / "base" / name, hub.snapshot);
    hub.dir.write("complaint", "Error: Local entry not found. Connection refused");
    hub.train({"model.from=some/Model", "train.batch=2", "output.dir=offline"}, 2);
    CHECK(hub.calls() == 1);

    fs::remove(hub.dir / "complaint");
    hub.keel(hub.plan);
    CHECK(fs::exists(hub.snapshot / "chat_template.jinja"));
    CHECK(occurrences(read_file(hub.dir / "calls"), "--revision abc") == 2);
    fs::remove(hub.snapshot / "chat_template.jinja");
    hub.keel(hub.plan);
    CHECK(fs::exists(hub.snapshot / "chat_template.jinja"));
  }

  TEST_CASE("the files of weights are those that the index names") {
    Hub const hub;
    auto const tensors = hub.tensors("base/model.safetensors");
    Value::Map homes;
    for (auto const& entry : tensors) homes.emplace_back(entry.first, "part-1.safetensors");
    hub.dir.write("base/model.safetensors.index.json",
                  to_string(Value::map({{"weight_map", Value::map(homes)}})));
    fs::rename(hub.dir / "base/model.safetensors", hub.dir / "base/consolidated.safetensors");
    hub.refuses({"train", "run.yaml", "model.from=some/Model"}, "no part-1.safetensors");
    fs::copy(hub.dir / "base/consolidated.safetensors", hub.dir / "base/part-1.safetensors");
    hub.train({"model.from=some/Model"});
    CHECK(!fs::exists(hub.snapshot / "consolidated.safetensors"));
  }

  TEST_CASE("a download that fails says why, and what to do") {
    Hub hub;
    for (auto const& [complaint, advice] : std::map<std::string, std::string>{
             {"\x1b[31mError: Model 'some/Model' not found.\x1b[0m\nHint: none",
              "' not found.\nCheck the name"},
             {"Error: Access denied. Model 'some/Model' requires approval.", "accept its terms"},
             {"Error: Local entry not found. Cannot reach it: offline mode is enabled.",
              "cannot be reached"}}) {
      hub.dir.write("complaint", complaint);
      hub.refuses(hub.plan, advice);
    }
    auto const before = hub.calls();
    hub.refuses({"plan", "run.yaml", "model.from=lama"}, "Did you mean 'llama'?");
    hub.refuses({"plan", "run.yaml", "model.from=--token"}, "none of Keel's models");
    hub.refuses({"plan", "run.yaml", "model.from=first/typo"}, "no folder");
    CHECK(hub.calls() == before);
    hub.environment.back() = "PATH=" + (hub.dir / "base").string();
    hub.refuses(hub.plan, "pip install huggingface_hub");
  }
}

}  // namespace keel::test
