#pragma once

#include <vector>

#include "spec/spec.hpp"

namespace keel {

struct MeshAxis {
  LayoutDef const* layout = nullptr;
  Value options;
  int degree = 1;
  std::string name = {};  // the layout's, unless that makes several axes
};

/// Ranks are numbered row-major over the axes, so the last axis joins neighbours.
struct Mesh {
  std::vector<MeshAxis> axes;

  int ranks() const;
  std::vector<int> degrees() const;
  std::vector<int> coordinates(int rank) const;
  int rank_at(std::vector<int> const& coordinates) const;
};

Mesh make_mesh(std::vector<Chosen<LayoutDef>> const& layouts, int ranks);

/// A step's examples are cut into equal micro-batches; padding examples fill the last.
struct Batching {
  std::int64_t batch = 1;
  std::int64_t per_rank = 1;   // examples in one forward pass on one rank
  std::int64_t all_ranks = 1;  // the graph's batch dimension
  int micro_batches = 1;
  bool same_bits = false;  // each rank's micro-batch is a leaf; see sharding/leaves.hpp
};

Batching make_batching(Mesh const& mesh, TrainSpec const& train);

}  // namespace keel
