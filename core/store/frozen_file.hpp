#pragma once

#include <string>

namespace keel {

class Checkpoint;

/// A run's checkpoints share their files of frozen weights, so one fault would spoil them all. This
/// writes a damaged one again from the model that the run began with, if that gives the very
/// checksum in the manifest. False if it does not, and for any other file.
bool mend_frozen_file(Checkpoint const& checkpoint, std::string const& name);

}  // namespace keel
