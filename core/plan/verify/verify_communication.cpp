#include <map>

#include "plan/simulate/simulator.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

void verify_communication(std::vector<int> const& representatives, Mesh const& mesh,
                          std::function<Program(int rank)> const& program_of) {
  Simulator simulator(mesh);
  std::map<int, std::vector<int>> traces;  // of each representative's plans
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (representatives[rank] != rank) continue;
    auto const program = program_of(rank);
    for (auto const& plan : program.plans) traces[rank].push_back(simulator.add(plan));
  }
  for (std::size_t plan = 0; plan < traces.at(0).size(); ++plan) {
    std::vector<int> trace_of_rank;
    trace_of_rank.reserve(representatives.size());
    for (auto const rank : representatives) trace_of_rank.push_back(traces.at(rank).at(plan));
    simulator.prove(trace_of_rank);
  }
}

}  // namespace keel
