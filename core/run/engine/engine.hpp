#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/measures.hpp"
#include "plan/compile.hpp"

namespace keel {

class Decoder;
class Profiler;
class TensorSource;
class World;

/// Writes example `example` of a step into `rows`, which has one row for each of Graph::inputs.
/// Returns how many tokens it has, without padding.
using ExampleWriter =
    std::function<std::int64_t(std::int64_t example, std::span<std::span<std::byte> const> rows)>;

/// The lengths of the documents that lie end to end in an example. Without one, each example is
/// taken to be as long as its row.
using DocumentReader = std::function<std::vector<std::int64_t>(std::int64_t example)>;

/// One rank's program, with its memory, ready to run. The methods marked "collective" have to be
/// called by all ranks of the world, in the same order.
class Engine {
 public:
  /// Collective. Optimizer state starts at zero; the weights are still to be initialised or loaded.
  /// `compiler` must outlive the engine. The disk arena, if the plan has one, goes in `scratch`.
  Engine(Compiler const& compiler, World const& world, std::string const& scratch = {});
  /// With this rank's program already at hand.
  Engine(Compiler const& compiler, Program program, World const& world, std::string const& scratch);
  ~Engine();
  Engine(Engine const&) = delete;
  Engine& operator=(Engine const&) = delete;

  Graph const& graph() const;
  Program const& program() const;
  World const& world() const;
  /// Times the training steps from now on; null stops that.
  void profile_with(Profiler* profiler);

  /// A shard's elements from `first` on. Writing a master also writes its rounded copy.
  void read(Shard const& shard, std::int64_t first, std::span<float> values) const;
  void write(Shard const& shard, std::int64_t first, std::span<float const> values);
  /// The same in the shard's own dtype.
  void read_raw(Shard const& shard, std::int64_t first, std::span<std::byte> bytes) const;
  void write_raw(Shard const& shard, std::int64_t first, std::span<std::byte const> bytes);

  /// Fills a shard, a bounded chunk at a time. `source` gives the elements of the whole tensor from
  /// `global` on, in row-major order.
  using ElementSource = std::function<void(std::int64_t global, std::span<float> values)>;
  void fill(Shard const& shard, ElementSource const& source);
  using RawSource = std::function<void(std::int64_t global, std::span<std::byte> bytes)>;
  void fill_raw(Shard const& shard, RawSource const& source);

  /// Chooses among Graph::parameters, by name. An empty filter chooses all.
  using ParameterFilter = std::function<bool(std::string const& name)>;
  /// Fresh weights: a pure function of the seed, the parameter's name and the element's index.
  void initialize(std::uint64_t seed, ParameterFilter const& filter = {});
  void load(TensorSource const& weights, ParameterFilter const& filter = {});

  /// Runs `work` while the weights are those that their optimizers name for evaluation.
  void with_evaluated_weights(std::function<void()> const& work);
  /// The memory of Program::snapshot.
  std::span<std::byte> snapshot();

  StepState step_state() const;
  void set_step_state(StepState const& state);

  /// Collective. Asks `write_own` for those of a step's `examples` that this rank needs, and pads
  /// or packs them. Returns a count of tokens whose sum over the ranks is the step's.
  std::int64_t feed(std::int64_t examples, ExampleWriter const& write_own,
                    DocumentReader const& documents = {});

  /// Collective, like the next five. Runs the plan of that purpose on the examples fed.
  void run(Purpose const& purpose, StepInfo step);
  /// One step.
  StepState train(StepInfo const& step);
  /// `train` in two halves. Between them Program::gradients may be read and written; they are
  /// still scaled, and the StepState that `update` returns has the factor that undoes this.
  void compute_gradients(StepInfo const& step);
  StepState update(StepInfo const& step);
  /// One for each of `all_means`, over the examples fed.
  std::vector<Total> evaluate(StepInfo const& step);
  /// Runs the model on the examples fed, and leaves the result in Program::logits.
  void predict(StepInfo const& step) { run(Purpose::predict, step); }

  /// Runs the plan to decode, which the job has to have.
  Decoder& decoder();

  /// Each of Graph::loss in the last training step, before its weight; then the metrics that
  /// training totals too.
  std::vector<double> loss_terms() const;

  /// Elements from `first` on of this rank's rows, as floats.
  void read(HostRows const& rows, std::int64_t first, std::span<float> values) const;

  /// Collective, like the next three. Whole tensors on every rank, in memory outside the plan: for
  /// checks and tests. Empty if no rank has such a tensor.
  std::vector<float> gather(int parameter, std::string const& slot = {}) const;
  /// As stored: multiply by StepState::unscale.
  std::vector<float> gather_gradient(int parameter) const;
  std::vector<float> gather_input_gradient(int input, std::int64_t examples) const;
  std::vector<float> gather_logits(std::int64_t examples) const {
    return gather_rows(program().logits, examples, "the logits");
  }

 private:
  std::vector<float> gather_rows(std::optional<HostRows> const& rows, std::int64_t examples,
                                 std::string const& name) const;

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace keel
