#include <iostream>

#include "base/dtype_named.hpp"
#include "command.hpp"
#include "data/chat.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/hub_export.hpp"

namespace keel {
namespace {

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
    for (auto const id : ChatFormat(tokenizer, data["chat_format"], data["date"]).turn_ends())
      ends.push_back(id);
  } catch (InputError const&) {
    // No conversation can have been trained with a template that does not run.
  }
  return ends;
}

void check_base(TrainedModel const& model) {
  bool const from_run = model.base.starts_with('/') && !checkpoints_in(model.base).empty();
  if (from_run) {
    std::cerr << "warning: this adapter's base is the run " << model.base
              << ". It does not carry what that run changed beside LoRA.\n";
  } else if (model.hub_files.empty()) {
    throw InputError(
        "this run froze weights that it drew at random, so no base exists for an adapter. Export "
        "without --adapter.");
  }
}

class Export : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"RUN_DIR", &run_dir_, "A run folder, or one of its checkpoints", true},
        {"OUT_DIR", &out_dir_, "The folder to write, which must be new or empty", true},
        {"--dtype", &dtype_, "Of the stored weights", false, {"fp32", "bf16", "fp16"}},
        {"--adapter", &adapter_, "Write LoRA's matrices as a PEFT adapter instead of merging them"},
        {"--plain", &plain_, "Keep Keel's own names, as for a model that Transformers lacks"},
        {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"}};
  }

  int run() override {
    if (plain_ && adapter_) throw InputError("give only one of --plain and --adapter.");
    auto const checkpoint = newest_sound_checkpoint(run_dir_);
    if (!checkpoint)
      throw InputError({run_dir_}, "has no checkpoint. Name the output.dir of a run.");
    auto const& folder = checkpoint->folder();
    auto const source = saved_model(*checkpoint);
    auto const spec = checkpoint->record(checkpoint_files::spec);
    auto const& seq = spec["data"]["seq_len"];
    TrainedModel model{.definition = source.definition,
                       .with = source.with,
                       .seq = seq.is_null() ? 1 : seq.integer(),
                       .lora = source.lora,
                       .trained_beside_lora = source.trained_beside_lora,
                       .base = spec["model"]["from"].text(),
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
    if (adapter_ && model.lora) check_base(model);

    auto const write = plain_ ? export_plain : export_hub_folder;
    write(model, load_catalog(plugins_), {dtype_named(dtype_), adapter_}, out_dir_);
    std::cout << "exported " << folder.string() << " to " << out_dir_ << '\n';
    return 0;
  }

 private:
  std::string run_dir_;
  std::string out_dir_;
  std::string dtype_ = "fp32";
  bool adapter_ = false;
  bool plain_ = false;
  std::vector<std::string> plugins_;
};

Registration<Export> const export_command{"export",
                                          "Write the newest checkpoint as a Hugging Face folder"};

}  // namespace
}  // namespace keel
