#include <doctest/doctest.h>

#include "../plan/planning.hpp"
#include "../support/refusal.hpp"
#include "../tools/base_folders.hpp"
#include "step_by_step.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/elements.hpp"
#include "sweep.hpp"

namespace keel::test {
namespace {

using Settings = std::vector<std::string>;

/// Two tensor ranks share the attention's matrices by whole blocks, and would cut those of the MLP.
TrainerSetup const qlora{R"(
model: {from: llama, with: {vocab: 31, hidden: 128, heads: 4, ffn: 27, layers: 2},
        lora: {rank: 3, alpha: 1}, quantize: nf4}
data: {train: {random: 8}, seq_len: 5}
train: {batch: 4, steps: 2}
optimizer: {name: sgd, lr: 0.1})"};

TrainerSetup const with_experts = qlora.with(
    {"model.from=mixtral", "model.with.experts=3", "model.with.hidden=24", "model.with.ffn=128"});

bool is_quantised(std::string const& name) { return name.ends_with("_proj.weight"); }

}  // namespace

TEST_SUITE("mpi.quantised") {
  TEST_CASE("QLoRA matches one rank where cuts follow blocks and where they would not") {
    auto const ranks = World::all().size();
    std::vector<Layout> layouts = {{{"parallel.data={zero: 3, bucket: 30KiB}"}, ranks},
                                   {{"parallel.data={zero: 1}", "recompute.name=full"}, ranks}};
    if (ranks % 2 == 0) {
      layouts.push_back(
          {{"parallel={tensor: {degree: 2, sequence: true}, data: {zero: 3}}"}, ranks});
      layouts.push_back({{"parallel={pipeline: {degree: 2}, data: {zero: 3}}"}, ranks});
    }
    for (std::size_t i = 0; i < layouts.size(); ++i)
      check_same_answer_across(qlora, layouts[i], layouts[(i + 1) % layouts.size()]);
    if (ranks % 2 == 0)
      check_same_answer_across(
          with_experts, {{"parallel={expert: {degree: 2}, data: {zero: 3}}"}, ranks}, layouts[0]);
  }
}

TEST_SUITE("mpi.layout_sweep") {
  TEST_CASE("weights in nf4, and state in 8 bits") {
    sweep({.families = {"llama", "gpt2", "mixtral"},
           .overrides = {"model.lora={rank: 3, alpha: 1}", "model.quantize=nf4"}});
    // Smaller matrices would keep their state in fp32.
    sweep({.families = {"llama", "qwen3"},
           .overrides = {"model.lora=null", "model.with.ffn=256",
                         "optimizer={name: adamw, lr: 0.01, state: int8}"}});
  }
}

TEST_SUITE("layouts.quantised") {
  TEST_CASE("QLoRA is LoRA on the values that nf4 keeps, to the bit") {
    for (auto const& setup : {qlora, with_experts, qlora.with({"train.precision=bf16"})}) {
      auto const narrow = train(setup, World::self(), 2);
      auto wide = setup.with({"model.quantize=null"});
      auto const exact = Trainer(wide.with({"train.precision=fp32"}), World::self()).weights();
      for (auto [name, values] : exact) {
        if (!is_quantised(name)) continue;
        round_to({DType::f32, Encoding::nf4}, values);
        CHECK(values != exact.at(name));
        CHECK(values == narrow.weights.at(name));
        wide.weights[name] = values;
      }
      CHECK(narrow.kernels.by_kernel.count("step.decode") == 0);
      CHECK(bit_equal(narrow.gradients, train(wide, World::self(), 2).gradients));
    }
  }

  TEST_CASE("an op that cannot decode gets a decoded copy") {
    auto setup = qlora;
    setup.extend = [](Registry& registry) {
      dynamic_cast<Catalog&>(registry).ops.at("linear").weight =
          AdaptableWeight{.is_product = true};
    };
    auto const copied = train(setup, World::self());
    CHECK(copied.kernels.by_kernel.count("step.decode") == 1);
    CHECK(bit_equal(copied.gradients, train(qlora, World::self()).gradients));
  }

  TEST_CASE("a matrix that a layout would cut through a block stays whole, with a note") {
    Compiler const compiler(job_of(qlora.with({"parallel.tensor.degree=2"}), 2));
    for (auto const& shard : compiler.program(1).state) {
      auto const& graph = compiler.job().graph;
      auto const& name = graph.tensors[graph.parameters[shard.parameter].tensor].name;
      CHECK(shard.format.is_encoded() == is_quantised(name));
      if (!is_quantised(name)) continue;
      CHECK(shard.span.bytes == shard.count / 64 * 36);
      CHECK((shard.count == elements(shard.whole)) == contains(name, "down_proj"));
    }
    REQUIRE(compiler.notes().size() == 1);
    CHECK(contains(compiler.notes()[0], "leaves layers.0.mlp.down_proj.weight and 1 more whole"));
  }

  TEST_CASE("a quantised matrix is not trained") {
    check_refused([] { Trainer(qlora.with({"model.lora=null"}), World::self()); },
                  "q_proj.weight is stored in nf4, and so cannot be trained. Add model.lora");
  }
}

TEST_SUITE("command.quantised") {
  TEST_CASE("a QLoRA run resumes to the bit, mends its frozen file, and exports what it trained") {
    BaseFolders const folders;
    folders.make_base("llama");
    Settings const settings = {"model.lora={}", "model.quantize=nf4", "train.steps=4"};
    folders.train(settings + Settings{"output.dir=whole"});
    folders.train(settings + Settings{"train.stop_at=2"});
    auto const frozen = checkpoints_in(folders.dir / "run").at(0) / "frozen-00000.safetensors";
    File::open_or_create(frozen).write(File::open(frozen).size() - 4, "????", 4);
    CHECK(contains(folders.train(settings).err, "has been written again"));
    folders.keel({"export", "whole", "whole-merged"});
    folders.keel({"export", "run", "merged"});
    folders.keel({"export", "run", "adapter", "--adapter"});
    CHECK(bit_equal(folders.tensors("merged/model.safetensors"),
                    folders.tensors("whole-merged/model.safetensors")));

    auto const loss = [&](std::string const& model) {
      return parse_json(folders.keel({"eval", model, "ids.jsonl"}).out, "eval")["valid_loss"]
          .number();
    };
    CHECK(loss("merged") == doctest::Approx(loss("run")).epsilon(1e-5));
    CHECK(loss("merged") < loss("base"));
    folders.refuses({"train", "run.yaml", "model.lora={}", "train.steps=6"}, "quantize");
  }
}

}  // namespace keel::test
