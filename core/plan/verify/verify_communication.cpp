#include "plan/verify/representatives.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

void CommunicationProof::add(int rank, Program const& program) {
  for (auto const& plan : program.plans) traces_[rank].push_back(simulator_.add(plan));
}

void CommunicationProof::prove(std::vector<int> const& representatives) const {
  for (std::size_t plan = 0; plan < traces_.at(0).size(); ++plan) {
    std::vector<int> trace_of_rank;
    trace_of_rank.reserve(representatives.size());
    for (auto const rank : representatives) trace_of_rank.push_back(traces_.at(rank).at(plan));
    simulator_.prove(trace_of_rank);
  }
}

void verify_communication(std::vector<int> const& representatives, Mesh const& mesh,
                          std::function<Program(int rank)> const& program_of) {
  CommunicationProof proof(mesh);
  for (auto const rank : those_that_represent(representatives)) proof.add(rank, program_of(rank));
  proof.prove(representatives);
}

}  // namespace keel
