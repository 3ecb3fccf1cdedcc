#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "plan/compile.hpp"
#include "run/experiment/defaults.hpp"
#include "spec/read_spec.hpp"

namespace keel {

class ChatFormat;
class Dataset;
class Engine;
class TensorSource;
class Tokenizer;
class World;
struct Datasets;
struct ModelSource;

/// A spec with all that it names: plugins, model, tokenizer and data. It needs neither MPI nor
/// Kokkos, and opens the weights, the tokenizer and the data only when they are needed.
class Experiment {
 public:
  Experiment(std::filesystem::path const& spec_file, std::vector<std::string> const& overrides);
  /// Without a catalog, it loads one with the spec's plugins. The defaults are those for `device`,
  /// or else for this build's.
  explicit Experiment(SpecDocument const& document,
                      std::shared_ptr<Catalog const> catalog = nullptr,
                      std::optional<Target::Kind> device = {});
  ~Experiment();
  Experiment(Experiment const&) = delete;
  Experiment& operator=(Experiment const&) = delete;

  Catalog const& catalog() const;
  /// With the defaults filled in, but for train.micro_batch, which depends on the ranks.
  Spec const& spec() const;
  /// The values that were chosen for this job, or taken from the run that it carries on.
  Defaults const& defaults() const;
  ModelSource const& model() const;
  /// The model, with the objective, built for one example.
  Graph const& example_graph() const;

  /// What to compile for that many ranks.
  Job job(int ranks, Target const& target, Purpose purpose = Purpose::train) const;
  /// The same model under other settings, such as one plain rank's.
  Job job(Spec const& variant, int ranks, Target const& target,
          Purpose purpose = Purpose::train) const;

  Tokenizer const& tokenizer() const;
  ChatFormat const& chat_format() const;
  Datasets const& data() const;
  /// `train.steps`, or what `train.epochs` comes to for a run that has seen `examples` in its first
  /// `done` steps.
  std::int64_t steps(std::int64_t done = 0, std::int64_t examples = 0) const;

  /// Whether model() comes from a checkpoint in output.dir, which a resume needs nothing beside.
  bool has_recorded_base() const;
  /// If so, the fingerprint that it keeps of the first weights.
  Value const& recorded_weights() const;
  /// Collective the first time. The weights of the model's folder; null for a model file.
  TensorSource const* stored_weights(World const& world) const;
  /// Collective. The weights that training starts from: the stored ones, and the rest fresh.
  void set_first_weights(Engine& engine) const;

  /// Feeds the examples of a training step, counted from 1. Returns what Engine::feed does. An
  /// objective that samples gets stand-ins for its completions.
  std::int64_t feed(Engine& engine, std::int64_t step) const;
  /// That step's seed, learning rate and number of examples.
  StepInfo step_info(std::int64_t step) const { return step_info(step, steps()); }
  StepInfo step_info(std::int64_t step, std::int64_t last_step) const;

 private:
  void adopt(Defaults const& defaults);
  void fit_seq_len(Value const& stored);

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Its name and options; null for the model's own task as it comes.
Value objective_identity(Experiment const& experiment);

/// Feeds `examples` of a dataset, from `position` on.
std::int64_t feed_dataset(Engine& engine, Dataset const& data, std::int64_t position,
                          std::int64_t examples);

/// An output.dir that can hold no run, whose settings an experiment would take over.
constexpr char const* no_run_folder = "/dev/null";

/// The spec of an experiment that only runs the model of a run folder or a Hugging Face folder.
SpecDocument folder_spec(std::filesystem::path const& folder, std::int64_t batch, std::int64_t seq,
                         std::vector<std::string> const& plugins = {});

}  // namespace keel
