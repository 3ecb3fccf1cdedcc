#include "run/experiment/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <keel/loss.hpp>
#include <numeric>

#include "base/arithmetic.hpp"
#include "base/values.hpp"
#include "data/chat.hpp"
#include "data/dataset.hpp"
#include "device/runtime.hpp"
#include "graph/model_file.hpp"
#include "run/engine/engine.hpp"
#include "run/experiment/class_head.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/learning_rate.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/objective_graph.hpp"
#include "run/experiment/prompt_data.hpp"
#include "run/experiment/recorded_base.hpp"
#include "run/experiment/reference.hpp"
#include "run/experiment/stored_encodings.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "store/grown_weights.hpp"

namespace keel {
namespace {

std::shared_ptr<Catalog const> catalog_for(SpecDocument const& document) {
  plugin_files(document);  // checks the list's form
  return std::make_shared<Catalog const>(load_catalog_for(document.settings["plugins"]));
}

/// A folder's vocabulary is settled, and a model that takes no text has its own.
bool takes_tokenizers_vocab(ModelSource const& model, DataSpec const& data,
                            Catalog const& catalog) {
  if (!model.folder.empty() || !model.with["vocab"].is_null()) return false;
  if (model.definition.kind() != Value::Kind::map) return false;
  auto const& declared = model.definition["with"];
  if (declared.kind() != Value::Kind::map || !has_key(declared, "vocab")) return false;
  return !data.tokenizer.is_null() ||
         model_task(model.definition, model.with.with("vocab", 256), catalog).read;
}

/// Another model's weights, under the names that they have in an objective's graph.
class PrefixedWeights : public TensorSource {
 public:
  PrefixedWeights(std::unique_ptr<TensorSource> weights, std::string const& prefix)
      : weights_(std::move(weights)), skipped_(prefix.size()) {}

  std::optional<Shape> shape(std::string const& name) const override {
    return weights_->shape(name.substr(skipped_));
  }
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override {
    weights_->read(name.substr(skipped_), first, to);
  }

 private:
  std::unique_ptr<TensorSource> weights_;
  std::size_t skipped_;
};

/// Gives the parameters that have this prefix the first values of those without it.
void copy_first_weights(Experiment const& experiment, std::string const& prefix, Engine& engine) {
  auto const* const stored = experiment.stored_weights(engine.world());
  auto const& graph = engine.graph();
  std::map<std::string, int> numbers;
  for (int copy = 0; copy < std::ssize(graph.parameters); ++copy) {
    auto const& name = graph.tensors[graph.parameters[copy].tensor].name;
    numbers[name] = copy;
    if (!name.starts_with(prefix)) continue;
    auto const own = name.substr(prefix.size());
    bool const is_stored = stored != nullptr && stored->shape(own);
    auto const fresh = is_stored ? std::vector<float>() : engine.gather(numbers.at(own));
    auto const source = [&](std::int64_t first, std::span<float> to) {
      if (is_stored) return stored->read(own, first, to);
      std::copy_n(fresh.begin() + first, to.size(), to.begin());
    };
    engine.world().together([&] {
      for (auto const& shard : engine.program().state) {
        if (shard.parameter == copy) engine.fill(shard, source);
      }
    });
  }
}

/// Sets aside what may change from one job of a run to the next.
Value lasting_options(ObjectiveDef const& objective, Value const& options) {
  auto rewards = items_of(options[objective.rewards]);
  for (auto& reward : rewards) {
    if (reward["name"].is_null()) reward = without(reward, {"timeout", "dir"});
  }
  return rewards.empty() ? options : options.with(objective.rewards, Value::list(rewards));
}

/// Each rank completes its share of the prompts.
Decoding rollout_decoding(Spec const& spec, int ranks) {
  auto const settings = spec.objective.def->sample(spec.objective.options);
  auto const longest_prompt = spec.data.seq_len.value_or(0) - settings.max_tokens;
  if (longest_prompt < 1) {
    throw InputError(
        spec.resolved["data"]["seq_len"].position(),
        fmt::format("data.seq_len has to hold a prompt and a completion of up to {} tokens. "
                    "Raise it or leave it out, or ask for shorter completions.",
                    settings.max_tokens));
  }
  return decoding_for(ceil_div(spec.train.batch, ranks), settings.samples, longest_prompt,
                      settings.max_tokens);
}

/// Another dataset, in whose examples only the first documents count. Packing then drops the rest.
class FirstDocuments : public Dataset {
 public:
  FirstDocuments(Dataset const& data, Graph const& graph) : data_(data), graph_(graph) {}

  std::int64_t size() const override { return data_.size(); }
  Example example(std::int64_t position) const override { return data_.example(position); }
  std::vector<std::int64_t> documents(std::int64_t position) const override {
    return data_.documents(position);
  }

  std::int64_t fill(std::int64_t position, Rows rows) const override {
    auto const tokens = data_.fill(position, rows);
    auto const lengths = documents(position);
    auto const trained = graph_.objective->trained_documents;
    if (std::ssize(lengths) <= trained) return tokens;
    auto const kept = std::accumulate(lengths.begin(), lengths.begin() + trained, std::int64_t{0});
    for (std::size_t i = 0; i < rows.size(); ++i) {
      auto const role = graph_.inputs[i].role;
      if (rows[i] == nullptr || (role != InputRole::groups && role != InputRole::labels)) continue;
      std::fill_n(static_cast<std::int32_t*>(rows[i]) + kept, tokens - kept, ignored_label);
    }
    return kept;
  }

 private:
  Dataset const& data_;
  Graph const& graph_;
};

void load_other_model(Experiment const& experiment, std::string const& option, Engine& engine) {
  auto const prefix = other_model_prefix + option + ".";
  auto const is_its = [&](std::string const& name) { return name.starts_with(prefix); };
  if (std::ranges::none_of(engine.graph().tensors, is_its, &Tensor::name)) return;
  auto const& spec = experiment.spec();
  if (spec.objective.options[option].is_null())
    return copy_first_weights(experiment, prefix, engine);
  ModelSource model;
  Graph graph;
  engine.world().together([&] {
    model = other_model(spec, option, experiment.catalog());
    require_same_tokenizer(experiment.tokenizer(), model, spec.objective.options[option]);
    graph = build_model(model, 1, spec.data.seq_len, spec.train.precision, experiment.catalog());
  });
  PrefixedWeights const weights(open_weights(model, graph, {}, engine.world()), prefix);
  engine.world().together([&] { engine.load(weights, is_its); });
}

}  // namespace

struct Experiment::Parts {
  std::shared_ptr<Catalog const> catalog;
  Spec spec;
  Defaults defaults;
  ModelSource model;
  std::optional<RecordedBase> recorded;
  std::optional<Tokenizer> tokenizer;
  std::optional<ChatFormat> chat_format;
  std::optional<Graph> graph;
  std::optional<Datasets> data;
  std::exception_ptr data_fault;  // met before the data was asked for
  std::optional<std::unique_ptr<TensorSource>> weights;
  std::optional<std::set<std::string>> in_nf4;
};

Experiment::Experiment(std::filesystem::path const& spec_file,
                       std::vector<std::string> const& overrides)
    : Experiment(load_spec(spec_file, overrides)) {}

Experiment::Experiment(SpecDocument const& document, std::shared_ptr<Catalog const> catalog,
                       std::optional<Target::Kind> device)
    : parts_(std::make_unique<Parts>()) {
  parts_->catalog = catalog ? std::move(catalog) : catalog_for(document);
  parts_->spec = read_spec(document, *parts_->catalog);
  auto const stored = stored_record(spec().output.dir, checkpoint_files::spec);
  adopt(setup_defaults(spec(), stored, device ? *device : this_target().kind));
  auto& model = parts_->model;
  parts_->recorded = recorded_base(spec());
  model = parts_->recorded ? parts_->recorded->model : open_model(spec().model, *parts_->catalog);
  if (takes_tokenizers_vocab(model, spec().data, *parts_->catalog)) {
    model.with = model.with.with("vocab", tokenizer().vocab_size());
  }
  try {
    choose_head(model, spec(), *parts_->catalog);
  } catch (InputError const&) {
    parts_->data_fault = std::current_exception();  // a plan can do without the data
  }
  if (!spec().data.seq_len) fit_seq_len(stored["data"]["seq_len"]);
  adopt(
      optimizer_defaults(spec(), stored, model, [&]() -> Graph const& { return example_graph(); }));
}

void Experiment::adopt(Defaults const& defaults) {
  if (defaults.empty()) return;
  parts_->spec = read_spec({with_defaults(spec().resolved, defaults)}, catalog());
  parts_->defaults.insert(parts_->defaults.end(), defaults.begin(), defaults.end());
}

void Experiment::fit_seq_len(Value const& stored) {
  if (parts_->data_fault) std::rethrow_exception(parts_->data_fault);
  bool const is_text = has_text_rows(spec(), model(), catalog());
  if (stored.is_null() && is_text && spec().resolved["data"]["join_rows"].is_null())
    adopt({{"data.join_rows", false}});
  // A stored run keeps its windows. Rows that have grown since must not be cut.
  bool const has_windows = !has_ragged_examples(spec().data) || (is_text && spec().data.join_rows);
  auto length = stored.is_null() ? 0 : stored.integer();
  if (length == 0 || !has_windows)
    length = std::max(length, fitting_seq_len(spec(), model(), tokenizer(), catalog()));
  if (length > 0) adopt({{"data.seq_len", length}});
}

Experiment::~Experiment() = default;

Catalog const& Experiment::catalog() const { return *parts_->catalog; }
Spec const& Experiment::spec() const { return parts_->spec; }
Defaults const& Experiment::defaults() const { return parts_->defaults; }
ModelSource const& Experiment::model() const { return parts_->model; }

Graph const& Experiment::example_graph() const {
  auto& graph = parts_->graph;
  if (!graph) graph = objective_graph(model(), spec(), 1, spec().data.seq_len, catalog());
  return *graph;
}

Job Experiment::job(int ranks, Target const& target, Purpose purpose) const {
  return job(spec(), ranks, target, purpose);
}

Job Experiment::job(Spec const& variant, int ranks, Target const& target, Purpose purpose) const {
  auto mesh = make_mesh(variant.parallel, ranks);
  auto const batching = make_batching(mesh, variant.train);
  auto graph =
      objective_graph(model(), variant, batching.all_ranks, variant.data.seq_len, catalog());
  if (!parts_->in_nf4) parts_->in_nf4 = stored_in_nf4(model(), graph);
  keep_in_nf4(graph, *parts_->in_nf4, variant);
  if (auto const source = reference_source(graph); source >= 0 && purpose == Purpose::predict)
    graph.logits = source;
  bool const pack = wants_packing(variant, graph);
  // Sampling and predicting have no use for the training data.
  bool const share_starts =
      (purpose.trains || parts_->data) && wants_shared_starts(*this, variant, graph);
  Job job{.catalog = &catalog(),
          .graph = std::move(graph),
          .mesh = std::move(mesh),
          .batching = batching,
          .precision = variant.train.precision,
          .optimizer = variant.optimizer,
          .recompute = variant.recompute,
          .target = {target.kind, target.threads, variant.train.fast_attention, target.architecture,
                     target.cudnn},
          .purpose = purpose,
          .snapshot = purpose.trains && variant.output.background_save,
          .pack = pack,
          .share_starts = share_starts};
  if (samples_rollouts(variant)) job.decoding = rollout_decoding(variant, ranks);
  return job;
}

Tokenizer const& Experiment::tokenizer() const {
  auto& tokenizer = parts_->tokenizer;
  if (tokenizer) return *tokenizer;
  tokenizer = choose_tokenizer(spec().data, model().folder);
  return *tokenizer;
}

ChatFormat const& Experiment::chat_format() const {
  auto& format = parts_->chat_format;
  auto const& data = spec().data;
  if (!format) format.emplace(tokenizer(), data.chat_format, data.date, data.chat_template_kwargs);
  return *format;
}

Datasets const& Experiment::data() const {
  auto& data = parts_->data;
  if (parts_->data_fault) std::rethrow_exception(parts_->data_fault);
  if (!data) data = open_experiment_data(*this);
  return *data;
}

std::int64_t Experiment::steps(std::int64_t done, std::int64_t examples) const {
  auto const& train = spec().train;
  if (train.steps) return *train.steps;
  // Rounding error must not add a step: 0.1 epochs of 30 batches are 3.
  double const wanted =
      train.epochs.value_or(1) * static_cast<double>(data().train->size()) * (1 - 1e-14);
  double const steps = (wanted - static_cast<double>(examples)) / static_cast<double>(train.batch);
  if (steps > 1e15) {
    throw InputError(spec().resolved["train"]["epochs"].position(),
                     "train.epochs comes to more than 10^15 steps");
  }
  return done + static_cast<std::int64_t>(std::ceil(std::max(steps, 0.0)));
}

bool Experiment::has_recorded_base() const { return parts_->recorded.has_value(); }
Value const& Experiment::recorded_weights() const { return parts_->recorded.value().weights; }

TensorSource const* Experiment::stored_weights(World const& world) const {
  auto& weights = parts_->weights;
  if (!weights) {
    auto base = model();
    if (has_recorded_base()) world.together([&] { base = open_model(spec().model, catalog()); });
    base.new_head = model().new_head;
    auto const& fresh = spec().model.fresh;
    if (base.stored_vocab.is_null()) {
      weights = open_weights(base, without_other_models(example_graph()), fresh, world);
    } else {
      auto smaller = model();
      smaller.with = smaller.with.with("vocab", base.stored_vocab);
      auto const graph = objective_graph(smaller, spec(), 1, spec().data.seq_len, catalog());
      weights = grow_weights(open_weights(base, without_other_models(graph), fresh, world),
                             without_other_models(example_graph()));
    }
  }
  return weights->get();
}

void Experiment::set_first_weights(Engine& engine) const {
  auto const* const stored = stored_weights(engine.world());
  auto const is_stored = [&](std::string const& name) {
    return stored != nullptr && stored->shape(name).has_value();
  };
  engine.world().together([&] {
    engine.initialize(spec().train.seed, [&](std::string const& name) {
      return !is_stored(name) && !is_of_other_model(name);
    });
    if (stored != nullptr) engine.load(*stored, is_stored);
  });
  for (auto const& option : example_graph().objective->models)
    load_other_model(*this, option, engine);
}

std::int64_t Experiment::feed(Engine& engine, std::int64_t step) const {
  auto const batch = spec().train.batch;
  if (samples_rollouts(spec()))
    return feed_dataset(engine, *stand_in_examples(*this, (step - 1) * batch, batch), 0, batch);
  return feed_dataset(engine, *data().train, (step - 1) * batch, batch);
}

StepInfo Experiment::step_info(std::int64_t step, std::int64_t last_step) const {
  auto const& optimizer = spec().optimizer;
  return {.seed = spec().train.seed,
          .step = step,
          .learning_rate = learning_rate(optimizer.schedule, optimizer.lr, step, last_step),
          .tf32 = spec().train.tf32,
          .examples = spec().train.batch,
          .precision = spec().train.precision};
}

Value objective_identity(Experiment const& experiment) {
  auto const& [def, options] = experiment.spec().objective;
  bool const is_default =
      def == nullptr || (def->task.empty() && options == resolve(def->options, {}, "objective"));
  return is_default ? Value() : lasting_options(*def, options).with("name", def->name);
}

std::int64_t feed_examples(Engine& engine, Dataset const& data, std::int64_t position,
                           std::int64_t examples, std::map<std::size_t, float> const& constants) {
  std::vector<void*> places(engine.graph().inputs.size());
  auto const write = [&](std::int64_t example, auto rows) {
    for (std::size_t i = 0; i < rows.size(); ++i) places[i] = rows[i].data();
    auto const tokens = data.fill(position + example, places);
    for (auto const& [input, value] : constants) std::memcpy(places[input], &value, sizeof value);
    return tokens;
  };
  return engine.feed(examples, write,
                     [&](std::int64_t example) { return data.documents(position + example); });
}

std::int64_t feed_dataset(Engine& engine, Dataset const& data, std::int64_t position,
                          std::int64_t examples) {
  auto const& inputs = engine.graph().inputs;
  std::map<std::size_t, float> means;
  std::vector<Total> totals;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].role != InputRole::batch_mean) continue;
    double sum = 0;
    if (auto const given = std::ranges::find(inputs, inputs[i].source, &Input::tensor);
        given != inputs.end()) {
      for (auto at = position; at < position + examples; ++at)
        sum += std::bit_cast<float>(data.example(at)[given - inputs.begin()].value().at(0));
    } else {
      if (totals.empty()) {
        feed_examples(engine, data, position, examples, means);
        totals = engine.evaluate({.examples = examples});
      }
      auto const all = all_means(engine.graph());
      sum = totals[std::ranges::find(all, inputs[i].source, &Mean::items) - all.begin()].sum;
    }
    means[i] = static_cast<float>(sum / static_cast<double>(examples));
  }
  auto const* const objective = engine.graph().objective;
  FirstDocuments const trained(data, engine.graph());
  bool const drops_some = objective != nullptr && objective->trained_documents > 0;
  return feed_examples(engine, drops_some ? trained : data, position, examples, means);
}

SpecDocument folder_spec(std::filesystem::path const& folder, std::int64_t batch, std::int64_t seq,
                         std::vector<std::string> const& plugins) {
  if (std::error_code error; !std::filesystem::is_directory(folder, error)) {
    throw InputError({folder}, "there is no such folder");
  }
  Value::List files;
  for (auto const& plugin : plugins) files.emplace_back(std::filesystem::absolute(plugin).string());
  return {Value::map({
      {"model", Value::map({{"from", std::filesystem::canonical(folder).string()}})},
      {"data", Value::map({{"train", Value::map({{"random", 1}})}, {"seq_len", seq}})},
      {"train", Value::map({{"batch", batch}, {"steps", 1}, {"precision", "fp32"}})},
      {"optimizer", Value::map({{"lr", 0}, {"schedule", Value::map({{"name", "constant"}})}})},
      {"output", Value::map({{"dir", no_run_folder}})},
      {"plugins", Value::list(files)},
  })};
}

}  // namespace keel
