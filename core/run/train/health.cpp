#include "run/train/health.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/measures.hpp"
#include "graph/queries.hpp"

namespace keel {
namespace {

constexpr std::int64_t most_without_labels = 100;
constexpr std::int64_t most_not_finite = 10;
/// In fp16 each skip halves the loss scale, which takes 16 of them to fall to 1.
constexpr std::int64_t most_not_finite_in_fp16 = 30;

/// A loss is ordinary up to so many spreads above the lowest that its running mean has been, within
/// these shares of that mean.
constexpr double ordinary_spreads = 6;
constexpr double least_ordinary_excess = 0.25;
constexpr double most_ordinary_excess = 1;
/// A model has collapsed if nearly all of its last steps were those of a wreck.
constexpr std::size_t steps_judged = 10;
constexpr std::int64_t wrecked_steps_in_a_collapse = 8;
constexpr std::int64_t losses_in_the_mean = 20;

/// An example that overflows at any scale halves it each time that it comes round.
void watch_loss_scale(StepRecord const& record) {
  constexpr float least_in_fp16 = 0x1p-24F;
  auto const scale = record.loss_scale.value_or(1);
  bool const underflows = scale < 1 && record.state.skip == 0 && record.state.gradient_norm == 0;
  if (!underflows && scale >= least_in_fp16) return;
  throw std::runtime_error(fmt::format(
      "the loss scale has sunk to {:g} by step {}, and gradients vanish in fp16. Steps kept "
      "overflowing however low it was, so the forward pass overflows, most likely on a few "
      "examples with values beyond 65504. Mend those, or carry on with train.precision=bf16 "
      "--resume-changed.",
      scale, record.step));
}

}  // namespace

std::string watch_skips(StepRecord const& record, DType precision, bool is_last,
                        Progress& progress) {
  auto const& state = record.state;
  auto const skipped = state.skip == 0 ? 0 : progress.skipped_in_a_row + 1;
  progress.skipped_in_a_row = skipped;
  if (skipped == 0) {
    watch_loss_scale(record);
    return {};
  }

  auto const all_skipped = [&](char const* why) {
    return fmt::format("steps {} to {} were all skipped, because {}", record.step - skipped + 1,
                       record.step, why);
  };
  bool const learnt_nothing = is_last && state.updates == 0;
  if (state.counted == 0) {
    if (skipped >= most_without_labels || learnt_nothing) {
      throw std::runtime_error(all_skipped(
          "none had a label that counts. Check the labels, and that data.seq_len leaves room for "
          "them."));
    }
    return fmt::format("step {} was skipped: every label in its batch is ignored.", record.step);
  }
  if (precision == DType::f16) {
    if (learnt_nothing && skipped < most_not_finite_in_fp16) {
      throw std::runtime_error(
          all_skipped("the gradient overflowed while the loss scale was still falling, so no "
                      "weight has changed. Train for longer, or set train.precision to bf16."));
    }
    if (skipped >= most_not_finite_in_fp16) {
      throw Diverged(all_skipped(
          "the gradient is not finite at any loss scale. Lower optimizer.lr, check the data, or "
          "set train.precision to bf16."));
    }
    return fmt::format("step {} was skipped: its gradient is not finite. The loss scale is now {}.",
                       record.step, state.loss_scale);
  }
  if (skipped >= most_not_finite || learnt_nothing) {
    throw Diverged(
        all_skipped("the gradient is not finite. Lower optimizer.lr, or check the "
                    "data and the weights for NaN."));
  }
  return fmt::format("step {} was skipped: its gradient is not finite", record.step);
}

double guessing_loss(Graph const& graph) {
  auto const producers = producers_of(graph);
  double loss = 0;
  for (auto const& mean : loss_means(graph)) {
    auto const scores = scores_of(graph, graph.nodes[producers[mean.items]]);
    if (scores < 0) continue;
    // Terms of other kinds, such as a router's, only add to this.
    loss += mean.factor * std::log(static_cast<double>(graph.tensors[scores].type.shape.back()));
  }
  return loss > 0 ? loss : INFINITY;
}

double LossWatch::towards_guessing(double lowest, double share) const {
  constexpr double clearly_better = 0.9;
  if (lowest > clearly_better * guessing_loss_) return INFINITY;
  return lowest + share * (guessing_loss_ - lowest);
}

void LossWatch::watch(StepRecord const& record, Progress& progress) {
  auto const& state = record.state;
  if (state.counted == 0) {
    // Such a step tells nothing, and changes nothing.
    if (progress.healthy_step >= record.step - 2) progress.healthy_step = record.step - 1;
    return;
  }
  auto const loss = state.loss;
  auto& mean = progress.mean_loss;
  auto& lowest = progress.lowest_mean_loss;
  auto& spread = progress.loss_spread;
  if (std::isfinite(loss) && mean == 0 && lowest == 0) mean = lowest = loss;

  // A model that is perfect has no gradient either.
  bool const is_stuck = state.skip == 0 && state.gradient_norm == 0 && loss > lowest + 1e-3;
  bool const is_guessing = loss >= towards_guessing(lowest, 0.75);
  lately_wrecked_.push_back(!std::isfinite(loss) || is_stuck || is_guessing);
  if (lately_wrecked_.size() > steps_judged) lately_wrecked_.pop_front();
  if (!std::isfinite(loss)) return;

  // The first batches may have been easy ones, and their spread is not known yet.
  bool const is_early = record.step <= losses_in_the_mean;
  auto const most = most_ordinary_excess * std::abs(lowest);
  auto const excess = is_early ? most
                               : std::clamp(ordinary_spreads * spread,
                                            least_ordinary_excess * std::abs(lowest), most);
  bool const is_ordinary = loss <= std::min(lowest + excess, towards_guessing(lowest, 0.5));
  // Overflow is a matter of course under a loss scale.
  bool const has_gradient = !is_stuck && (state.skip == 0 || record.loss_scale);
  if (is_ordinary && has_gradient) progress.healthy_step = record.step - 1;
  if (is_ordinary) spread += (std::abs(loss - mean) - spread) / losses_in_the_mean;
  mean += (std::min(loss, lowest + most) - mean) / losses_in_the_mean;
  lowest = is_early && !is_guessing ? mean : std::min(lowest, mean);
}

void LossWatch::require_no_collapse(Progress const& progress) const {
  if (std::ranges::count(lately_wrecked_, true) < wrecked_steps_in_a_collapse ||
      !lately_wrecked_.back())
    return;
  throw Diverged(
      fmt::format("the model has collapsed: its loss had been down to {:.4g}, but by step {} it "
                  "only guesses, or has no gradient left.",
                  progress.lowest_mean_loss, progress.step));
}

bool RolloutWatch::has_just_stalled(StepRecord const& record, Progress& progress) {
  constexpr std::int64_t idle_steps_in_a_stall = 10;
  auto const& state = record.state;
  bool const is_sound = std::isfinite(state.loss) && (state.skip == 0 || record.loss_scale);
  if (is_sound || state.counted == 0) progress.healthy_step = record.step - 1;
  idle_steps_ = state.gradient_norm == 0 ? idle_steps_ + 1 : 0;
  return idle_steps_ == idle_steps_in_a_stall && !std::exchange(has_stalled_, true);
}

std::int64_t final_healthy_step(Progress const& progress) {
  return progress.healthy_step >= progress.step - 1 ? progress.step : progress.healthy_step;
}

}  // namespace keel
