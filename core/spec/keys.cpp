#include "spec/keys.hpp"

#include "base/bounded_options.hpp"
#include "base/values.hpp"

namespace keel {
namespace {

using Type = OptionType;

// Far beyond real use, and low enough that products of a few such numbers fit 64 bits.
constexpr double most_examples = 1 << 24;
constexpr double most_steps = 1e12;
constexpr double most_ranks = 1 << 20;

Option count(char const* name, Value const& fallback, char const* help, double most) {
  return at_most(most, integer_option(name, fallback, 1, help));
}

Option amount(std::string name, Value fallback, std::string help) {
  return {std::move(name), Type::number, std::move(fallback), std::move(help), false, {}, 0.0};
}

Option span(std::string name, Value fallback, std::string const& help) {
  return at_most(most_steps, amount(std::move(name), std::move(fallback),
                                    help + " Steps or, below 1, a share of them."));
}

Option choice(std::string name, Value fallback, std::vector<std::string> choices,
              std::string help) {
  return {std::move(name), Type::text, std::move(fallback),
          std::move(help), false,      std::move(choices)};
}

SpecKey per_job(Option option) { return {std::move(option), KeyScope::job}; }
SpecKey per_rank(Option option) { return {std::move(option), KeyScope::rank}; }

}  // namespace

SpecKey::SpecKey(Option declared, KeyScope its_scope)
    : option(std::move(declared)), scope(its_scope) {}

SpecKey::SpecKey(std::string name, Type type, Value fallback, std::string help)
    : option{std::move(name), type, std::move(fallback), std::move(help)} {}

SpecKeys::SpecKeys(std::initializer_list<SpecKey> keys) {
  for (auto const& key : keys) {
    push_back(key.option);
    scopes_[key.option.name] = key.scope;
  }
}

Value SpecKeys::agreed_within(KeyScope scope, Value const& section) const {
  std::set<std::string> narrower;
  for (auto const& [name, own] : scopes_) {
    if (own < scope) narrower.insert(name);
  }
  return without(section, narrower);
}

Value agreed_within(KeyScope scope, Value const& settings) {
  auto agreed = settings;
  for (auto const& [name, keys] : std::map<std::string, SpecKeys>{{"model", model_keys()},
                                                                  {"data", data_keys()},
                                                                  {"train", train_keys()},
                                                                  {"optimizer", optimizer_keys()},
                                                                  {"output", output_keys()}}) {
    agreed = agreed.with(name, keys.agreed_within(scope, settings[name]));
  }
  return spec_keys().agreed_within(scope, agreed);
}

SpecKeys spec_keys() {
  return {
      {"model", Type::any, {}, "What to train."},
      {"data", Type::any, {}, "What to train it on."},
      {"objective", Type::any, {}, "What to learn from it. Default: the model file's task."},
      {"train", Type::any, {}, "How long, and in what batches."},
      {"optimizer", Type::any, {}, "The update rule and its learning rate."},
      per_job({"recompute", Type::any, {}, "Which activations to keep for the backward pass."}),
      per_job({"parallel", Type::any, {}, "The mesh axes, each named after its layout plugin."}),
      per_job({"plugins", Type::texts, {}, "Shared objects to load."}),
      per_job({"output", Type::any, {}, "Where and how often to save and evaluate."}),
  };
}

SpecKeys model_keys() {
  return {
      required(
          {"from",
           Type::text,
           {},
           "A shipped model, a model file, a run folder, a Hugging Face folder or a Hub name."}),
      per_job({"base", Type::text, {}, "The base of an adapter, if not the one that it names."}),
      {"with", Type::any, Value::map({}), "Values for the model file's parameters."},
      {"fresh", Type::texts, {}, "Patterns of parameters to initialise instead of loading."},
  };
}

Option transform_key(TransformDef const& transform) {
  if (!transform.takes_plain_value) return {.name = transform.name, .help = transform.summary};
  auto key = transform.options.at(0);
  key.name = transform.name;
  key.fallback = {};
  key.required = false;
  return key;
}

Value resolve_transform(TransformDef const& transform, Value const& given) {
  if (transform.takes_plain_value) return given;  // the key itself has checked it
  return resolve(transform.options, given, "model." + transform.name);
}

/// Some that a resume may change shape the examples, whose checksum then shows the difference.
SpecKeys data_keys() {
  return {
      required({"train",
                Type::any,
                {},
                "A path, a glob, a list of them or of {path, weight}, {INPUT: file.npy, ...} or "
                "{random: EXAMPLES}."}),
      per_job({"valid",
               Type::any,
               {},
               "Like train, whose parts may have a name; or a fraction of train."}),
      per_job(choice(
          "holdout", {}, {"sample", "end"},
          "Which rows that fraction takes: a seeded sample, which is the default, or the end.")),
      per_job({"join_rows",
               Type::boolean,
               {},
               "Run rows of text on into windows of seq_len. Default: yes, if that is stated."}),
      {"tokenizer",
       Type::text,
       {},
       "bytes, chars or a tokenizer.json. Default: the model folder's, else bytes."},
      choice("chat_format", {}, {"chatml", "llama3"},
             "Default: recognised from the model folder's template."),
      {"date", Type::text, {}, "Today, for chat templates, as YYYY-MM-DD. Default: 2024-07-26."},
      {"columns", Type::any, {}, "For a field of Keel's, the file's name: {text: sentence}."},
      count("seq_len", {}, "The most tokens in one example. Default for rows: the longest one's.",
            most_examples),
      {"chat_template_kwargs", Type::any, {}, "Variables for the chat template. A row's own win."},
      per_job({"ignore", Type::texts, {}, "Fields of a row that may go unused."}),
      {"documents",
       Type::boolean,
       {},
       "Keep attention inside each document. Default: yes for rows of text."},
      {"shuffle", Type::boolean, true, "If false, examples come in file order."},
      per_job({"pack",
               Type::boolean,
               {},
               "Spend no work on padding. Default: yes, where examples differ in length."}),
      per_job({"share_starts",
               Type::boolean,
               {},
               "Compute once the tokens that packed rows begin with. Default: yes, where that "
               "saves a fifth of them."}),
      per_rank(
          {"cache", Type::text, {}, "Where tokenized corpora are kept. Default: ~/.cache/keel."}),
      per_rank({"cache_limit", Type::bytes, "32GiB",
                "Beyond this, the cache drops what was used longest ago."}),
  };
}

Options random_data_keys() {
  return {required(count("random", {}, "How many random examples to make.", most_steps))};
}

Options mixed_data_keys() {
  return {required({"path", Type::texts, {}, "A path, a glob or a list of them."}),
          amount("weight", 1, "Its share of the examples, against the other parts' weights.")};
}

Options valid_part_keys() {
  return joined(mixed_data_keys(),
                {{"name", Type::text, {}, "Adds its own figures, as in valid_loss/NAME."}});
}

Options objective_keys() {
  return {required(
      {"name", Type::text, {}, "An objective plugin. Its options stand beside this key."})};
}

Options reward_keys() {
  return {required({"name", Type::text, {}, "A reward plugin. Its options stand beside this key."}),
          {"weight", Type::number, 1.0, "Its factor in the sum of the rewards."}};
}

Options reward_command_keys() {
  return {required({"command", Type::texts, {}, "A program and its arguments."}),
          reward_keys().back(),
          {"timeout", Type::duration, "10m", "The longest that it may take for one step."},
          {"dir", Type::text, {}, "Where it runs. Default: the spec's folder."}};
}

SpecKeys train_keys() {
  return {
      per_job(count("steps", {}, "How many updates to make. Give this or epochs.", most_steps)),
      per_job(at_most(1e9, amount("epochs", {}, "How many passes over the data to make."))),
      required(count("batch", {}, "Examples in one step, over all ranks.", most_examples)),
      per_job(count("micro_batch", {},
                    "Examples in one forward pass on one rank. Default: as many as fit.",
                    most_examples)),
      choice("precision", {}, {"fp32", "bf16", "fp16"},
             "How weights and activations are stored. Default: bf16 on a GPU, else fp32."),
      {"tf32", Type::boolean, false, "Let a GPU round the operands of fp32 products to TF32."},
      per_job(choice("attention", "exact", {"exact", "fast"},
                     "fast lets a GPU use kernels with their own dropout masks, or whose bits do "
                     "not repeat.")),
      {"same_bits", Type::boolean, false,
       "Give the same bits on any number of data and pipeline ranks."},
      count("leaf", {},
            "Under same_bits, the examples that one forward pass has room for. Default: those of "
            "1,024 to 2,048 tokens.",
            most_examples),
      integer_option("seed", 0, 0, "Fixes initial weights, sample order and dropout."),
      per_job(count("stop_at", {}, "Checkpoint and exit after this step.", most_steps)),
      per_job(
          {"time_limit", Type::duration, {}, "Checkpoint and exit after this long, as in 3h50m."}),
      per_job({"watchdog",
               Type::duration,
               "30m",
               "The longest that one wait for other ranks may take; 0 for no limit.",
               false,
               {},
               0.0,
               1e9}),
  };
}

SpecKeys optimizer_keys() {
  return {
      {"name", Type::text, "adamw", "An optimizer plugin. Its options stand beside this key."},
      amount("lr", {}, "The learning rate at the schedule's peak. Default: as suits the job."),
      amount("weight_decay", {}, "Of matrices and embeddings. Default: 0.01 for adamw, else 0."),
      {"clip_norm", Type::any, {}, "Scale the gradient down to this norm, or off. Default: 1."},
      {"schedule", Type::any, {}, "How the learning rate changes. Default: warm-up and decay."},
      {"groups", Type::any, {}, "Other settings for the parameters that match a pattern."},
      choice("state", "fp32", {"fp32", "int8"}, "How Adam's moments are stored."),
      per_job(choice("offload", "none", {"none", "host", "disk"},
                     "Where moments and master weights live.")),
      per_job({"resident", Type::bytes, 0,
               "Bytes of offloaded state that stay on the device all the same."}),
  };
}

Options schedule_keys() {
  return {
      {"name", Type::text, {}, "The shape of the decay after warm-up. Default: as suits the job."},
      span("warmup", 0, "Step t <= warmup runs at lr * t / warmup."),
  };
}

std::map<std::string, ScheduleShape> const& schedule_shapes() {
  static Options const decay = {amount("min_lr", 0, "The rate that the decay ends at.")};
  static std::map<std::string, ScheduleShape> const shapes = {
      {"constant", {ScheduleSpec::Kind::constant, {}}},
      {"linear", {ScheduleSpec::Kind::linear, decay}},
      {"cosine", {ScheduleSpec::Kind::cosine, decay}},
      {"wsd",
       {ScheduleSpec::Kind::wsd,
        joined(decay, {span("decay", 0.2, "The linear decay that ends the run.")})}}};
  return shapes;
}

Options group_keys() {
  return {
      required({"match", Type::texts, {}, "Patterns of parameter names; * matches anything."}),
      amount("lr_ratio", {}, "Multiplies the learning rate."),
      amount("weight_decay", {}, "Replaces the optimizer's."),
      {"frozen", Type::boolean, {}, "Leave these parameters as they are."},
      {"color", Type::text, {}, "Parameters of different colours never share a bucket."},
      {"optimizer", Type::any, {}, "Another optimizer: a name, or {name: ..., its options}."},
  };
}

Options group_optimizer_keys() {
  return {required(
      {"name", Type::text, {}, "An optimizer plugin. Its options stand beside this key."})};
}

Options recompute_keys() {
  return {
      {"name", Type::text, "none", "A recompute strategy. Its options stand beside this key."},
      choice("offload", "none", {"none", "host", "disk"}, "Where the saved block inputs wait."),
      {"partition", Type::any, false,
       "Keep one slice of them on each rank of a mesh axis: true for tensor, or the axis's name."},
  };
}

Options layout_keys(LayoutDef const& layout) {
  if (layout.takes_leftover_ranks) {
    return {
        count("degree", {}, "Ranks on this axis. Default: all that are left over.", most_ranks)};
  }
  return {required(count("degree", {}, "Ranks on this axis.", most_ranks))};
}

SpecKeys output_keys() {
  return {
      {"dir", Type::text, {}, "The run folder. Default: runs/<the spec's name>."},
      {"checkpoint_every", Type::any, "2%",
       "Steps, a time, or the share of the run's time that saves may take. The last step always "
       "saves."},
      count("keep_checkpoints", 3, "How many of the newest checkpoints stay.", most_steps),
      {"keep_best",
       Type::text,
       {},
       "A figure such as valid_loss, whose best checkpoint stays too."},
      {"background_save", Type::boolean, false,
       "Write checkpoints while training goes on, from a copy in host memory."},
      count("eval_every", {}, "Steps between evaluations. The last step always evaluates.",
            most_steps),
      count("eval_batches", {}, "Batches in one evaluation. Default: all of data.valid.",
            most_steps),
      per_rank({"scratch", Type::text, {}, "The folder for disk offload. Default: inside dir."}),
  };
}

Options op_node_keys() {
  return {
      {"op", Type::any, {}, "The op to apply."},
      {"block", Type::any, {}, "The block to apply, instead of an op."},
      {"in", Type::any, {}, "Its inputs."},
      {"if", Type::any, {}, "If false, the node is left out and stands for its inputs."},
      {"tag", Type::any, {}, "Names by which recompute strategies find it."},
      {"init", Type::any, {}, "How its parameters are filled."},
      {"split", Type::any, {}, "How tensor parallelism should split its parameters."},
      {"in_fp32", Type::any, {}, "If true, it and its parameters ignore the run's precision."},
  };
}

Options joined(Options first, Options const& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace keel
