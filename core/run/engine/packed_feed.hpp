#pragma once

#include <vector>

#include "plan/packing/deal.hpp"
#include "run/engine/engine.hpp"

namespace keel {

/// Lays a step's examples end to end in one rank's rows.
class PackedFeed {
 public:
  /// `rows` is the host memory of each input of the packed graph, and `padding` what fills each of
  /// the model's own.
  PackedFeed(Job const& job, Packing const& packing, Program const& program,
             std::vector<std::span<std::byte>> rows, std::vector<std::int32_t> padding);

  struct Fed {
    std::int64_t tokens = 0;  // of the examples that this rank measured
    Deal deal;
  };
  /// Collective.
  Fed feed(std::int64_t examples, ExampleWriter const& write, DocumentReader const& documents,
           World const& world);

 private:
  using Words = std::vector<std::int32_t>;

  /// The tokens of some examples, in order.
  struct Row {
    std::vector<Words> inputs;  // of the model's own, what they have for each token or example
    std::vector<Place> places;
    Words counted;
    Words firsts;  // of each example
  };

  /// Returns what `write` does.
  std::int64_t append(Row& row, std::int64_t example, ExampleWriter const& write,
                      DocumentReader const& documents);
  std::int64_t width(std::size_t input) const;
  std::span<std::int32_t> memory(int input, int micro_batch) const;
  /// For each of a row's tokens, its index among the distinct ones.
  Words distinct_tokens(Row const& row) const;
  /// `stored` has the index of each of the row's tokens among the stored ones.
  void store(Row const& row, Words const& stored, int micro_batch, Lengths const& lengths) const;

  Job const& job_;
  Packing const& packing_;
  std::int64_t own_row_;
  std::vector<std::span<std::byte>> rows_;
  std::vector<std::int32_t> padding_;
  std::vector<Words> loaded_;  // one padded example
};

}  // namespace keel
