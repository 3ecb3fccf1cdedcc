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

  std::int64_t load(std::int64_t example, ExampleWriter const& write,
                    DocumentReader const& documents);
  bool is_counted(std::int64_t token) const;
  Packing::Lengths loaded_size() const;
  std::int32_t* row(int input, int micro_batch) const;
  void clear(int micro_batch, Packing::Lengths lengths) const;
  void place(std::int64_t example, int micro_batch, Packing::Lengths at) const;
  void deal_tokens(int micro_batch, Packing::Lengths lengths, std::int64_t stripes) const;
  void write_places(std::int64_t example, int micro_batch, std::int64_t at) const;

  Job const& job_;
  Packing const& packing_;
  std::int64_t own_row_;
  std::vector<std::span<std::byte>> rows_;
  std::vector<std::int32_t> padding_;
  std::vector<Words> loaded_;                // one padded example
  std::vector<std::int64_t> document_ends_;  // of that example; the last takes in the padding
};

}  // namespace keel
