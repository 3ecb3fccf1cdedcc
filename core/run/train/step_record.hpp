#pragma once

#include <optional>
#include <string>

#include "run/experiment/evaluation.hpp"

namespace keel {

struct StepRecord {
  std::int64_t step = 0;
  StepState state;
  double learning_rate = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  std::optional<float> loss_scale;  // the one that the step ran with, in fp16
  Figures validation;
  Figures details;            // of the step itself, such as the loss's terms
  std::string rollouts = {};  // on rank 0, its lines of rollouts.jsonl
};

/// All that is drawn as a curve.
Figures figures_of(StepRecord const& record);

/// A JSON object, but for its closing brace.
std::string json_start(std::int64_t step, Figures const& figures);

/// Its line of metrics.jsonl, and the record of a line that has no validation yet.
std::string log_line(StepRecord const& record);
StepRecord record_in(Value const& line);

}  // namespace keel
