#include "sweep.hpp"

#include <doctest/doctest.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <keel/random.hpp>
#include <random>

#include "../plan/planning.hpp"
#include "device/runtime.hpp"
#include "same_bits.hpp"
#include "step_by_step.hpp"

namespace keel::test {
namespace {

struct Family {
  std::string name;

  bool is_encoder() const { return name.ends_with("bert") || name == "roberta"; }
  bool has_experts() const {
    return name == "mixtral" || name == "gpt_oss" || name == "deepseek_v3" ||
           name.find("moe") != std::string::npos;
  }
  bool shares_heads() const {
    return name != "gpt2" && name != "qwen" && name != "deepseek_v3" && !is_encoder();
  }
};

/// Settings that bring out what is particular to a family.
std::map<std::string, std::string> const particulars = {
    {"qwen3", ", rope_type: yarn, rope_factor: 4, rope_original_length: 64"},
    {"mistral", ", window: 3"},
    {"gemma3_text", ", window: 4, logit_cap: 3, sliding: '[i % 2 == 0 for i in range(layers)]'"},
    {"phi3", ", head_dim: 8, rope_share: 0.5, residual_dropout: 0.1"},
    {"smollm3", ", rotary: '[i != 1 for i in range(layers)]'"},
    {"granite", ", embedding_scale: 3, branch_scale: 0.5, logit_divisor: 2"},
    {"mixtral", ", experts: 4, balance: true, balance_weight: 0.5"},
    {"qwen3_moe", ", experts: 5, routed: '[i != 1 for i in range(layers)]'"},
    {"olmoe", ", experts: 6, active_experts: 3, router_z_weight: 0.1"},
    {"gpt_oss", ", experts: 4, window: 3"},
    {"deepseek_v3",
     ", query_rank: 7, kv_rank: 9, plain_dim: 6, rope_dim: 4, value_dim: 3, experts: 6, groups: 3, "
     "active_groups: 2, balance: true"},
    // Unscaled, its scores of random heads are so far apart that 16 bits would say nothing.
    {"gemma4_text",
     ", score_divisor: 16, window: 4, layer_embedding: 15, sliding: '[i % 2 == 0 for i in "
     "range(layers)]', "
     "shared_layers: layers - 2, double_wide: true"},
    {"modernbert", ", window: 3, pooling: mean"},
    {"granitemoe", ", experts: 3, active_experts: 2, balance: true"}};

// Seeds take these in turn, so twenty in a row meet every pair.
constexpr std::array optimizers{"name: adamw", "name: muon", "name: sgd",
                                "name: momentum, nesterov: true", "name: adam"};
constexpr std::array precisions{"fp32", "bf16", "fp32", "fp16"};

/// One seeded combination of a model, its settings and a layout.
class Combination {
 public:
  Combination(Family family, int seed, int most_ranks, Sweep const& cases)
      : family_(std::move(family)), random_(seed), same_bits_(cases.same_bits) {
    auto const degrees = choose_mesh(most_ranks, 4, {1, 2, 3, 4});
    stages_ = degrees.stages;
    tensor_ = degrees.tensor;
    choose_experiment(seed);
    setup = setup.with(cases.overrides);
    if (cases.adapt) cases.adapt(setup, vocab_, seq_len_);
    layout = choose_layout(degrees);
    auto next = choose_mesh(most_ranks, stages_, {1, tensor_});
    while (same_bits_ && most_ranks > 1 && next.ranks() == degrees.ranks())
      next = maybe() ? choose_mesh(most_ranks, stages_, {1}) : Degrees{};
    next_layout = choose_layout(next);
  }

  TrainerSetup setup{"{data: {train: {random: 1000}}, train: {steps: 3}}"};
  Layout layout;
  Layout next_layout;  // to resume in

 private:
  struct Degrees {
    int stages = 1;
    int replicas = 1;  // these two make the data axis
    int shards = 1;
    int tensor = 1;
    int context = 1;

    int ranks() const { return stages * replicas * shards * tensor * context; }
  };

  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool maybe() { return between(0, 1) == 1; }
  char const* one_of(std::vector<char const*> const& choices) {
    return choices[between(0, static_cast<int>(choices.size()) - 1)];
  }

  Degrees choose_mesh(int most_ranks, int most_stages, std::vector<int> const& tensor_degrees) {
    for (;;) {
      Degrees degrees{between(1, most_stages), between(1, 2), between(1, 4),
                      tensor_degrees[between(0, static_cast<int>(tensor_degrees.size()) - 1)],
                      maybe() ? between(2, 3) : 1};
      if (same_bits_) degrees.tensor = degrees.context = 1;
      if (degrees.ranks() <= most_ranks && degrees.ranks() >= std::min(2, most_ranks))
        return degrees;
    }
  }

  void choose_experiment(int seed) {
    auto const& model = family_.name;
    auto const kv_heads = tensor_ * between(1, 2);
    bool const grouped = family_.shares_heads();
    auto const heads = kv_heads * (grouped ? between(1, 2) : 1);
    auto const hidden = heads * (heads < 4 ? 16 : 6);
    auto const dropout = maybe() ? 0.2 : 0.0;
    auto with =
        fmt::format("vocab: {}, hidden: {}, heads: {}, ffn: {}, layers: {}, attention_dropout: {}",
                    vocab_, hidden, heads, between(17, 30), 2 * stages_, dropout);
    with += fmt::format(", tied: {}", maybe());
    if (particulars.contains(model)) with += particulars.at(model);
    if (grouped) with += fmt::format(", kv_heads: {}", kv_heads);
    if (model == "gpt2" || family_.is_encoder())
      with += fmt::format(", positions: 16, dropout: {}", dropout);
    if (family_.is_encoder() && model != "modernbert")
      setup.weights = small_queries(2 * stages_, hidden, seed);
    if (family_.is_encoder() && maybe()) with += ", head: classifier, classes: 5";
    std::string const precision = precisions[seed % precisions.size()];
    setup.overrides = {
        fmt::format("model={{from: {}, with: {{{}}}}}", model, with),
        fmt::format("data.seq_len={}", seq_len_),
        // Some batches are long enough for a pipeline to loop.
        fmt::format("train.batch={}", between(0, 3) == 0 ? between(20, 40) : between(3, 9)),
        fmt::format("train.seed={}", seed),
        // High enough for a stale weight to show above the precision's rounding.
        fmt::format("optimizer={{{}, lr: {}}}",
                    optimizers[same_bits_ ? 0 : seed % optimizers.size()],
                    precision == "fp32" ? 0.01 : 0.05),
        "train.precision=" + precision,
    };
    if (same_bits_)
      setup = setup.with({"train.same_bits=true", fmt::format("train.leaf={}", between(1, 3))});
    if (maybe()) setup.overrides.emplace_back("optimizer.clip_norm=0.8");
    // Random adapters at the default scale would saturate attention, and magnify all rounding.
    if (between(0, 5) == 0) setup.overrides.emplace_back("model.lora={rank: 3, alpha: 1}");
  }

  /// Halfway between what replaying every layer and keeping everything take. Asking `auto` for its
  /// least would make it plan every candidate.
  std::int64_t tight_budget(Layout const& chosen) const {
    auto const peak = [&](std::string const& recompute) {
      auto job = job_of(setup.with(chosen.overrides).with({recompute}), chosen.ranks);
      job.target = this_target();
      std::int64_t most = 0;
      for (auto const& rank : summarize(Compiler(job)).ranks)
        most = std::max(most, rank.arenas.device);
      return most;
    };
    auto const budget = (peak("recompute.name=full") + peak("recompute.name=none")) / 2;
    CHECK(peak(fmt::format("recompute.budget={}", budget)) <= budget);
    return budget;
  }

  Layout choose_layout(Degrees const& degrees) {
    Layout chosen{{}, degrees.ranks()};
    auto const add = [&](std::string setting) { chosen.overrides.push_back(std::move(setting)); };
    add(fmt::format("parallel.data={{zero: {}}}", between(0, 3)));
    if (family_.has_experts() && !same_bits_) {
      add(fmt::format("parallel.expert.degree={}", degrees.shards));
    } else if (degrees.replicas > 1) {
      add(fmt::format("parallel.data.shard_degree={}", degrees.shards));
    }
    if (degrees.context > 1) add(fmt::format("parallel.context.degree={}", degrees.context));
    add(fmt::format("data.pack={}", degrees.context > 1 || maybe()));
    add(fmt::format("parallel.data.overlap={}", maybe()));
    add(fmt::format("parallel.data.bucket={}", one_of({"2KiB", "9KiB", "32MiB"})));
    add(fmt::format("parallel.tensor={{degree: {}, sequence: {}}}", degrees.tensor, maybe()));
    add(fmt::format("parallel.pipeline={{degree: {}, chunks: {}}}", degrees.stages, between(1, 2)));
    add(fmt::format("parallel.pipeline.schedule={}", one_of({"1f1b", "zero_bubble"})));
    if (between(0, 2) > 0) add(fmt::format("train.micro_batch={}", maybe() ? 1 : between(2, 3)));
    std::string const strategy = one_of(
        {"recompute.name=none", "recompute.name=full",
         "recompute={name: full, granularity: core_attn}",
         "recompute={name: refined, keep: 'flash_attn:-1,mlp_row_ln:1,attention_column_ln:2'}",
         "recompute.name=auto"});
    add(strategy);
    add(fmt::format("recompute.offload={}", one_of({"none", "none", "host", "disk"})));
    add(fmt::format("recompute.partition={}", maybe()));
    add(fmt::format("optimizer.offload={}", one_of({"none", "none", "host", "disk"})));
    if (strategy.ends_with("auto")) {
      auto const all = World::all();
      auto const budget = all.rank() == 0 ? tight_budget(chosen) : 0;
      add("recompute.budget=" + all.broadcast(std::to_string(budget)));
    }
    return chosen;
  }

  Family family_;
  std::mt19937 random_;
  bool same_bits_;
  int vocab_ = between(20, 45);
  int seq_len_ = between(5, 13);
  int stages_ = 1;
  int tensor_ = 1;
};

}  // namespace

void sweep(Sweep const& cases) {
  auto const setting = [](char const* name, std::size_t usual) {
    auto const* const text = std::getenv(name);
    return text != nullptr ? std::stoi(text) : static_cast<int>(usual);
  };
  auto const most_ranks = World::all().size();
  // Each feature gets layouts of its own.
  std::uint64_t key = 0;
  for (auto const& setting_of_feature : cases.overrides) key += name_key(setting_of_feature);
  for (int seed = setting("KEEL_SWEEP_FROM", 0);
       seed < setting("KEEL_SWEEP", cases.families.size()); ++seed) {
    CAPTURE(seed);
    Combination const drawn({cases.families[seed % cases.families.size()]},
                            static_cast<int>(key % 1000) * 10'000 + 1001 * most_ranks + seed,
                            most_ranks, cases);
    (cases.same_bits ? check_same_bits_across : check_same_answer_across)(drawn.setup, drawn.layout,
                                                                          drawn.next_layout);
  }
}

}  // namespace keel::test
