#include <algorithm>
#include <iostream>

#include "base/shell.hpp"
#include "base/values.hpp"
#include "command.hpp"
#include "data/dataset.hpp"
#include "data/files/data_files.hpp"
#include "data/files/row_reader.hpp"
#include "model_argument.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/evaluation.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/objective_graph.hpp"
#include "run/experiment/preflight.hpp"
#include "run/experiment/reference.hpp"
#include "run/messages.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "run/train/chosen_checkpoint.hpp"
#include "spec/json.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t rows_in_a_batch = 16;

/// A run's objective if the file has rows that only it can read, such as pairs; else null, for the
/// model's own task.
Value objective_for(std::string const& file, Value const& stored) {
  auto const& objective = stored["objective"];
  if (objective.is_null()) return {};
  auto const catalog = load_catalog();
  auto const found = catalog.objectives.find(objective["name"].text());
  if (found == catalog.objectives.end()) return {};
  auto const& def = found->second;
  if (def.task.empty()) return objective;
  auto const first = find_data_files(file).front();
  auto raw = kind_of(first) == FileKind::rows ? open_rows(first)->next() : std::nullopt;
  if (!raw) return {};
  DataRow const row(std::move(*raw), stored["data"]["columns"]);
  auto const is_its_own = [&](std::string const& field) {
    return row.has(field) && std::ranges::count(catalog.objectives.at(def.task).fields, field) == 0;
  };
  if (def.sample ? !row.has("prompt") || row.has("completion")
                 : std::ranges::none_of(def.fields, is_its_own))
    return {};
  for (auto const& reward : items_of(objective[def.rewards])) {
    if (!reward["name"].is_null()) continue;
    throw InputError({file},
                     "these prompts need the run's reward command, and Keel starts none that a "
                     "model's folder names. Pass the run's spec instead, with " +
                         text_override("data.valid", file));
  }
  bool const lacks_reference = std::ranges::count(def.models, "reference") > 0 &&
                               objective["reference"].is_null() && objective["beta"] != 0;
  return lacks_reference ? objective.with("reference", stored["model"]["from"]) : objective;
}

/// A spec that scores a model on a file, and reads that as the model's run read its own data.
SpecDocument scoring_spec(ChosenModel const& model, std::string const& file,
                          std::vector<std::string> const& overrides) {
  Value const path(fs::absolute(file).string());
  auto data = Value::map({{"train", path}, {"valid", path}});
  auto train = Value::map({{"batch", rows_in_a_batch}, {"steps", 1}});
  Value objective;
  if (model.checkpoint) {
    auto const stored = model.checkpoint->record(checkpoint_files::spec);
    for (auto const* key : {"chat_format", "chat_template_kwargs", "date", "columns", "ignore"}) {
      if (!stored["data"][key].is_null()) data = data.with(key, stored["data"][key]);
    }
    objective = objective_for(file, stored);
    if (objective.is_null() && !stored["objective"].is_null()) data = without(data, {"columns"});
    // A published model and its fine-tunes get the same windows, so that their figures compare.
    bool const is_published = !saved_model(*model.checkpoint).hub_files.empty();
    if (!is_published && !has_ragged_examples({.train = path}))
      data = data.with("seq_len", stored["data"]["seq_len"]);
    train =
        train.with("precision", stored["train"]["precision"]).with("seed", stored["train"]["seed"]);
  }
  auto const from = fs::absolute(model.path).string();
  auto const settings = Value::map({{"model", Value::map({{"from", from}})},
                                    {"data", data},
                                    {"objective", objective},
                                    {"train", train},
                                    {"output", Value::map({{"dir", no_run_folder}})}});
  return parse_spec(to_string(settings), "keel eval", overrides);
}

/// Throws unless model.from has a trained value for every weight that matters.
void require_trained(Experiment const& experiment, World const& world) {
  auto const& spec = experiment.spec();
  auto const* const stored = experiment.stored_weights(world);
  auto const graph = without_other_models(experiment.example_graph());
  for (auto const& parameter : graph.parameters) {
    auto const& name = graph.tensors[parameter.tensor].name;
    // A new adapter changes nothing.
    if (stored != nullptr && (stored->shape(name) || !parameter.transform.empty())) continue;
    throw InputError(spec.model.from.position(),
                     fmt::format("there is nothing trained to evaluate: {} would be random. Train "
                                 "first, or name the run's folder.",
                                 name));
  }
}

/// Whether model.from is to be scored although output.dir holds a run: it names weights of that
/// run, or the command line names another model.
bool asks_for_model(Experiment const& experiment, std::vector<std::string> const& overrides) {
  auto const& spec = experiment.spec();
  auto const way = fs::path(spec.model.from.text()).lexically_relative(spec.output.dir);
  if (!way.empty() && *way.begin() != "..") return true;
  auto const sets_model = [](std::string const& word) {
    return word.starts_with("model.from=") || word.starts_with("model=");
  };
  return std::ranges::any_of(overrides, sets_model) && !experiment.has_recorded_base() &&
         !experiment.model().folder.empty();
}

void require_same_model(Checkpoint const& checkpoint, Experiment const& experiment,
                        World const& world) {
  auto changes = changes_since(checkpoint, experiment, world);
  std::erase_if(changes, [](Difference const& change) {
    return !change.key.starts_with("model.") && change.key != "data.tokenizer";
  });
  if (changes.empty()) return;
  auto const& dir = experiment.spec().output.dir;
  throw InputError(
      {dir},
      fmt::format("this folder holds another model:{}\nTo evaluate the spec's own, set another "
                  "output.dir. To evaluate the run's weights all the same, add {}",
                  describe(changes, "in the checkpoint", "now"), text_override("model.from", dir)));
}

std::string to_json(Evaluation evaluation, bool is_base) {
  if (evaluation.perplexity) evaluation.means.emplace_back("perplexity", *evaluation.perplexity);
  std::string json = "{";
  for (auto const& [name, value] : evaluation.means) {
    json += to_string(Value(name)) + ": " + json_number(value) + ", ";
  }
  return json + "\"examples\": " + std::to_string(evaluation.examples) +
         (is_base ? ", \"trained\": false}" : "}");
}

class Eval : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"SPEC|DIR", &first_,
             "A spec, or a model: a run folder, a Hugging Face folder or a Hub name", true},
            {"FILE|OVERRIDE", &rest_,
             "After a model, the file to score it on. KEY=VALUE sets a key of the spec"},
            step_option(step_)};
  }

  int run(World const& world) override {
    auto const is_file = [](std::string const& word) {
      std::error_code ignored;
      return word.find('=') == std::string::npos || fs::exists(word, ignored);
    };
    std::error_code ignored;
    bool const names_model = fs::is_directory(first_, ignored) ||
                             (!fs::exists(first_, ignored) && !rest_.empty() && is_file(rest_[0]));
    if (!names_model) return score_spec(world);
    if (rest_.empty() || !is_file(rest_[0])) {
      throw InputError(
          {first_}, "is a folder. Give the file to score it on after it, or a spec in its place.");
    }
    auto const model = chosen_model(first_, step_, world);
    auto const experiment = open_experiment(
        [&] {
          return scoring_spec(model, rest_[0], {rest_.begin() + 1, rest_.end()});
        },
        world);
    return score(*experiment, model.checkpoint.get(), false, world);
  }

 private:
  int score_spec(World const& world) const {
    auto const experiment = open_experiment(first_, rest_, world);
    auto const& spec = experiment->spec();
    if (spec.data.valid.is_null()) {
      throw InputError({first_},
                       "there is nothing to evaluate on. Set data.valid to a file, or to a "
                       "fraction of data.train, such as 0.1.");
    }
    bool const is_asked_for = asks_for_model(*experiment, rest_);
    if (auto const trained =
            is_asked_for ? nullptr : chosen_checkpoint(spec.output.dir, step_, world)) {
      require_same_model(*trained, *experiment, world);
      return score(*experiment, trained.get(), false, world);
    }
    if (std::error_code ignored;
        !is_asked_for && fs::exists(spec.output.dir / "status.json", ignored)) {
      throw InputError({spec.output.dir},
                       "the run in this folder has no checkpoint to evaluate. For the model that "
                       "it starts from, set another output.dir.");
    }
    auto const& run = experiment->model().run;
    auto const chosen =
        chosen_checkpoint(run.empty() ? experiment->model().folder : run, step_, world);
    if (!chosen) return score(*experiment, nullptr, !is_asked_for, world);
    auto overrides = rest_;
    overrides.push_back("model.from=" + to_string(Value(chosen->folder().string())));
    return score(*open_experiment(first_, overrides, world), nullptr, false, world);
  }

  /// Without a checkpoint, it takes the weights of model.from. `is_base` marks the result as
  /// theirs.
  static int score(Experiment const& experiment, Checkpoint const* checkpoint, bool is_base,
                   World const& world) {
    auto const& spec = experiment.spec();
    auto [compiler, program] = compile_for(experiment, Purpose::evaluate, world);
    open_data(experiment, world);
    require_separate_documents(experiment, *compiler);
    check_labels(experiment, false, world);
    if (checkpoint == nullptr) require_trained(experiment, world);
    score_with_reference(experiment, 0, world);
    Engine engine(*compiler, std::move(program), world, spec.output.scratch);
    if (checkpoint != nullptr) {
      inform(world, "evaluating " + checkpoint->folder().string());
      world.together([&] { engine.load(*checkpoint); });
    } else {
      inform(world, "evaluating " + spec.model.from.text() +
                        (is_base ? ", since " + spec.output.dir.string() + " holds no run" : ""));
      experiment.set_first_weights(engine);
    }
    auto const evaluation = evaluate(experiment, engine);
    if (world.rank() == 0) std::cout << to_json(evaluation, is_base) << std::endl;
    return 0;
  }

  std::string first_;
  std::vector<std::string> rest_;
  std::string step_;
};

Registration<Eval> const eval_command{
    "eval", "Print a model's loss, and perplexity or accuracy, on a file or on data.valid"};

}  // namespace
}  // namespace keel
