#pragma once

#include <memory>

#include "comm/world.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/memory_check.hpp"

// The checks that come before a command touches memory or the disk. All are collective.
namespace keel {

/// Reads the spec on every rank, makes sure that they agree, and sets the watchdog.
std::unique_ptr<Experiment> open_experiment(std::filesystem::path const& spec_file,
                                            std::vector<std::string> const& overrides,
                                            World const& world);
std::unique_ptr<Experiment> open_experiment(std::function<SpecDocument()> const& load,
                                            World const& world);

/// Opens the data on every rank, and tells the user what there is to know about it.
void open_data(Experiment const& experiment, World const& world);

struct Compiled {
  std::unique_ptr<Compiler> compiler;
  Program program;  // this rank's
};

/// How to choose a train.micro_batch that the spec leaves open.
struct MicroBatchChoice {
  std::optional<std::int64_t> preferred = {};  // default: a rank's whole share
  double memory_share = usable_share;
};

/// The plan, once it is verified and known to fit every machine.
Compiled compile_for(Experiment const& experiment, Purpose purpose, World const& world,
                     MicroBatchChoice const& choice = {});

/// Refuses rows of several documents unless the plan can keep those apart.
void require_separate_documents(Experiment const& experiment, Compiler const& compiler);

}  // namespace keel
