#include "run/train/health.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace keel {
namespace {

constexpr std::int64_t most_without_labels = 100;
constexpr std::int64_t most_not_finite = 10;
/// In fp16 each skip halves the loss scale, which takes 16 of them to fall to 1.
constexpr std::int64_t most_not_finite_in_fp16 = 30;

/// A loss is ordinary up to this many times the lowest that its running mean has been.
constexpr double ordinary_factor = 2;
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
  auto const* const ending = learnt_nothing ? ". No step of this run has changed a weight." : ".";
  if (state.counted == 0) {
    if (skipped >= most_without_labels) {
      throw std::runtime_error(all_skipped(
          "none had a label that counts. Check the labels, and that data.seq_len leaves room for "
          "them."));
    }
    return fmt::format("step {} was skipped: every label in its batch is ignored{}", record.step,
                       ending);
  }
  if (precision == DType::f16) {
    if (skipped >= most_not_finite_in_fp16) {
      throw Diverged(all_skipped(
          "the gradient is not finite at any loss scale. Lower optimizer.lr, check the data, or "
          "set train.precision to bf16."));
    }
    return fmt::format(
        "step {} was skipped: its gradient is not finite. The loss scale is now {}{}", record.step,
        state.loss_scale, ending);
  }
  if (skipped >= most_not_finite || learnt_nothing) {
    throw Diverged(all_skipped(
        "the gradient is not finite. Lower optimizer.lr, set optimizer.clip_norm, or check the "
        "data and the weights for NaN."));
  }
  return fmt::format("step {} was skipped: its gradient is not finite", record.step);
}

void watch_loss(StepRecord const& record, Progress& progress) {
  if (record.state.counted == 0) {
    // Such a step tells nothing, and changes nothing.
    if (progress.healthy_step >= record.step - 2) progress.healthy_step = record.step - 1;
    return;
  }
  auto const loss = record.state.loss;
  if (!std::isfinite(loss)) return;
  auto& mean = progress.mean_loss;
  auto& lowest = progress.lowest_mean_loss;
  if (mean == 0 && lowest == 0) mean = lowest = loss;
  auto const ceiling = lowest + (ordinary_factor - 1) * std::abs(lowest);
  if (loss <= ceiling) progress.healthy_step = record.step - 1;
  mean += (std::min(loss, ceiling) - mean) / losses_in_the_mean;
  // The first batches may have been easy ones.
  lowest = record.step <= losses_in_the_mean ? mean : std::min(lowest, mean);
}

std::int64_t final_healthy_step(Progress const& progress) {
  return progress.healthy_step >= progress.step - 1 ? progress.step : progress.healthy_step;
}

}  // namespace keel
