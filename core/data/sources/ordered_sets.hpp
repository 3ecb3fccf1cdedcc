#pragma once

#include "data/collator.hpp"
#include "data/dataset.hpp"
#include "data/sources/example_source.hpp"

// The orders in which examples are drawn.
namespace keel {

/// Each part's own seed, for its permutations and masks.
std::uint64_t seed_of_part(std::uint64_t seed, std::int64_t order);

struct TrainingPart {
  std::shared_ptr<Examples const> examples;
  SourceState state;
};

/// The parts take turns by their weights, and each wraps round by itself. An epoch has as many
/// examples as all together.
std::unique_ptr<TrainingSet> training_set(std::vector<TrainingPart> parts,
                                          std::shared_ptr<Collator const> collator,
                                          std::uint64_t seed, bool shuffle);

/// In file order, with the same masks each time.
std::shared_ptr<Dataset const> validation_set(std::shared_ptr<Examples const> examples,
                                              std::shared_ptr<Collator const> collator,
                                              std::uint64_t seed);

using DatasetParts = std::vector<std::shared_ptr<Dataset const>>;

/// One part after the other.
std::unique_ptr<Dataset> join_datasets(DatasetParts parts);
/// Taking turns, as in training.
std::unique_ptr<Dataset> mix_datasets(DatasetParts parts, std::vector<double> const& weights);

}  // namespace keel
