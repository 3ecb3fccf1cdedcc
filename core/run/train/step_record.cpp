#include "run/train/step_record.hpp"

#include <fmt/core.h>

#include <cmath>

#include "base/values.hpp"
#include "spec/json.hpp"

namespace keel {

Figures figures_of(StepRecord const& record) {
  Figures figures = {{"loss", record.state.loss}};
  figures.insert(figures.end(), record.details.begin(), record.details.end());
  figures.emplace_back("grad_norm", record.state.gradient_norm);
  figures.emplace_back("lr", record.learning_rate);
  if (record.loss_scale) figures.emplace_back("loss_scale", *record.loss_scale);
  figures.insert(figures.end(), record.validation.begin(), record.validation.end());
  return figures;
}

std::string json_start(std::int64_t step, Figures const& figures) {
  auto json = fmt::format("{{\"step\": {}", step);
  for (auto const& [name, value] : figures)
    json += fmt::format(", {}: {}", to_string(Value(name)), json_number(value));
  return json;
}

std::string log_line(StepRecord const& record) {
  return fmt::format("{}, \"tokens\": {}, \"seconds\": {}{}}}\n",
                     json_start(record.step, figures_of(record)), record.tokens,
                     json_number(record.seconds),
                     record.state.skip != 0 ? ", \"skipped\": true" : "");
}

StepRecord record_in(Value const& line) {
  auto const number = [&](std::string const& key) {
    return line[key].is_null() ? NAN : line[key].number();
  };
  StepRecord record{.step = line["step"].integer(),
                    .state = {.loss = number("loss"),
                              .gradient_norm = number("grad_norm"),
                              .skip = line["skipped"].is_null() ? 0 : 1},
                    .learning_rate = number("lr"),
                    .tokens = line["tokens"].integer(),
                    .seconds = number("seconds")};
  if (!line["loss_scale"].is_null()) record.loss_scale = static_cast<float>(number("loss_scale"));
  auto const details = without(
      line, {"step", "loss", "grad_norm", "lr", "loss_scale", "tokens", "seconds", "skipped"});
  for (auto const& entry : details.entries()) {
    record.details.emplace_back(entry.first, number(entry.first));
  }
  return record;
}

}  // namespace keel
