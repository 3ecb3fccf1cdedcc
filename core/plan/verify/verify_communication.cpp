#include <map>

#include "plan/simulate/player.hpp"
#include "plan/verify/verify.hpp"

namespace keel {

void verify_communication(std::vector<int> const& representatives, Mesh const& mesh,
                          std::function<Program(int rank)> const& program_of) {
  Player player(mesh);
  std::map<int, std::vector<int>> playlists;  // of each representative's plans
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (representatives[rank] != rank) continue;
    auto const program = program_of(rank);
    for (auto const* plan : {&program.train, &program.evaluate, &program.predict, &program.count}) {
      if (*plan) playlists[rank].push_back(player.add(**plan));
    }
  }
  for (std::size_t plan = 0; plan < playlists.at(0).size(); ++plan) {
    std::vector<int> playlist_of_rank;
    playlist_of_rank.reserve(representatives.size());
    for (auto const rank : representatives) playlist_of_rank.push_back(playlists.at(rank).at(plan));
    player.prove(playlist_of_rank);
  }
}

}  // namespace keel
