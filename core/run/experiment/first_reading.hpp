#pragma once

#include <optional>
#include <string>

#include "data/dataset.hpp"

// Release 0.1.0 misread some data, so its runs have fingerprints that their unchanged files no
// longer give.
namespace keel {

class Checkpoint;
class Experiment;

/// A checkpoint's file that says how its data was read. Those of 0.1.0 have none.
constexpr char const* reading_file = "reading.json";
std::string reading_record(Datasets const& data);

/// For a checkpoint whose fingerprint of data.train is not the experiment's: a warning if a
/// correction explains that, or nothing if the data has changed.
std::string explain_new_fingerprint(Checkpoint const& checkpoint, Experiment const& experiment);

/// The checkpoint in output.dir that knows the run's characters, if it took them from a table that
/// it read as plain text. Else empty.
std::filesystem::path first_characters(Spec const& spec);

/// For data that is now refused: the data as the run in output.dir has been reading it, if any has.
std::optional<Datasets> data_as_first_read(Experiment const& experiment,
                                           std::string const& refusal);

}  // namespace keel
