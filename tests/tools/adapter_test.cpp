#include <doctest/doctest.h>

#include "../support/project.hpp"
#include "spec/json.hpp"
#include "spec/yaml.hpp"

// tools/crosscheck adapters has those that PEFT wrote.

namespace keel::test {
namespace {

using Words = std::vector<std::string>;

/// A base, a run with LoRA on it, and that run's adapter.
struct AdapterProject : Project {
  explicit AdapterProject(Words const& lora) {
    must_train("first", {"model={from: phi3, with: {hidden: 16, layers: 2, heads: 2, ffn: 12}}",
                         "train.steps=1"});
    succeed({"export", "first", "base"});
    must_train("run", Words{"model={from: base}", "train.steps=3", "optimizer.lr=0.3"} + lora);
    succeed({"export", "run", "adapter", "--adapter"});
  }

  std::string succeed(Words const& words) const {
    auto const result = run(words);
    REQUIRE_MESSAGE(result.status == 0, result.err);
    return result.out;
  }

  double loss(std::string const& model, Words const& more = {}) const {
    auto const figures = succeed(Words{"eval", model, "text.txt", "data.seq_len=8"} + more);
    return parse_json(last_line(figures), "eval")["valid_loss"].number();
  }
};

TEST_SUITE("command.adapter") {
  TEST_CASE("an adapter is the model that was trained, to score, merge, sample and train on") {
    AdapterProject const project(
        {"model.lora={rank: 2, dora: true, rslora: true, targets: [q_proj, v_proj, down_proj]}",
         "model.fresh=norm.weight"});
    auto const trained = doctest::Approx(project.loss("run")).epsilon(1e-5);
    CHECK(project.loss("adapter", {"model.base=base"}) == trained);
    project.succeed({"export", "adapter", "merged", "--base", "base"});
    CHECK(project.loss("merged") == trained);
    CHECK(project.loss("base") != trained);

    Words const greedy = {"--prompt", "1", "--max-tokens", "6", "--temperature", "0"};
    CHECK(project.succeed(Words{"sample", "adapter", "--base", "base"} + greedy) ==
          project.succeed(Words{"sample", "run"} + greedy));
    auto const config = read_json(project.dir / "adapter/adapter_config.json");
    project.dir.write("adapter/adapter_config.json",
                      pretty_json(config.with("base_model_name_or_path", "base")));

    Words const further = {"model={from: adapter}", "train.steps=2"};
    project.must_train("further", further + Words{"train.stop_at=1"});
    project.must_train("further", further);
    auto const before = project.state("run");
    auto const after = project.state("further");
    CHECK(after.at("embed_tokens.weight") == before.at("embed_tokens.weight"));
    CHECK(after.at("norm.weight") != before.at("norm.weight"));
    project.succeed({"export", "further", "again", "--adapter"});
    CHECK(project.loss("again", {"model.base=base"}) ==
          doctest::Approx(project.loss("further")).epsilon(1e-5));
  }

  TEST_CASE("what Keel lacks, and a config that disagrees with the tensors, is refused by name") {
    AdapterProject const project({"model.lora={rank: 2, targets: [o_proj, down_proj]}"});
    auto const config = read_json(project.dir / "adapter/adapter_config.json");
    auto const refusal = [&](char const* change, char const* base = "model.base=base") {
      auto changed = config;
      auto const changes = parse_yaml(change, "change");
      for (auto const& [key, value] : changes.entries()) changed = changed.with(key, value);
      project.dir.write("adapter/adapter_config.json", pretty_json(changed));
      auto const result = project.run({"eval", "adapter", "text.txt", base});
      CHECK(result.status == 2);
      return result.err;
    };
    CHECK(contains(refusal("{lora_bias: true}"), "\"lora_bias\" is true"));
    CHECK(contains(refusal("{peft_type: IA3}"), "\"peft_type\" is \"IA3\""));
    CHECK(contains(refusal("{init_lora_weights: pissa}"), "\"init_lora_weights\""));
    CHECK(contains(refusal("{alpha_pattern: {o_proj: 3}}"), "a scale of its own"));
    CHECK(contains(refusal("{r: 3}"), "lora_A.weight has the shape [2, 16]"));
    CHECK(contains(refusal("{use_dora: true}"), "lora_magnitude_vector is missing"));
    CHECK(contains(refusal("{target_modules: [o_proj]}"), "PEFT would ignore them"));
    CHECK(contains(refusal("{}", "model.base=null"), "names no base"));
    CHECK(contains(refusal("{}", "model.base=first"), "Of a run, give its `keel export`"));
    CHECK(contains(project.run({"eval", "base", "text.txt", "model.base=base"}).err,
                   "model.from is none"));
  }
}

}  // namespace
}  // namespace keel::test
