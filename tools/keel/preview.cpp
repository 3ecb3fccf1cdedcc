#include "data/preview.hpp"

#include <fmt/core.h>

#include "command.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"

namespace keel {
namespace {

class Preview : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return spec_.with(
        {{"--rows", &rows_, "How many examples to show; default: 5", false, {}, "N"},
         {"--json", &json_, "Print each example's ids and labels as a line of JSON"}});
  }

  int run() override {
    if (rows_ < 1) throw InputError("--rows has to be 1 or more.");
    spec_.overrides.emplace_back("data.shuffle=false");
    Experiment const experiment(spec_.file, spec_.overrides);
    auto const& data = experiment.data();
    ModelInputs const inputs(experiment.example_graph());
    auto const* const tokenizer =
        text_objection(experiment).empty() ? &experiment.tokenizer() : nullptr;
    for (std::int64_t position = 0; position < std::min(rows_, data.train->size()); ++position) {
      auto const example = data.train->example(position);
      if (json_) {
        fmt::print("{}\n", example_as_json(example, inputs));
      } else {
        fmt::print("--- example {}\n{}\n", position + 1,
                   example_as_text(example, inputs, tokenizer, experiment.model().classes));
      }
    }
    if (!json_ && inputs.is_language_model()) fmt::print("What counts in the loss is «marked».\n");
    for (auto const& lines : {describe_data(experiment), data.notes}) {
      for (auto const& line : lines) fmt::print(json_ ? stderr : stdout, "{}\n", line);
    }
    for (auto const& warning : data.warnings) fmt::print(stderr, "warning: {}\n", warning);
    return 0;
  }

 private:
  SpecArguments spec_;
  std::int64_t rows_ = 5;
  bool json_ = false;
};

Registration<Preview> const preview_command{"preview", "Show what the model will see and learn"};

}  // namespace
}  // namespace keel
