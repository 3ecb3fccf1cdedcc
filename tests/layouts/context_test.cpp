#include <doctest/doctest.h>
#include <fmt/core.h>

#include "../plan/planning.hpp"
#include "../support/refusal.hpp"
#include "../support/temp_dir.hpp"
#include "step_by_step.hpp"

namespace keel::test {
namespace {

/// Three heads and eleven tokens, which neither two nor four ranks divide.
TrainerSetup family(std::string const& name, std::string const& with) {
  return {.spec = fmt::format("model: {{from: {}, with: {{vocab: 29, hidden: 24, heads: 3, ffn: "
                              "20, layers: 2, {}}}}}\n",
                              name, with) +
                  "data: {seq_len: 11}\ntrain: {batch: 5, micro_batch: 2}\n"
                  "optimizer: {name: momentum, lr: 0.05, clip_norm: 0.8}",
          .weights = name.find("bert") == std::string::npos ? Tensors{} : small_queries(2, 24)};
}

std::string context(int degree) { return fmt::format("parallel.context.degree={}", degree); }

TrainerSetup llama_8b() { return {.spec = read_file(source_dir() / "configs/llama-8b-128k.yaml")}; }

RankSummary on_gpus(TrainerSetup const& setup, int ranks) {
  auto job = job_of(setup, ranks);
  job.target = {Target::Kind::cuda};
  Compiler const compiler(job);
  return summarize(compiler.program(0), job.mesh);
}

}  // namespace

TEST_SUITE("mpi.context") {
  TEST_CASE("context ranks match one rank, with windows, dropout and either kind of position") {
    auto const ranks = World::all().size();
    for (auto const& setup :
         {family("llama", "kv_heads: 1, attention_dropout: 0.2"),
          family("mistral", "kv_heads: 3, window: 4"), family("gpt2", "dropout: 0.2"),
          family("bert", "dropout: 0.2"), family("roberta", "dropout: 0.2"),
          family("bert", "dropout: 0.2, head: classifier")}) {
      CAPTURE(setup.spec);
      check_same_answer(setup, {context(ranks)}, ranks);
      if (ranks == 4) check_same_answer(setup, {context(3), "parallel.data.zero=3"}, 3);
    }
  }

  TEST_CASE("context composes with the other axes, and resumes without them") {
    auto const ranks = World::all().size();
    auto const other = std::to_string(ranks == 4 ? 2 : 1);
    auto const split = context(std::min(ranks, 2));
    for (auto const& setup : {family("llama", "kv_heads: 2").with({"model.with.heads=4"}),
                              family("gpt2", "dropout: 0.2").with({"model.with.heads=2"})}) {
      for (auto layout : std::vector<std::vector<std::string>>{
               {"parallel.data.zero=2", "recompute={name: full, offload: host}"},
               {"parallel.tensor={sequence: true, degree: " + other + "}"},
               {"parallel.tensor.degree=" + other, "recompute={name: full, partition: true}"},
               {"parallel.pipeline={schedule: zero_bubble, degree: " + other + "}"}}) {
        layout.push_back(split);
        check_same_answer(setup, layout, ranks);
      }
      check_same_answer_across(setup, {{split, "parallel.data.zero=1"}, ranks}, {{}, 1});
    }
  }

  TEST_CASE("context composes with experts and with adapters") {
    auto const ranks = World::all().size();
    auto const split = context(std::min(ranks, 2));
    auto const mixture =
        family("mixtral",
               "kv_heads: 1, experts: 4, balance: true, balance_weight: 1, router_z_weight: 0.5");
    check_same_answer(mixture,
                      {split, fmt::format("parallel.expert.degree={}", ranks == 4 ? 2 : 1)}, ranks);
    check_same_answer(family("llama", "kv_heads: 1").with({"model.lora={rank: 3, alpha: 1}"}),
                      {split}, ranks);
  }

  TEST_CASE("saving memory changes no bit under context") {
    auto const setup = family("gpt2", "dropout: 0.2").with({context(World::all().size())});
    CHECK(bit_equal(train(setup.with({"recompute.name=full"}), World::all(), 2).weights,
                    train(setup, World::all(), 2).weights));
  }
}

TEST_SUITE("layouts.context") {
  TEST_CASE("eight ranks plan at most 0.17 of the activations of Llama 8B at length 32,768") {
    auto const activations = [](int ranks) {
      auto const setup =
          llama_8b().with({"data.seq_len=32768", "train.batch=1",
                           fmt::format("parallel={{context: {{degree: {}}}}}", ranks)});
      return on_gpus(setup, ranks).parts[static_cast<int>(Part::activations)];
    };
    CHECK(activations(8) * 100 <= activations(1) * 17);
  }

  TEST_CASE("Llama 8B at length 131,072 fits 64 GPUs of 80 GiB") {
    CHECK(on_gpus(llama_8b(), 64).arenas.device < std::int64_t{76} << 30);
  }

  TEST_CASE("keys and values, and their gradients, travel while a product runs") {
    auto const plan = Compiler(job_of(small_llama({context(2)}), 2)).program(0).plan();
    int messages = 0;
    for (int start = 0; start < std::ssize(plan.instructions); ++start) {
      auto const* sent = std::get_if<Collective>(&plan.instructions[start].action);
      if (sent == nullptr || !keel::matches("layers.1.self_attn.*", sent->label)) continue;
      ++messages;
      bool covered = false;
      for (auto const& next : std::span(plan.instructions).subspan(start)) {
        auto const* wait = std::get_if<Wait>(&next.action);
        if (wait != nullptr && wait->instruction == start) break;
        auto const* call = std::get_if<Call>(&next.action);
        covered = covered || (call != nullptr && call->signature->kernel.starts_with("linear"));
      }
      CHECK_MESSAGE(covered, sent->label);
    }
    CHECK(messages >= 6);
  }

  TEST_CASE("a model that mixes positions in its own way is refused, with the reason") {
    TrainerSetup const setup{
        .spec = "{data: {train: {random: 9}, seq_len: 6}, train: {steps: 1, batch: 2}}",
        .model = R"(
inputs: {input_ids: {dtype: int32, shape: [batch, seq]}, labels: {dtype: int32, shape: [batch, seq]}}
nodes:
  x: {op: embedding, in: input_ids, rows: 9, features: 9}
  mixed: {op: softmax, in: x, axis: 1}
  loss: {op: cross_entropy, in: [mixed, labels]}
loss: loss)"};
    check_refused([&] { Compiler const compiler(job_of(setup.with({context(2)}), 2)); },
                  "cannot deal tokens to 2 ranks, since mixed (softmax) mixes the positions");
  }
}

}  // namespace keel::test
