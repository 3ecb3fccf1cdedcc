#include <iostream>

#include "base/dtype_named.hpp"
#include "command.hpp"
#include "data/chat.hpp"
#include "model_argument.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "run/train/chosen_checkpoint.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/hub_cache.hpp"
#include "store/peft_adapter.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// A model that learnt a format which its tokenizer lacks takes that format's template along.
Tokenizer with_chat_format(Tokenizer const& tokenizer, Value const& name) {
  if (name.is_null()) return tokenizer;
  auto files = tokenizer.files();
  files["chat_template.jinja"] = ChatFormat(tokenizer, name).source();
  return Tokenizer::from_files(std::move(files), "tokenizer.json");
}

/// A folder that came without a tokenizer was trained on ids, and must not gain that of bytes.
bool knows_its_tokenizer(TrainedModel const& model, Tokenizer const& tokenizer, Value const& data) {
  return model.hub_files.empty() || !data["tokenizer"].is_null() ||
         tokenizer.files().at("tokenizer.json") !=
             Tokenizer::bytes().files().at("tokenizer.json") ||
         model.with["vocab"] == Value(tokenizer.vocab_size());
}

Tokens ends_of(Tokenizer const& tokenizer, Value const& data) {
  Tokens ends;
  if (auto const id = tokenizer.special("eos")) ends.push_back(*id);
  if (tokenizer.chat_template().empty()) return ends;
  try {
    ChatFormat const format(tokenizer, data["chat_format"], data["date"],
                            data["chat_template_kwargs"]);
    for (auto const id : format.turn_ends()) ends.push_back(id);
  } catch (InputError const&) {
    // No conversation can have been trained with a template that does not run.
  }
  return ends;
}

AdapterBase base_at(fs::path const& folder, bool is_at_hand) {
  AdapterBase base{.name = hub_name_of(folder)};
  if (!base.name.empty()) base.revision = folder.filename();
  if (is_at_hand) base.folder = open_hub_folder(folder);
  return base;
}

AdapterBase named_base(std::string const& name) {
  auto const folder = fs::exists(name) ? fs::canonical(name) : find_model(name);
  if (!is_hub_folder(folder))
    throw InputError({"--base"}, name + " is no Hugging Face folder. Give a run's export.");
  return base_at(folder, true);
}

/// A base that has gone cannot be checked, and serves only if the run began right there.
AdapterBase own_base(Checkpoint const& checkpoint, ModelSource const& source,
                     std::string const& from) {
  for (auto const& place : first_weights_places(checkpoint)) {
    if (is_hub_folder(place) && missing_weight_files(place).empty()) return base_at(place, true);
  }
  if (source.base.is_direct && source.base.folder.empty()) return {.name = from};
  if (source.base.is_direct) return base_at(source.base.folder, false);
  throw InputError(
      fmt::format("this run began from {}, and no base exists there in Transformers' format to "
                  "show that an adapter would be complete. Export without --adapter, or give a "
                  "folder of the weights that the run froze with --base.",
                  from));
}

class Export : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"RUN_DIR", &run_dir_, "A run folder, or one of its checkpoints", true},
        {"OUT_DIR", &out_dir_, "The folder to write, which must be new or empty", true},
        {"--dtype",
         &dtype_,
         "Of the weights. Default: the base's; fp32 for an adapter or with no base",
         false,
         {"fp32", "bf16", "fp16"}},
        {"--adapter", &adapter_, "Write LoRA's matrices as a PEFT adapter instead of merging them"},
        {"--base", &base_, "The adapter's base, if not where the run found it", false, {}, "MODEL"},
        step_option(step_),
        {"--plain", &plain_, "Keep Keel's own names, as for a model that Transformers lacks"},
        {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"}};
  }

  int run() override {
    if (plain_ && adapter_) throw InputError("give only one of --plain and --adapter.");
    if (base_ && !adapter_) throw InputError("--base needs --adapter.");
    auto const checkpoint = chosen_checkpoint(run_dir_, step_);
    if (!checkpoint)
      throw InputError({run_dir_}, "has no checkpoint. Name the output.dir of a run.");
    auto const& folder = checkpoint->folder();
    auto const source = saved_model(*checkpoint);
    auto const spec = checkpoint->record(checkpoint_files::spec);
    auto const& seq = spec["data"]["seq_len"];
    TrainedModel model{.definition = source.definition,
                       .with = source.with,
                       .seq = seq.is_null() ? 1 : seq.integer(),
                       .transforms = source.transforms,
                       .hub_files = source.hub_files,
                       .weights = checkpoint.get(),
                       .classes = source.classes,
                       .groups = spec["optimizer"]["groups"]};
    if (checkpoint->has_file("tokenizer.json")) {
      auto const& data = spec["data"];
      auto const tokenizer = with_chat_format(Tokenizer::load(folder), data["chat_format"]);
      if (knows_its_tokenizer(model, tokenizer, data)) model.tokenizer = tokenizer;
      model.ends = ends_of(tokenizer, data);
    }
    if (adapter_ && has_lora(model)) {
      model.base =
          base_ ? named_base(*base_) : own_base(*checkpoint, source, spec["model"]["from"].text());
    }
    auto const dtype = dtype_ ? dtype_named(*dtype_) : adapter_ ? DType::f32 : source.base.dtype;

    auto const write = plain_ ? export_plain : export_hub_folder;
    // A run in this very type computed with the nearest values, unless it had adapters.
    bool const ran_in_it = dtype_named(spec["train"]["precision"].text()) == dtype;
    bool const unbiased = ran_in_it ? !model.transforms.empty() : dtype == source.base.dtype;
    write(model, load_catalog(plugins_),
          {.dtype = dtype, .adapter = adapter_, .unbiased = unbiased}, out_dir_);
    std::cout << "exported " << folder.string() << " to " << out_dir_ << ", in " << to_string(dtype)
              << '\n';
    return 0;
  }

 private:
  std::string run_dir_;
  std::string out_dir_;
  std::string step_;
  std::optional<std::string> dtype_;
  std::optional<std::string> base_;
  bool adapter_ = false;
  bool plain_ = false;
  std::vector<std::string> plugins_;
};

Registration<Export> const export_command{"export", "Write a run's model as a Hugging Face folder"};

}  // namespace
}  // namespace keel
