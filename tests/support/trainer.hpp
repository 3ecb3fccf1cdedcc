#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/world.hpp"
#include "compare.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"

namespace keel::test {

/// The built-in ops and the shipped plugins, loaded once.
std::shared_ptr<Catalog const> shared_catalog();

/// One example's values by input name, converted to the input's dtype. An input that is left out
/// gets random values.
using Example = Tensors;

struct TrainerSetup {
  /// A spec as YAML. `data.train` and `train.steps` may be left out, since the trainer makes its
  /// own examples. Relative paths start at the repository's root.
  std::string spec;
  std::vector<std::string> overrides = {};
  /// A model file as YAML, in place of `model.from`.
  std::string model = {};
  /// Adds a test's own ops, kernels or plugins to a copy of the catalog.
  std::function<void(Registry&)> extend = {};
  /// Default: random, by step and example, with a different share of the labels ignored in each.
  std::function<Example(std::int64_t step, std::int64_t example)> examples = {};
  /// Random values for all weights, biases and gains too. Otherwise as a real run starts.
  bool random_weights = true;
  /// Values for some weights, over the above.
  Tensors weights = {};
  /// Changes the job in a way that no spec can.
  std::function<void(Job&)> adjust = {};

  /// This setup with further overrides.
  TrainerSetup with(std::vector<std::string> const& more) const;
};

/// Trains in this process. All of the world's ranks must make the same calls, and all get the same
/// results unless a method says otherwise.
class Trainer {
 public:
  Trainer(TrainerSetup setup, World const& world);
  ~Trainer();
  Trainer(Trainer const&) = delete;
  Trainer& operator=(Trainer const&) = delete;

  /// Runs the next step. `between` runs once the gradients are ready, before the update.
  StepState step(std::function<void(Engine&)> const& between = {});
  /// Goes on as if that many steps had been made, for a checkpoint that has their state.
  void skip(int steps);
  /// The mean loss, then each metric, on the next step's examples.
  std::vector<double> evaluate();

  Tensors weights() const;
  /// Optimizer state, as "<parameter>:<optimizer>.<slot>".
  Tensors slots() const;
  /// The last step's true gradients, before clipping. Frozen parameters have none.
  Tensors gradients() const;
  Tensors input_gradients() const;

  Experiment const& experiment() const;
  Compiler const& compiler() const;
  Engine& engine() const;
  Program const& program() const;  // this rank's

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// How often this rank runs each kernel in one step.
struct KernelCounts {
  std::map<std::string, int> by_kernel;
  std::map<std::string, int> by_label;  // by Signature::label
  std::map<std::string, int> replays;   // likewise, of replays alone
};
KernelCounts count_kernels(Plan const& plan);

struct Outcome {
  std::vector<double> losses;  // one for each step
  std::vector<StepState> states;
  Tensors first_weights;
  Tensors weights;  // these four after the last step
  Tensors slots;
  Tensors gradients;
  Tensors input_gradients;
  KernelCounts kernels;
  Program program;  // to look at, not to run
};

Outcome train(TrainerSetup const& setup, World const& world, int steps = 1);

}  // namespace keel::test
