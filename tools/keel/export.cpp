#include <iostream>

#include "base/dtype_named.hpp"
#include "command.hpp"
#include "data/chat.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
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

class Export : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {"RUN_DIR", &run_dir_, "A run folder, or one of its checkpoints", true},
        {"OUT_DIR", &out_dir_, "The folder to write, which must be new or empty", true},
        {"--dtype", &dtype_, "Of the stored weights", false, {"fp32", "bf16", "fp16"}},
        {"--adapter", &adapter_, "Write LoRA's matrices as a PEFT adapter instead of merging them"},
        {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"}};
  }

  int run() override {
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
                       .weights = checkpoint.get()};
    if (checkpoint->has_file("tokenizer.json")) {
      model.tokenizer = with_chat_format(Tokenizer::load(folder), spec["data"]["chat_format"]);
    }

    export_hub_folder(model, load_catalog(plugins_), {dtype_named(dtype_), adapter_}, out_dir_);
    std::cout << "exported " << folder.string() << " to " << out_dir_ << '\n';
    return 0;
  }

 private:
  std::string run_dir_;
  std::string out_dir_;
  std::string dtype_ = "fp32";
  bool adapter_ = false;
  std::vector<std::string> plugins_;
};

Registration<Export> const registration{"export",
                                        "Write the newest checkpoint as a Hugging Face folder"};

}  // namespace
}  // namespace keel
