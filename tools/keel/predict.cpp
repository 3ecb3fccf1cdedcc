#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "base/stop_request.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "command.hpp"
#include "data/files/data_files.hpp"
#include "data/files/json_row.hpp"
#include "data/files/row_reader.hpp"
#include "device/runtime.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"
#include "run/messages.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t tokens_in_batch = 2048;

std::string prediction(std::span<float const> logits, std::vector<std::string> const& classes) {
  auto const best = std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (double const logit : logits) total += std::exp(logit - *best);
  if (!std::isfinite(total)) throw std::runtime_error("the model's scores are not finite");
  std::vector<float> scores;
  for (double const logit : logits)
    scores.push_back(static_cast<float>(std::exp(logit - *best) / total));
  auto const number = best - logits.begin();
  auto const label = number < std::ssize(classes) ? Value(classes[number]) : Value(number);
  return fmt::format("{{\"label\": {}, \"scores\": [{}]}}\n", to_string(label),
                     fmt::join(scores, ", "));
}

class Predict : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"DIR", &folder_, "A classifier's run folder or Hugging Face folder", true},
        {"FILE", &file_, "Rows in any format that data.train takes; they need no label", true},
        {"-o,--output", &output_, "Write here instead of printing", false, {}, "OUT.jsonl"},
        {"--column", &columns_, "As in data.columns; default: the run's", false, {}, "FIELD=NAME"},
        {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"}};
  }

  int run(World const& world) override {
    world.together([&] {
      if (world.rank() == 0) predict();
    });
    return 0;
  }

 private:
  void check_files() const {
    auto const files = find_data_files(file_);
    for (auto const& file : files) {
      if (kind_of(file) != FileKind::rows) {
        throw InputError({file}, "has to be rows: JSON Lines, CSV, TSV or Parquet.");
      }
      if (output_ && fs::exists(*output_) && fs::equivalent(file, *output_)) {
        throw InputError({file}, "is the input. Name another file to write.");
      }
    }
    if (!output_) return;
    if (!fs::is_directory(fs::absolute(*output_).parent_path()) ||
        (fs::exists(*output_) && !fs::is_regular_file(*output_))) {
      throw InputError({*output_}, "has to be a regular file in a folder that exists.");
    }
  }

  /// Those of the run's that the file has, and the command line's on top.
  Value chosen_columns(Value const& trained) const {
    auto columns = Value::map({});
    if (auto const first = open_rows(find_data_files(file_).front())->next()) {
      JsonRow const row(*first, trained);
      for (auto const& [field, column] : trained.entries()) {
        if (row.is_mapped(field)) columns = columns.with(field, column);
      }
    }
    for (auto const& pair : columns_) {
      auto const equals = pair.find('=');
      if (equals == std::string::npos)
        throw InputError("--column takes FIELD=NAME, as in text=sentence.");
      columns = columns.with(pair.substr(0, equals), pair.substr(equals + 1));
    }
    return columns;
  }

  /// Where rows are cut: as in the run, or else as in Transformers.
  static std::int64_t longest_input(Experiment const& experiment, Value const& run_length) {
    if (!run_length.is_null()) return run_length.integer();
    auto const& model = experiment.model();
    double length = 1 << 13;
    for (auto const& limit :
         {read_json_if_any(model.folder / "config.json")["max_position_embeddings"],
          read_json_if_any(model.folder / "tokenizer_config.json")["model_max_length"]}) {
      if (is_number(limit) && limit.number() >= 1) length = std::min(length, limit.number());
    }
    // RoBERTa's table of positions has rows that no token can have.
    for (auto fitting = static_cast<std::int64_t>(length);; --fitting) {
      try {
        build_model(model, 1, fitting, DType::f32, experiment.catalog());
        return fitting;
      } catch (InputError const&) {
        if (fitting == 1 || static_cast<double>(fitting) <= length - 2) throw;
      }
    }
  }

  static Datasets open_rows_at(Spec const& spec, Experiment const& experiment) {
    auto const graph =
        build_model(experiment.model(), 1, spec.data.seq_len, DType::f32, experiment.catalog());
    return open_datasets(spec.data, experiment.tokenizer(), graph, 0,
                         {.text_objection = text_objection(experiment), .labelled = false});
  }

  void predict() const {
    check_files();
    Experiment const experiment(folder_spec(folder_, 1, 1, plugins_));
    auto const& graph = experiment.example_graph();
    if (graph.logits < 0 || graph.tensors[graph.logits].type.shape.size() != 2) {
      throw InputError(
          {folder_},
          "does not hold a classifier. A language model writes text with `keel sample`.");
    }
    auto const trained =
        read_json_if_any(experiment.model().folder / checkpoint_files::spec)["data"];
    auto spec = experiment.spec();
    spec.data.train = file_;
    spec.data.shuffle = false;
    spec.data.columns = chosen_columns(trained["columns"]);
    spec.data.seq_len = longest_input(experiment, trained["seq_len"]);
    if (!trained["cache"].is_null() && fs::is_directory(trained["cache"].text()))
      spec.data.cache = trained["cache"].text();
    auto data = open_rows_at(spec, experiment);
    for (auto const& note : data.notes) inform(World::self(), file_ + note.substr(note.find(':')));
    // Padding that a mask hides changes nothing, and costs as much as text does.
    bool const masks_padding = ModelInputs(graph).find(InputRole::attention_mask) >= 0;
    if (auto const enough = data.longest_row + 1; masks_padding && enough < spec.data.seq_len) {
      spec.data.seq_len = enough;
      data = open_rows_at(spec, experiment);
    }
    spec.train.batch = std::clamp<std::int64_t>(tokens_in_batch / spec.data.seq_len.value_or(1), 1,
                                                data.train->size());
    write_predictions(experiment, spec, *data.train);
  }

  void write_predictions(Experiment const& experiment, Spec const& spec,
                         Dataset const& rows) const {
    Compiler const compiler(experiment.job(spec, 1, this_target(), Purpose::predict));
    Engine engine(compiler, World::self());
    experiment.set_first_weights(engine);
    auto const& stored = engine.program().logits;
    if (!stored) throw std::logic_error("the plan for predicting has no logits");
    auto const& classes = experiment.model().classes;
    if (!classes.empty()) inform(World::self(), "scores are of " + listing(classes, "and"));

    std::optional<Staged> staged;
    std::optional<File> out;
    if (output_) out = File::create(staged.emplace(*output_).path());
    std::vector<float> logits(engine.graph().tensors[engine.graph().logits].type.shape.back());
    for (std::int64_t first = 0; first < rows.size(); first += spec.train.batch) {
      heed_stop_request();
      auto const examples = std::min(spec.train.batch, rows.size() - first);
      feed_dataset(engine, rows, first, examples);
      engine.predict({.examples = examples});
      std::string lines;
      for (std::int64_t row = 0; row < examples; ++row) {
        engine.read(*stored, row * std::ssize(logits), logits);
        lines += prediction(logits, classes);
      }
      if (out) {
        out->append(lines);
      } else {
        std::cout << lines;
      }
    }
    if (out) out->sync();
    if (staged) staged->commit();
  }

  std::string folder_;
  std::string file_;
  std::optional<std::string> output_;
  std::vector<std::string> columns_;
  std::vector<std::string> plugins_;
};

Registration<Predict> const predict_command{"predict",
                                            "Give each row of a file a classifier's label"};

}  // namespace
}  // namespace keel
