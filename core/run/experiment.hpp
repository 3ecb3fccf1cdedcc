#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "plan/compile.hpp"

namespace keel {

class Dataset;
class Engine;
class Tokenizer;
struct ModelSource;

/// A spec with all that it names: plugins, model, tokenizer and data. It needs neither MPI nor
/// Kokkos, and opens the weights, the tokenizer and the data only when they are asked for.
class Experiment {
 public:
  /// Reads a spec file and loads its plugins.
  Experiment(std::filesystem::path const& spec_file, std::vector<std::string> const& overrides);
  /// From a spec already parsed, with the overrides applied. Without a catalog, it loads one.
  explicit Experiment(Value const& document, std::shared_ptr<Catalog const> catalog = nullptr);
  ~Experiment();
  Experiment(Experiment const&) = delete;
  Experiment& operator=(Experiment const&) = delete;

  Catalog const& catalog() const;
  Spec const& spec() const;
  ModelSource const& model() const;

  /// What to compile for that many ranks.
  Job job(int ranks, Target const& target, Purpose purpose = Purpose::train) const;
  /// The same model under other settings, such as one plain rank's.
  Job job(Spec const& variant, int ranks, Target const& target,
          Purpose purpose = Purpose::train) const;

  /// Null if the model takes no text.
  Tokenizer const* tokenizer() const;
  Dataset const& train_data() const;
  /// Null without `data.valid`.
  Dataset const* valid_data() const;
  /// `train.steps`, or what `train.epochs` comes to.
  std::int64_t steps() const;

  /// The weights that training starts from: loaded from the model's folder, or fresh.
  void set_first_weights(Engine& engine) const;
  /// Feeds the examples of a training step, counted from 1. Returns what Engine::feed does.
  std::int64_t feed(Engine& engine, std::int64_t step) const;
  /// That step's seed, learning rate and number of examples.
  StepInfo step_info(std::int64_t step) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace keel
