#pragma once

#include <memory>

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"

// The checks that come before a command touches memory or the disk. All are collective.
namespace keel {

/// Reads the spec on every rank, makes sure that they agree, and sets the watchdog.
std::unique_ptr<Experiment> open_experiment(std::filesystem::path const& spec_file,
                                            std::vector<std::string> const& overrides,
                                            World const& world);

/// Opens the data on every rank, and tells the user what there is to know about it.
void open_data(Experiment const& experiment, World const& world);

std::unique_ptr<Compiler> compile_for(Experiment const& experiment, Purpose purpose,
                                      World const& world);

/// Refuses rows of several documents unless the plan can keep those apart.
void require_separate_documents(Experiment const& experiment, Compiler const& compiler);

/// This rank's program, once the plan is verified and known to fit every machine.
Program checked_program(Compiler const& compiler, World const& world);

}  // namespace keel
