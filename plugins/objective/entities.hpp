#pragma once

#include <algorithm>
#include <keel/kernel.hpp>
#include <keel/op.hpp>
#include <keel/registry.hpp>

// Finds entities in tags such as B-PER, I-PER and O, as conlleval does.
namespace keel::objectives {

struct Tag {
  float type;    // 0 outside any entity
  float opens;   // 1 for B, S and U
  float closes;  // 1 for E, L, S and U
};

/// The fields of a Tag for each class; empty unless the names are of such a scheme.
inline Value::List entity_scheme(std::vector<std::string> const& classes) {
  std::vector<std::string> types;
  Value::List table;
  for (auto const& name : classes) {
    if (name == "O") {
      table.insert(table.end(), 3, 0.0);
      continue;
    }
    if (name.find_first_of("BIESLU") != 0 || (name.size() > 1 && name[1] != '-' && name[1] != '_'))
      return {};
    types.push_back(name.substr(1));
    table.emplace_back(
        static_cast<double>(std::ranges::find(types, types.back()) - types.begin() + 1));
    table.emplace_back(name.find_first_of("BSU") == 0 ? 1.0 : 0.0);
    table.emplace_back(name.find_first_of("ELSU") == 0 ? 1.0 : 0.0);
  }
  return table;
}

KEEL_INLINE bool is_border(Tag before, Tag tag) {
  return tag.type != before.type || tag.opens != 0 || before.closes != 0;
}

/// From the scores [batch, words, classes], each word's true class plus 1 or else 0, and the Tags:
/// each example's entities that are right, predicted and true.
inline void count_entities(Launch const& launch) {
  auto const* scores = data<float>(launch.inputs[0]);
  auto const* classes = data<std::int32_t>(launch.inputs[1]);
  auto const* tags = static_cast<Tag const*>(launch.inputs[2].data);
  auto* counts = data<float>(launch.outputs[0]);
  Index const words = launch.inputs[0].type.shape[1];
  Index const width = launch.inputs[0].type.shape[2];
  for_each(
      launch, "count_entities", launch.inputs[0].type.shape[0], KOKKOS_LAMBDA(Index example) {
        Tag guess_before{0, 0, 0};
        Tag truth_before{0, 0, 0};
        bool agree = false;  // on the entity so far
        float right = 0;
        float predicted = 0;
        float wanted = 0;
        for (Index word = example * words; word < (example + 1) * words; ++word) {
          if (classes[word] <= 0) continue;
          Index best = 0;
          for (Index i = 1; i < width; ++i)
            best = scores[word * width + i] > scores[word * width + best] ? i : best;
          Tag const guess = tags[best];
          Tag const truth = tags[classes[word] - 1];
          bool const guess_turns = is_border(guess_before, guess);
          bool const truth_turns = is_border(truth_before, truth);
          right += agree && guess_turns && truth_turns ? 1 : 0;
          predicted += guess_turns && guess.type != 0 ? 1 : 0;
          wanted += truth_turns && truth.type != 0 ? 1 : 0;
          if (guess_turns || truth_turns)
            agree = guess_turns && truth_turns && guess.type == truth.type && truth.type != 0;
          guess_before = guess;
          truth_before = truth;
        }
        counts[3 * example] = right + (agree ? 1.0F : 0.0F);
        counts[3 * example + 1] = predicted;
        counts[3 * example + 2] = wanted;
      });
}

inline void add_count_entities(Registry& registry) {
  auto const infer = [](OpSite const& site) {
    return std::vector<TensorType>{{DType::f32, {site.inputs[0].shape[0], 3}, 1}};
  };
  registry.add(OpDef{.name = "count_entities", .min_inputs = 3, .max_inputs = 3, .infer = infer});
  registry.add_kernel("count_entities", count_entities);
}

}  // namespace keel::objectives
