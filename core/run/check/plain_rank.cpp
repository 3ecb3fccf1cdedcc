#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "data/dataset.hpp"
#include "data/reference_table.hpp"
#include "graph/queries.hpp"
#include "run/check/check.hpp"
#include "run/check/shared_routing.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/preflight.hpp"
#include "run/experiment/reference.hpp"
#include "store/checkpoint_manifest.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

using Floats = std::vector<float>;

/// Steps that may overflow in fp16, or count nothing, before the check gives up.
constexpr std::int64_t max_skipped_steps = 40;
constexpr double fp32_tolerance = 1e-4;
constexpr double half_tolerance = 5e-2;
/// A key bias's gradient is nothing but rounding, so each tensor's norm counts as larger by this
/// share of the whole gradient's.
constexpr double share_of_whole = 1e-4;
/// Where a gradient's terms cancel, 16-bit rounding alone can pass the tolerance. Two sound runs
/// then differ by about √2 times the error of one.
constexpr double times_the_rounding = 3;
/// The error of fewer elements is a single draw, which may be small by chance.
constexpr std::size_t enough_to_measure = 32;

double squares(Floats const& values) {
  double sum = 0;
  for (double const value : values) sum += value * value;
  return sum;
}

/// How far a tensor is from the plain rank's, in norms.
struct Gap {
  double difference = 0;
  double reference = 0;
};

Gap gap_between(Floats const& actual, Floats const& reference) {
  if (actual.size() != reference.size()) return {INFINITY, std::sqrt(squares(reference))};
  double sum = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    sum += std::pow(static_cast<double>(actual[i]) - reference[i], 2);
  }
  return {std::sqrt(sum), std::sqrt(squares(reference))};
}

/// Weights that are neighbouring floats count as equal, since a small update is lost in rounding.
Gap gap_between_updates(Floats const& before, Floats const& actual, Floats const& reference) {
  double sum = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::nextafter(reference[i], actual[i]) == actual[i]) continue;
    sum += std::pow(static_cast<double>(actual[i]) - reference[i], 2);
  }
  return {std::sqrt(sum), gap_between(reference, before).difference};
}

/// Collects the comparisons of one kind of tensor.
class Tally {
 public:
  explicit Tally(double tolerance, double floor = 0) : tolerance_(tolerance), floor_(floor) {}

  bool allows(Gap gap) const { return gap.difference <= tolerance_ * gap.reference + floor_; }

  /// `rounding` is a difference that is allowed whatever the tolerance.
  void add(std::string const& what, Gap gap, double rounding = 0) {
    ++tensors_;
    double const allowed = std::max(tolerance_ * gap.reference + floor_, rounding);
    if (gap.difference <= allowed) {
      if (gap.difference > 0) worst_ = std::max(worst_, gap.difference / allowed);
    } else if (faults_++ == 0) {
      first_ = fmt::format(
          "{} differs from one plain rank's by {:.3g}, where its norm is {:.3g} and {:.3g} is "
          "allowed.",
          what, gap.difference, gap.reference, allowed);
    }
  }

  std::string fault() const {
    if (faults_ < 2) return first_;
    return fmt::format("{} Of {} such tensors, {} differ.", first_, tensors_, faults_);
  }

  /// The largest difference, as a share of what is allowed.
  double worst() const { return worst_; }

 private:
  double tolerance_;
  double floor_;
  int tensors_ = 0;
  int faults_ = 0;
  double worst_ = 0;
  std::string first_;
};

void overwrite(Engine& engine, std::vector<Shard> const& shards, int parameter,
               std::string const& slot, Floats const& whole) {
  for (auto const& shard : shards) {
    if (shard.parameter != parameter || shard.slot != slot) continue;
    engine.fill(shard, [&](std::int64_t global, std::span<float> values) {
      std::copy_n(whole.begin() + global, values.size(), values.begin());
    });
  }
}

/// The spec's scratch folder or the nearest above it that exists, so that a check leaves no trace.
std::string scratch_folder(Experiment const& experiment) {
  auto folder = experiment.spec().output.scratch;
  while (folder.has_relative_path() && !std::filesystem::exists(folder)) {
    folder = folder.parent_path();
  }
  return folder.string();
}

Job plain_job(Experiment const& experiment, Job const& job, DType precision) {
  auto spec = plain_spec(experiment);
  spec.train.precision = precision;
  // The whole batch at once might not fit on one rank.
  spec.train.micro_batch = job.batching.per_rank;
  return experiment.job(spec, 1, job.target);
}

/// The same experiment with `routing` in its catalog, if its model has a router.
std::unique_ptr<Experiment> routed_by(SharedRouting& routing, Experiment const& experiment) {
  auto const& nodes = experiment.example_graph().nodes;
  auto const is_router = [](Node const& node) { return node.op->choice.has_value(); };
  if (experiment.spec().train.same_bits || std::ranges::none_of(nodes, is_router)) return nullptr;
  auto catalog = std::make_shared<Catalog>(experiment.catalog());
  routing.install(*catalog);
  return std::make_unique<Experiment>(SpecDocument{experiment.spec().resolved}, catalog);
}

/// The spec's run on all ranks, and beside it on rank 0 the plain one. Every method is collective.
class SideBySide {
 public:
  SideBySide(Experiment const& experiment, World const& world, std::int64_t steps,
             CheckLog const& log)
      : routed_(routed_by(routing_, experiment)),
        experiment_(routed_ ? *routed_ : experiment),
        world_(world),
        log_(log) {
    // The plain rank needs at least as much again.
    auto [compiler, program] =
        compile_for(experiment_, Purpose::train, world, {.memory_share = usable_share / 2});
    compiler_ = std::move(compiler);
    require_separate_documents(experiment_, *compiler_);
    on_first_rank([&] { log_("plan: all ranks' communication matches"); });
    bool const may_skip = experiment.spec().train.precision == DType::f16;
    score_with_reference(experiment, steps + (may_skip ? max_skipped_steps : 0), world);
    if (routed_) *routed_->data().reference = *experiment.data().reference;
    engine_.emplace(*compiler_, std::move(program), world, scratch_folder(experiment));
    world.together([&] { experiment_.set_first_weights(*engine_); });
    on_first_rank([&] {
      plain_compiler_.emplace(
          plain_job(experiment_, compiler_->job(), experiment.spec().train.precision));
      plain_.emplace(*plain_compiler_, World::self());
      experiment_.set_first_weights(*plain_);
    });
  }

  std::string run(std::int64_t steps) {
    Tally first(0);
    for_each_parameter([&](int i) { return engine_->gather(i); },
                       [&](int i, Floats const& weight) {
                         first.add("the first value of " + name(i),
                                   gap_between(weight, plain_->gather(i)));
                       });
    if (auto fault = world_.broadcast(first.fault()); !fault.empty()) return fault;

    for (std::int64_t step = 1, skipped = 0; step - skipped <= steps; ++step) {
      if (step > 1) {
        if (auto const fault = adopt_state(); !fault.empty())
          return fmt::format("step {}: {}", step - 1, fault);
      }
      if (!run_both(step)) {
        if (++skipped <= max_skipped_steps) continue;
        return fmt::format(
            "{} steps overflowed or had no label that counts, so there was nothing to compare.",
            skipped);
      }
      if (auto const fault = compare(step); !fault.empty()) {
        return fmt::format("step {}: {}", step, fault);
      }
    }
    return {};
  }

  /// On rank 0: whether a gradient passed only for what rounding does to it.
  bool allowed_for_rounding() const { return allowed_for_rounding_; }

 private:
  Graph const& graph() const { return engine_->graph(); }
  std::string const& name(int parameter) const { return parameter_name(graph(), parameter); }
  int parameters() const { return static_cast<int>(graph().parameters.size()); }

  bool same_bits() const { return experiment_.spec().train.same_bits; }

  double tolerance() const {
    if (same_bits()) return 0;
    return experiment_.spec().train.precision == DType::f32 ? fp32_tolerance : half_tolerance;
  }

  void on_first_rank(std::function<void()> const& work) const {
    world_.together([&] {
      if (world_.rank() == 0) work();
    });
  }

  /// Holds one whole tensor at a time. Goes in the order of backward, so that the first gradient
  /// that differs is the nearest to the cause.
  void for_each_parameter(std::function<Floats(int)> const& gather,
                          std::function<void(int, Floats const&)> const& use) const {
    for (int parameter = parameters() - 1; parameter >= 0; --parameter) {
      auto const whole = gather(parameter);
      on_first_rank([&] { use(parameter, whole); });
    }
  }

  /// Starts the plain rank where the others are, so that rounding cannot build up over steps.
  /// Under train.same_bits it has to be there already; returns what is not.
  std::string adopt_state() {
    Tally state(0);
    auto const shards = plain_ ? plain_->program().state : std::vector<Shard>{};
    std::set<std::pair<int, std::string>> tensors;
    for (auto const& shard : shards) tensors.emplace(shard.parameter, shard.slot);
    // Only rank 0 knows every slot, so it calls them out.
    auto next = tensors.begin();
    for (auto left = world_.all_gather(tensors.size())[0]; left > 0; --left) {
      auto const tensor = plain_ ? *next++ : std::pair<int, std::string>{};
      int const parameter = world_.all_gather(tensor.first)[0];
      auto const slot = world_.broadcast(tensor.second);
      auto const whole = engine_->gather(parameter, slot);
      on_first_rank([&] {
        if (same_bits())
          state.add(saved_name(name(parameter), slot),
                    gap_between(whole, plain_->gather(parameter, slot)));
        overwrite(*plain_, shards, parameter, slot, whole);
      });
    }
    on_first_rank([&] { plain_->set_step_state(engine_->step_state()); });
    return world_.broadcast(state.fault());
  }

  /// Runs the spec's whole step, and the plain rank's up to the update. Returns whether that left
  /// gradients to compare.
  bool run_both(std::int64_t step) {
    auto const info = experiment_.step_info(step);
    world_.together([&] { experiment_.feed(*engine_, step); });
    routing_.note();
    state_ = engine_->train(info);
    routing_.follow(world_, tolerance());
    on_first_rank([&] {
      experiment_.feed(*plain_, step);
      plain_->compute_gradients(info);
      plain_squares_ = 0;
      for (int i = 0; i < parameters(); ++i) plain_squares_ += squares(plain_->gather_gradient(i));
    });
    plain_squares_ = world_.all_gather(plain_squares_)[0];
    if (state_.counted == 0 && plain_squares_ == 0) return false;
    if (experiment_.spec().train.precision != DType::f16) return true;
    if (state_.skip != 0) return false;
    if (std::isfinite(plain_squares_)) return true;
    // At the edge of fp16's range, one layout may overflow a step before the other.
    auto lowered = state_;
    lowered.loss_scale /= 2;
    engine_->set_step_state(lowered);
    return false;
  }

  /// The gradient of a parameter or of an input.
  struct Compared {
    std::string name;
    Gap gap;
    int parameter = -1;
    int input = -1;
  };

  /// For each, how far rounding alone may set a sound layout apart from the plain rank. That shows
  /// when the plain rank's step is done again in fp32, from the same rounded weights.
  std::vector<double> rounding_of(std::vector<Compared> const& tensors, std::int64_t step) {
    auto const info = experiment_.step_info(step);
    Compiler const in_fp32(plain_job(experiment_, compiler_->job(), DType::f32));
    Engine exact(in_fp32, World::self());
    for (int i = 0; i < parameters(); ++i) {
      auto weights = plain_->gather(i);
      round_to(format_of(plain_->graph().tensors[plain_->graph().parameters[i].tensor].type),
               weights);
      overwrite(exact, exact.program().state, i, {}, weights);
    }
    experiment_.feed(exact, step);
    exact.compute_gradients(info);
    auto const loss_scale = plain_->step_state().loss_scale;

    std::vector<double> errors;
    std::vector<std::size_t> sizes;
    double whole = 0;
    for (auto const& tensor : tensors) {
      auto const gradient_on = [&](Engine const& engine) {
        return tensor.input >= 0 ? engine.gather_input_gradient(tensor.input, info.examples)
                                 : engine.gather_gradient(tensor.parameter);
      };
      auto const plain = gradient_on(*plain_);
      auto truth = gradient_on(exact);
      for (float& value : truth) value *= loss_scale;
      errors.push_back(gap_between(plain, truth).difference * state_.unscale);
      sizes.push_back(plain.size());
      whole = std::hypot(whole, errors.back());
    }
    for (std::size_t i = 0; i < errors.size(); ++i) {
      errors[i] =
          std::max(times_the_rounding * errors[i], sizes[i] < enough_to_measure ? whole : 0);
      if (!std::isfinite(errors[i])) errors[i] = 0;
    }
    return errors;
  }

  Tally compare_gradients(std::int64_t step) {
    auto const examples = experiment_.step_info(step).examples;
    std::vector<Compared> tensors;
    auto const add = [&](Compared tensor, Floats const& actual, Floats const& plain) {
      if (actual.empty() && plain.empty()) return;
      auto const gap = gap_between(actual, plain);
      tensor.gap = {gap.difference * state_.unscale, gap.reference * state_.unscale};
      tensors.push_back(std::move(tensor));
    };
    for_each_parameter([&](int i) { return engine_->gather_gradient(i); },
                       [&](int i, Floats const& gradient) {
                         add({.name = name(i), .parameter = i}, gradient,
                             plain_->gather_gradient(i));
                       });
    for (int i = 0; i < static_cast<int>(graph().inputs.size()); ++i) {
      if (!graph().inputs[i].wants_gradient) continue;
      auto const gradient = engine_->gather_input_gradient(i, examples);
      on_first_rank([&] {
        add({.name = graph().tensors[graph().inputs[i].tensor].name, .input = i}, gradient,
            plain_->gather_input_gradient(i, examples));
      });
    }

    Tally tally(tolerance(),
                tolerance() * share_of_whole * std::sqrt(plain_squares_) * state_.unscale);
    on_first_rank([&] {
      bool const all_allowed = std::all_of(tensors.begin(), tensors.end(), [&](auto const& tensor) {
        return tally.allows(tensor.gap);
      });
      std::vector<double> rounding(tensors.size());
      if (!all_allowed && !same_bits() && experiment_.spec().train.precision != DType::f32) {
        rounding = rounding_of(tensors, step);
        allowed_for_rounding_ = true;
      }
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        tally.add("the gradient of " + tensors[i].name, tensors[i].gap, rounding[i]);
      }
    });
    return tally;
  }

  /// So that the two updates can be compared closely.
  void adopt_gradients() {
    for_each_parameter([&](int i) { return engine_->gather_gradient(i); },
                       [&](int i, Floats const& gradient) {
                         if (gradient.empty()) return;
                         overwrite(*plain_, plain_->program().gradients, i, {}, gradient);
                       });
  }

  std::string compare(std::int64_t step) {
    if (!std::isfinite(plain_squares_)) {
      return "the gradient is not finite on one plain rank, so the layout is not the cause. Look "
             "at the data, the weights and the ops.";
    }
    auto const info = experiment_.step_info(step);
    auto const near_ties = routing_.near_ties();
    auto fault = routing_.fault();
    auto const gradients = compare_gradients(step);
    adopt_gradients();

    Tally loss(tolerance());
    auto const given_equal_gradients = same_bits() ? 0 : fp32_tolerance;
    Tally norm(given_equal_gradients);
    std::vector<Floats> before;
    on_first_rank([&] {
      for (int i = 0; i < parameters(); ++i) before.push_back(plain_->gather(i));
      auto const plain = plain_->update(info);
      loss.add("the loss", {std::abs(state_.loss - plain.loss), std::abs(plain.loss)});
      norm.add("given equal gradients, their norm",
               {std::abs(state_.gradient_norm - plain.gradient_norm), plain.gradient_norm});
    });
    Tally updates(given_equal_gradients);
    for_each_parameter([&](int i) { return engine_->gather(i); },
                       [&](int i, Floats const& weight) {
                         auto const plain = plain_->gather(i);
                         updates.add("given equal gradients, the update of " + name(i),
                                     same_bits() ? gap_between(weight, plain)
                                                 : gap_between_updates(before[i], weight, plain));
                       });

    if (fault.empty()) fault = loss.fault();
    if (fault.empty()) fault = gradients.fault();
    if (fault.empty()) fault = norm.fault();
    if (fault.empty() && !updates.fault().empty()) {
      fault = updates.fault() +
              " An optimizer that looks beyond one element has to ask for sums or whole matrices.";
    }
    on_first_rank([&] {
      if (!fault.empty()) return;
      if (same_bits()) {
        return log_(fmt::format(
            "step {}: loss {:.6g}; the loss, gradients and updates are equal to the bit", step,
            state_.loss));
      }
      log_(fmt::format(
          "step {}: loss {:.6g}; of the difference allowed, the loss uses {:.1f}%, gradients "
          "{:.1f}% and updates {:.1f}%",
          step, state_.loss, 100 * loss.worst(), 100 * gradients.worst(), 100 * updates.worst()));
      if (near_ties == 0) return;
      log_(fmt::format("step {}: near-ties between experts that fell the other way: {}", step,
                       near_ties));
    });
    return world_.broadcast(fault);
  }

  SharedRouting routing_;
  std::unique_ptr<Experiment> routed_;
  Experiment const& experiment_;
  World const& world_;
  CheckLog const& log_;
  std::unique_ptr<Compiler> compiler_;
  std::optional<Engine> engine_;
  std::optional<Compiler> plain_compiler_;
  std::optional<Engine> plain_;
  bool allowed_for_rounding_ = false;
  StepState state_;           // after the spec's last step
  double plain_squares_ = 0;  // of the plain rank's own stored gradients
};

}  // namespace

Spec plain_spec(Experiment const& experiment) {
  auto const& data = experiment.catalog().layouts.at("data");
  Spec spec = experiment.spec();
  spec.parallel = {{&data, resolve(data.options, Value::map({}), "parallel.data")}};
  spec.recompute = {.strategy = {&experiment.catalog().strategies.at("none"), Value::map({})}};
  spec.optimizer.offload = Space::device;
  spec.optimizer.resident = 0;
  spec.data.pack = spec.train.same_bits || experiment.data().has_documents;
  return spec;
}

std::string check_against_plain_rank(Experiment const& experiment, World const& world,
                                     std::int64_t steps, CheckLog const& log) {
  {
    SideBySide runs(experiment, world, steps, log);
    auto fault = runs.run(steps);
    bool const is_settled = world.all_gather(runs.allowed_for_rounding() ? 0 : 1).front() != 0;
    if (!fault.empty() || is_settled) return fault;
  }
  // Rounding that large could hide a fault, which fp32 will show.
  if (world.rank() == 0) log("16-bit rounding is large for some gradients, so once more in fp32:");
  auto const& resolved = experiment.spec().resolved;
  std::optional<Experiment> in_fp32;
  std::optional<SideBySide> runs;
  try {
    world.together([&] {
      in_fp32.emplace(
          SpecDocument{resolved.with("train", resolved["train"].with("precision", "fp32"))});
      in_fp32->data();
    });
    runs.emplace(*in_fp32, world, steps, log);
  } catch (InputError const& error) {
    return fmt::format(
        "16-bit rounding could hide a fault, and the comparison in fp32 cannot be run: {}",
        error.what());
  }
  auto const fault = runs->run(steps);
  return fault.empty() ? fault : "in fp32, " + fault;
}

}  // namespace keel
