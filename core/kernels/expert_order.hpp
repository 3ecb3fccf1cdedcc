#pragma once

#include <keel/kernel.hpp>
#include <vector>

#include "ops/expert_scratch.hpp"

namespace keel::kernels {

/// A slot is one choice of one token. Sorted by expert and then by number, they make rows.
struct ExpertOrder {
  std::int32_t* slots;   // by row; -1 pads an expert's last tile
  std::int32_t* rows;    // by slot
  std::int32_t* starts;  // each expert's first row, and the end
  Index experts;

  KEEL_INLINE Index slot_at(Index row) const { return row < starts[experts] ? slots[row] : -1; }
};

/// A counting sort, in two kernels.
ExpertOrder sort_by_expert(Launch const& launch, scratch::ExpertScratch const& room,
                           TensorRef const& chosen, Index experts);

/// A GPU's host has to wait for these.
std::vector<std::int32_t> starts_on_host(Launch const& launch, ExpertOrder const& order);

template <class T>
T* part_of_scratch(Launch const& launch, Index offset) {
  return reinterpret_cast<T*>(launch.scratch.data() + offset);
}

}  // namespace keel::kernels
