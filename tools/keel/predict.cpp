#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <map>

#include "base/bisect.hpp"
#include "base/suggest.hpp"
#include "base/values.hpp"
#include "command.hpp"
#include "data/collator.hpp"
#include "data/files/row_writer.hpp"
#include "data/rows/row_encoder.hpp"
#include "data/rows/rows_to_label.hpp"
#include "device/runtime.hpp"
#include "model_argument.hpp"
#include "row_arguments.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/experiment.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/objective_graph.hpp"
#include "run/messages.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

constexpr std::int64_t tokens_in_batch = 2048;

/// A line has the row's number, the file's columns and the objective's.
class PredictionLines {
 public:
  PredictionLines(RowWriter writer, std::vector<std::string> const& given, ObjectiveDef const& task,
                  std::vector<std::string> const& names, std::int64_t classes)
      : writer_(std::move(writer)), task_(task) {
    for (std::int64_t i = 0; i < classes; ++i)
      labels_.push_back(i < std::ssize(names) ? Value(names[i]) : Value(i));
    auto const own = keys_of(prediction({}));
    std::set<std::string> reserved(own.begin(), own.end());
    reserved.insert({"row", "scores"});
    std::vector<std::string> columns = {"row"};
    for (auto const& column : given) {
      auto name = column;
      while (reserved.contains(name) || (name != column && std::ranges::count(given, name) > 0))
        name.insert(0, "given_");
      columns.push_back(renamed_[column] = name);
    }
    columns.insert(columns.end(), own.begin(), own.end());
    header = writer_.header(std::move(columns));
  }

  Value::Map start(DataRow const& row) {
    Value::Map line = {{"row", ++rows_}};
    std::set<std::string> seen;
    for (auto const& field : row.fields()) {
      bool const is_overruled = field.kind == Value::Kind::null && row.has(field.column);
      if (field.mapped || is_overruled || !seen.insert(field.column).second) continue;
      line.emplace_back(renamed_[field.column], field.value(row.where()));
    }
    return line;
  }

  std::string finish(Value::Map line, std::span<float const> logits) const {
    std::ranges::move(prediction(logits), std::back_inserter(line));
    return writer_.line(Value::map(std::move(line)));
  }

  std::string header;

 private:
  /// A table has a column for each class's score.
  Value::Map prediction(std::span<float const> logits) const {
    Value::Map columns;
    for (auto const& [name, value] : task_.predict(logits, labels_)) {
      bool const is_spread = name == "scores" && writer_.is_table();
      if (!is_spread) columns.emplace_back(name, value);
      for (std::size_t i = 0; is_spread && i < labels_.size(); ++i)
        columns.emplace_back("score_" + unquoted_text(labels_[i]),
                             value.is_null() ? value : value.items()[i]);
    }
    return columns;
  }

  RowWriter writer_;
  ObjectiveDef const& task_;
  Value::List labels_;
  std::map<std::string, std::string> renamed_;
  std::int64_t rows_ = 0;
};

/// Nothing for a row that gives the model no token to read.
std::optional<EncodedRow> encode_if_any(RowEncoder const& encoder, DataRow const& row) {
  if (row.has_column("text") && !row.has("text") && !row.has("input_ids")) return std::nullopt;
  auto encoded = encoder.encode(row).at(0);
  auto const is_empty = [](auto const& words) { return words && words->empty(); };
  if (std::ranges::any_of(encoded.example, is_empty)) return std::nullopt;
  return encoded;
}

/// Runs a classifier on batches of examples.
class Classifier {
 public:
  Classifier(Experiment const& experiment, Spec const& spec)
      : compiler_(experiment.job(spec, 1, this_target(), Purpose::predict)),
        engine_(compiler_, World::self()),
        collator_(ModelInputs(engine_.graph()), experiment.tokenizer()) {
    experiment.set_first_weights(engine_);
  }

  std::int64_t classes() const {
    return engine_.graph().tensors[engine_.graph().logits].type.shape.back();
  }

  /// Of one example's logits.
  std::int64_t width() const {
    auto const& shape = engine_.graph().tensors[engine_.graph().logits].type.shape;
    return elements(shape) / shape[0];
  }

  /// One example's after another's.
  std::vector<float> logits(std::vector<Example> const& examples) {
    if (examples.empty()) return {};
    auto const& stored = engine_.program().logits;
    if (!stored) throw std::logic_error("the plan for predicting has no logits");
    std::vector<void*> places(engine_.graph().inputs.size());
    auto const write = [&](std::int64_t index, auto rows) {
      for (std::size_t i = 0; i < rows.size(); ++i) places[i] = rows[i].data();
      return collator_.write(examples[index], RandomStream(0, 0, 0), places);
    };
    engine_.feed(std::ssize(examples), write,
                 [&](std::int64_t index) { return collator_.documents(examples[index]); });
    engine_.predict({.examples = std::ssize(examples)});
    std::vector<float> all(examples.size() * width());
    engine_.read(*stored, 0, all);
    return all;
  }

 private:
  Compiler compiler_;
  Engine engine_;
  Collator collator_;
};

class Predict : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"DIR", &folder_, "A classifier's or a reward model's run folder or Hugging Face folder",
         true},
        {"FILE", &file_, "Rows in any format that data.train takes; they need no label", true},
        {"-o,--output", &output_, "Write here, as .jsonl, .csv or .tsv", false, {}, "OUT"},
        step_option(step_),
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
  /// The run's for its inputs, and the command line's on top.
  Value chosen_columns(Value const& trained, ModelInputs const& inputs) const {
    std::set<std::string> labels = {"label"};
    for (auto const& input : inputs.all) {
      if (input.use == InputRole::labels) labels.insert(input.name);
    }
    if (auto const* const task = inputs.task) {
      for (auto const* list : {&task->class_lists, &task->class_sets})
        labels.insert(list->begin(), list->end());
    }
    return with_columns(without(trained, labels), columns_);
  }

  /// Where rows are cut if the run's spec did not say: at the model's own limit.
  static std::int64_t longest_input(Experiment const& experiment) {
    auto const& model = experiment.model();
    double length = 1 << 17;
    for (auto const& limit :
         {config_file(model, "config.json")["max_position_embeddings"],
          read_json_if_any(model.folder / "tokenizer_config.json")["model_max_length"]}) {
      if (is_number(limit) && limit.number() >= 1) length = std::min(length, limit.number());
    }
    // RoBERTa's table of positions has rows that no token can have.
    return last_index_where(static_cast<std::int64_t>(length) + 1, [&](std::int64_t tokens) {
      try {
        objective_graph(model, experiment.spec(), 1, tokens, experiment.catalog());
        return true;
      } catch (InputError const&) {
        return false;
      }
    });
  }

  /// Checks every row before any is labelled, and returns the longest's tokens.
  std::int64_t check_rows(RowsToLabel const& rows, RowEncoder const& encoder,
                          std::int64_t limit) const {
    std::int64_t longest = 0;
    std::int64_t cut = 0;
    std::int64_t empty = 0;
    rows.for_each([&](DataRow const& row) {
      auto const encoded = encode_if_any(encoder, row);
      longest = std::max(longest, encoded ? encoded->length : 0);
      cut += encoded && encoded->cut_tokens > 0 ? 1 : 0;
      empty += encoded ? 0 : 1;
    });
    auto const note = [&](std::int64_t count, std::string const& what) {
      if (count == 0) return;
      inform(World::self(), fmt::format("{}: {} of {} rows {}", file_, count, rows.size(), what));
    };
    note(cut, fmt::format("were truncated to {} tokens.", limit));
    note(empty, "have no text, and so get no label.");
    return longest;
  }

  void predict() const {
    auto const files = find_data_files(file_);
    if (output_) check_output_file(*output_, files);
    RowWriter const writer(output_.value_or(""));
    auto const chosen = chosen_model(folder_, step_);
    Experiment const experiment(folder_spec(chosen.path, 1, 1, plugins_));
    auto const& graph = experiment.example_graph();
    if (graph.logits < 0 || has_tokens(graph.tensors[graph.logits].type)) {
      throw InputError({folder_},
                       "does not hold a classifier or a reward model. A language model writes text "
                       "with `keel sample`.");
    }
    // A model file that leaves its data generic may still give scores of classes.
    auto const& task =
        graph.task->predict ? *graph.task : experiment.catalog().objectives.at("classification");
    auto const& model = experiment.model();
    auto const trained = read_json_if_any(model.folder / checkpoint_files::spec)["data"];
    auto spec = experiment.spec();
    auto const record = RowsRecord::of(model.folder, trained);
    auto const run_length = trained["seq_len"].is_null() ? 0 : trained["seq_len"].integer();
    auto const limit = record.asks_to_cut ? run_length : longest_input(experiment);
    ModelInputs inputs(objective_graph(model, spec, 1, limit, experiment.catalog()));
    inputs.labelled = false;
    RowsToLabel const rows(files, chosen_columns(trained["columns"], inputs), record.has_pairs,
                           inputs);
    DataOptions const options{.text_objection = text_objection(experiment), .labelled = false};
    RowEncoder const encoder({spec.data, experiment.tokenizer(), inputs, options});
    auto const longest = check_rows(rows, encoder, limit);
    // Padding that a mask hides changes nothing, and costs as much as text does.
    bool const masks_padding = inputs.find(InputRole::attention_mask) >= 0;
    auto const length = std::min(limit, std::max(longest + 1, masks_padding ? 0 : run_length));
    spec.data.seq_len = length;
    // A row has one document, and the room for others is not to cost time.
    if (task.documents > 1) spec.data.documents = true;
    spec.train.batch = std::clamp<std::int64_t>(tokens_in_batch / length, 1, rows.size());

    Classifier classifier(experiment, spec);
    if (!model.classes.empty())
      inform(World::self(), "scores are of " + listing(model.classes, "and"));
    PredictionLines lines(writer, rows.columns(), task, model.classes, classifier.classes());
    std::optional<Staged> staged;
    std::optional<File> out;
    if (output_) out = File::create(staged.emplace(*output_).path());
    label_rows(rows, encoder, classifier, spec.train.batch, lines, [&](std::string const& text) {
      if (out) return out->append(text);
      std::cout << text;
    });
    if (out) out->sync();
    if (staged) staged->commit();
  }

  static void label_rows(RowsToLabel const& rows, RowEncoder const& encoder, Classifier& classifier,
                         std::int64_t batch, PredictionLines& lines,
                         std::function<void(std::string const&)> const& write) {
    std::vector<std::pair<Value::Map, bool>> waiting;  // and whether it has an example
    std::vector<Example> examples;
    auto const flush = [&] {
      auto const logits = classifier.logits(std::exchange(examples, {}));
      std::span<float const> rest = logits;
      std::string text;
      for (auto& [line, has_example] : std::exchange(waiting, {})) {
        auto const own = rest.first(has_example ? classifier.width() : 0);
        text += lines.finish(std::move(line), own);
        rest = rest.subspan(own.size());
      }
      write(text);
    };
    write(lines.header);
    rows.for_each([&](DataRow const& row) {
      auto encoded = encode_if_any(encoder, row);
      waiting.emplace_back(lines.start(row), encoded.has_value());
      if (encoded) examples.push_back(std::move(encoded->example));
      if (std::ssize(waiting) == batch) flush();
    });
    flush();
  }

  std::string folder_;
  std::string file_;
  std::string step_;
  std::optional<std::string> output_;
  std::vector<std::string> columns_;
  std::vector<std::string> plugins_;
};

Registration<Predict> const predict_command{
    "predict", "Give each row of a file a label, or a reward model's score"};

}  // namespace
}  // namespace keel
