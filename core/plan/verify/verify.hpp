#pragma once

#include <map>
#include <vector>

#include "plan/mesh.hpp"
#include "plan/program.hpp"
#include "plan/simulate/simulator.hpp"

namespace keel {

/// Throws unless every access stays inside its buffer, buffers that are alive together are apart,
/// and no stream touches memory that another may still be using.
void verify_memory(Plan const& plan);

/// Plays all ranks' streams against each other, with no message buffered and every start blocking.
class CommunicationProof {
 public:
  explicit CommunicationProof(Mesh const& mesh) : simulator_(mesh) {}

  /// For each representative. It keeps no program.
  void add(int rank, Program const& program);
  /// Throws if the ranks disagree on a collective or deadlock.
  void prove(std::vector<int> const& representatives) const;

 private:
  Simulator simulator_;
  std::map<int, std::vector<int>> traces_;  // of each representative's plans
};

/// That proof, which asks for each representative's program once.
void verify_communication(std::vector<int> const& representatives, Mesh const& mesh,
                          std::function<Program(int rank)> const& program_of);

}  // namespace keel
