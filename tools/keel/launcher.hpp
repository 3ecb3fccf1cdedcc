#pragma once

#include <string>
#include <vector>

// --ranks: this process starts MPI's launcher, and stands between it and the terminal. A launcher
// that gets Ctrl-C itself kills its ranks within a second.
namespace keel {

/// Whether a launcher has started this process as a rank.
bool is_launched();

/// In a rank: hears the requests to stop of the process that started it, if one did, and dies with
/// it.
void listen_to_launcher();

/// Runs this program with `words` on that many ranks of this machine, and returns the exit status.
/// If the ranks `save`, a signal asks them to stop, and only a second Ctrl-C kills them.
int launch(int ranks, std::vector<std::string> const& words, bool save);

}  // namespace keel
