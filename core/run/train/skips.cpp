#include "run/train/skips.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace keel {
namespace {

constexpr std::int64_t most_without_labels = 100;
constexpr std::int64_t most_not_finite = 10;
/// In fp16 each skip halves the loss scale, which takes 16 of them to fall to 1.
constexpr std::int64_t most_not_finite_in_fp16 = 30;

}  // namespace

std::string watch_skips(StepRecord const& record, DType precision, bool is_last,
                        Progress& progress) {
  auto const& state = record.state;
  auto const skipped = state.skip == 0 ? 0 : progress.skipped_in_a_row + 1;
  progress.skipped_in_a_row = skipped;
  if (skipped == 0) return {};

  auto const give_up = [&](char const* why) {
    throw std::runtime_error(fmt::format("steps {} to {} were all skipped, because {}",
                                         record.step - skipped + 1, record.step, why));
  };
  bool const learnt_nothing = is_last && state.updates == 0;
  auto const* const ending = learnt_nothing ? ". No step of this run has changed a weight." : ".";
  if (state.counted == 0) {
    if (skipped >= most_without_labels) {
      give_up(
          "none had a label that counts. Check the labels, and that data.seq_len leaves room for "
          "them.");
    }
    return fmt::format("step {} was skipped: every label in its batch is ignored{}", record.step,
                       ending);
  }
  if (precision == DType::f16) {
    if (skipped >= most_not_finite_in_fp16) {
      give_up(
          "the gradient is not finite at any loss scale. Lower optimizer.lr, check the data, or "
          "set train.precision to bf16.");
    }
    return fmt::format(
        "step {} was skipped: its gradient is not finite. The loss scale is now {}{}", record.step,
        state.loss_scale, ending);
  }
  if (skipped >= most_not_finite || learnt_nothing) {
    give_up(
        "the gradient is not finite. Lower optimizer.lr, set optimizer.clip_norm, or check the "
        "data and the weights for NaN.");
  }
  return fmt::format("step {} was skipped: its gradient is not finite", record.step);
}

}  // namespace keel
