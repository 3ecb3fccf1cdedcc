// Any choice for the activations of any graph give the same bits, in buffers that never collide.

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <random>
#include <set>

#include "../support/trainer.hpp"

namespace keel::test {
namespace {

/// Writes a model whose tensors are all [batch, seq, 6], so that any may feed any op.
class ModelWriter {
 public:
  explicit ModelWriter(unsigned seed) : random_(seed) {}

  std::string model() {
    std::string text = R"(
inputs:
  x: {dtype: float, shape: [batch, seq, 6], grad: true}
  z: {dtype: float, shape: [batch, seq, 6]}
  y: {dtype: float, shape: [batch, seq, 6]}
  labels: {dtype: int32, shape: [batch, seq]}
blocks:
  layer:
    in: [a, b]
    nodes:
)";
    std::vector<std::string> inside = {"a", "b"};
    text += nodes(inside, 3 + below(8), "      ");
    text += fmt::format("      left: {{op: add, in: [a, {}]}}\n", inside.back());
    text += fmt::format("      right: {{op: multiply, in: [b, {}]}}\n", any_of(inside));
    text += "    out: [left, right]\nnodes:\n";
    text += "  first: {op: linear, in: x, features: 6, split: column}\n";
    auto const repeat = 1 + below(3);
    text += fmt::format("  layers: {{block: layer, in: [first, z], repeat: {}, shared: {}}}\n",
                        repeat, below(3) == 0);
    text += "  joined: {op: add, in: [layers.left, layers.right]}\n";
    std::vector<std::string> outside = {"first", "layers.right", "joined"};
    text += nodes(outside, below(4), "  ");
    text += fmt::format("  last: {{op: add, in: [joined, {}]}}\n", outside.back());
    text += below(2) == 0 ? "  loss: {op: mse, in: [last, y]}\n"
                          : "  head: {op: linear, in: last, features: 7, split: vocab}\n"
                            "  loss: {op: cross_entropy, in: [head, labels]}\n";
    return text + "loss: loss\n";
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }
  std::string any_of(std::vector<std::string> const& names) { return names[below(names.size())]; }

  std::string nodes(std::vector<std::string>& names, std::size_t count, char const* indent) {
    // In these, N is the new node's name, and A and B are earlier tensors.
    static std::vector<std::vector<std::string>> const kinds = {
        {"N: {op: linear, in: A, features: 6, bias: true, split: column}"},
        {"N: {op: linear, in: A, features: 6, split: row}"},
        {"N: {op: gelu, in: A}"},
        {"N: {op: tanh, in: A}"},
        {"N: {op: sigmoid, in: A}"},
        {"N: {op: relu, in: A}"},
        {"N: {op: scale, in: A, factor: 0.7}"},
        {"N: {op: dropout, in: A, rate: 0.3}"},
        {"N: {op: layer_norm, in: A}"},
        {"N: {op: rms_norm, in: A}"},
        {"N: {op: add, in: [A, B]}"},
        {"N_gate: {op: tanh, in: B}", "N: {op: multiply, in: [A, N_gate]}"},
        {"N: {op: swiglu, in: [A, B]}"},
        {"N_both: {op: concat, in: [A, B]}", "N: {op: linear, in: N_both, features: 6}"},
        {"N_q: {op: linear, in: A, features: [2, 4]}", "N_k: {op: linear, in: B, features: [2, 4]}",
         "N_r: {op: rope, in: N_q}",
         "N_o: {op: attention, in: [N_r, N_k, N_q], causal: true, dropout: 0.2}",
         "N: {op: linear, in: N_o, features: 6}"},
    };
    std::string text;
    std::set<std::string> unread;
    for (std::size_t i = 0; i < count; ++i) {
      auto const name = fmt::format("n{}", i);
      auto const a = below(3) == 0 ? any_of(names) : names.back();
      auto const b = any_of(names);
      for (auto const& line : kinds[below(kinds.size())]) {
        text += indent;
        for (char const c : line)
          text += c == 'N' ? name : c == 'A' ? a : c == 'B' ? b : std::string(1, c);
        text += '\n';
        if (line.find('A') != std::string::npos) unread.erase(a);
        if (line.find('B') != std::string::npos) unread.erase(b);
      }
      names.push_back(name);
      unread.insert(name);
    }
    if (unread.size() < 2) return text;
    // A model file may not have nodes that nothing reads.
    text += fmt::format("{}rest: {{op: add, in: [{}]}}\n", indent, fmt::join(unread, ", "));
    names.emplace_back("rest");
    return text;
  }

  std::mt19937 random_;
};

RecomputeDef random_strategy(unsigned seed) {
  return {.name = "random", .choose = [seed](RecomputeProblem const& problem) {
            std::mt19937 random(seed);
            auto const tenths_replayed = 1 + random() % 9;
            RecomputeChoice choice;
            for (auto const& activation : problem.activations) {
              auto& policy = choice.emplace_back();
              policy.recompute = random() % 10 < tenths_replayed && activation.node >= 0;
              policy.space = static_cast<Space>(random() % 3);
              policy.partition = random() % 3 == 0 ? "tensor" : "";
            }
            return choice;
          }};
}

std::vector<Span> spans_of(Instruction const& instruction) {
  if (auto const* copy = std::get_if<Copy>(&instruction.action)) return {copy->from, copy->to};
  if (auto const* sum = std::get_if<Collective>(&instruction.action)) return {sum->from, sum->to};
  auto const& call = std::get<Call>(instruction.action);
  auto spans = call.inputs;
  spans.insert(spans.end(), call.outputs.begin(), call.outputs.end());
  spans.push_back(call.scratch);
  return spans;
}

/// Two buffers that share bytes while both are alive, or nothing. It works out lifetimes from the
/// instructions, and shares no code with the allocator or the verify pass.
std::string collision(Plan const& plan) {
  auto const end = static_cast<int>(plan.instructions.size());
  std::vector<int> first(plan.buffers.size(), end);
  std::vector<int> last(plan.buffers.size(), -1);
  for (int at = 0; at < end; ++at) {
    auto const* wait = std::get_if<Wait>(&plan.instructions[at].action);
    for (auto const& span : spans_of(plan.instructions[wait != nullptr ? wait->instruction : at])) {
      if (span.buffer < 0) continue;
      first[span.buffer] = std::min(first[span.buffer], at);
      last[span.buffer] = at;
    }
  }
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      auto const& a = plan.buffers[i];
      auto const& b = plan.buffers[j];
      bool const used = (a.persistent || last[i] >= 0) && (b.persistent || last[j] >= 0);
      bool const together =
          a.persistent || b.persistent || (first[i] <= last[j] && first[j] <= last[i]);
      bool const share =
          std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
      if (used && together && share && a.space == b.space) return a.name + " and " + b.name;
    }
  }
  return {};
}

}  // namespace

TEST_SUITE("mpi.scenarios") {
  TEST_CASE("random policies on random graphs") {
    auto const world = World::all();
    char const* const wanted = std::getenv("KEEL_RANDOM_GRAPHS");
    unsigned const graphs = wanted != nullptr ? std::stoul(wanted) : 30;
    std::size_t replays = 0;
    for (unsigned seed = 0; seed < graphs; ++seed) {
      bool const staged = seed % 5 == 4 && world.size() > 1;
      int const tensor = world.size() >= (staged ? 4 : 2) ? 2 : 1;
      TrainerSetup setup{.spec = fmt::format("data: {{seq_len: 5}}\n"
                                             "train: {{batch: 6, micro_batch: {}, precision: {}}}\n"
                                             "parallel:\n"
                                             "  pipeline: {{degree: {}}}\n"
                                             "  data: {{zero: {}}}\n"
                                             "  tensor: {{degree: {}, sequence: {}}}\n",
                                             1 + seed % 3, seed % 4 == 3 ? "bf16" : "fp32",
                                             staged ? 2 : 1, seed / 2 % 4, tensor, seed % 2 == 1),
                         .model = ModelWriter(seed).model()};
      INFO("seed ", seed, "\n", setup.spec, setup.model);
      auto const reference = train(setup, world);
      for (unsigned choice = 0; choice < 2; ++choice) {
        setup.extend = [&](Registry& registry) {
          registry.add(random_strategy(2 * seed + choice));
        };
        auto const outcome = train(setup.with({"recompute.name=random"}), world);
        CHECK(bit_equal(outcome.gradients, reference.gradients));
        CHECK(bit_equal(outcome.input_gradients, reference.input_gradients));
        CHECK(collision(outcome.program.plan()) == "");
        replays += outcome.kernels.replays.size();
      }
    }
    CHECK(replays > graphs);
  }
}

}  // namespace keel::test
