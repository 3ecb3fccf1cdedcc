#include <iostream>

#include "base/dtype_named.hpp"
#include "base/suggest.hpp"
#include "command.hpp"
#include "data/chat.hpp"
#include "model_argument.hpp"
#include "run/experiment/model_source.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "store/adapter_config.hpp"
#include "store/checkpoint_folder.hpp"
#include "store/gguf_export.hpp"
#include "store/hub_cache.hpp"
#include "store/other_towers.hpp"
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

fs::path base_folder(std::string const& name) {
  return fs::exists(name) ? fs::canonical(name) : find_model(name);
}

AdapterBase named_base(std::string const& name) {
  auto const folder = base_folder(name);
  if (!is_hub_folder(folder))
    throw InputError({"--base"}, name + " is no Hugging Face folder. Give a run's export.");
  return base_at(folder, true);
}

/// It has no folder if that has gone.
AdapterBase base_at_hand(Checkpoint const& checkpoint) {
  for (auto const& place : first_weights_places(checkpoint)) {
    if (is_hub_folder(place) && missing_weight_files(place).empty()) return base_at(place, true);
  }
  return {};
}

/// A base that has gone cannot be checked, and serves only if the run began right there.
AdapterBase own_base(Checkpoint const& checkpoint, ModelSource const& source,
                     std::string const& from) {
  if (auto base = base_at_hand(checkpoint); base.folder) return base;
  if (source.base.is_direct && source.base.folder.empty()) return {.name = from};
  if (source.base.is_direct) return base_at(source.base.folder, false);
  throw InputError(
      fmt::format("this run began from {}, and no base exists there in Transformers' format to "
                  "show that an adapter would be complete. Export without --adapter, or give a "
                  "folder of the weights that the run froze with --base.",
                  from));
}

/// `spec` is null unless the model is a run's.
TrainedModel trained_model(ModelSource const& source, Value const& spec) {
  auto const& data = spec["data"];
  TrainedModel model{.definition = source.definition,
                     .with = source.with,
                     .seq = data["seq_len"].is_null() ? 1 : data["seq_len"].integer(),
                     .transforms = source.transforms,
                     .hub_files = source.hub_files,
                     .classes = source.classes,
                     .groups = spec["optimizer"]["groups"],
                     .template_variables = data["chat_template_kwargs"]};
  if (!fs::exists(source.folder / "tokenizer.json")) return model;
  auto const tokenizer = with_chat_format(Tokenizer::load(source.folder), data["chat_format"]);
  if (knows_its_tokenizer(model, tokenizer, data)) model.tokenizer = tokenizer;
  model.ends = ends_of(tokenizer, data);
  return model;
}

class Export : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"RUN_DIR", &run_dir_, "A run folder, one of its checkpoints, or another model", true},
            {"OUT", &out_, "A folder that is new or empty; or FILE.gguf, for llama.cpp", true},
            {"--dtype",
             &dtype_,
             "Of the weights. Default: the base's; fp32 for an adapter or with no base",
             false,
             {"fp32", "bf16", "fp16", "q8_0"}},
            {"--adapter", &adapter_, "Write LoRA's matrices as an adapter instead of merging them"},
            {"--base", &base_, "The run's base, if not where the run found it", false, {}, "MODEL"},
            {"--text-only", &text_only_, "Leave out a multimodal model's other towers"},
            step_option(step_),
            {"--nfc", &nfc_,
             "llama.cpp will get only text in Unicode's NFC, as Qwen's tokenizers need"},
            {"--plain", &plain_, "Keep Keel's own names, as for a model that Transformers lacks"},
            {"--plugin", &plugins_, "A plugin that the model needs", false, {}, "FILE"}};
  }

  int run() override {
    check_arguments();
    auto const catalog = load_catalog(plugins_);
    auto const chosen = chosen_model(run_dir_, step_);
    auto const* const checkpoint = chosen.checkpoint.get();
    auto const source = checkpoint ? saved_model(*checkpoint) : published(chosen.path, catalog);
    auto const spec = checkpoint ? checkpoint->record(checkpoint_files::spec) : Value();
    auto model = trained_model(source, spec);
    if (text_only_ || (is_gguf() && !adapter_)) model = without_other_towers(std::move(model));
    bool const needs_base = adapter_ || (!plain_ && HubTower(model.definition).exists());
    if (base_ && !needs_base && !is_adapter_folder(chosen.path))
      throw InputError("--base needs --adapter.");
    std::unique_ptr<TensorSource> stored;
    if (!checkpoint) {
      auto const graph = build_model(source, 1, model.seq, DType::f32, catalog);
      stored = open_weights(source, graph, {}, World::self());
    }
    model.weights = checkpoint ? checkpoint : stored.get();
    if (adapter_ && !has_lora(model))
      throw InputError("--adapter exports LoRA's matrices, but this run had no model.lora.");
    if (needs_base && source.hub) {
      model.base = base_at(source.hub->path, true);
    } else if (needs_base && base_) {
      model.base = named_base(*base_);
    } else if (needs_base && checkpoint) {
      model.base = adapter_ ? own_base(*checkpoint, source, spec["model"]["from"].text())
                            : base_at_hand(*checkpoint);
    }

    auto const base_dtype = source.hub ? stored_dtype(*source.hub) : source.base.dtype;
    auto const name = dtype_.value_or(to_string(adapter_ ? DType::f32 : base_dtype));
    auto const dtype = name == "q8_0" ? DType::f32 : dtype_named(name);
    // A run in this very type computed with the nearest values, unless it had adapters.
    bool const ran_in_it = spec["train"]["precision"] == to_string(dtype);
    bool const unbiased = ran_in_it ? !model.transforms.empty() : dtype == base_dtype;
    ExportSettings const settings{.dtype = dtype, .adapter = adapter_, .unbiased = unbiased};
    if (is_gguf()) {
      export_gguf(model, catalog, settings,
                  {name == "q8_0" ? GgufType::q8_0 : gguf_type(dtype), nfc_}, out_);
    } else {
      (plain_ ? export_plain : export_hub_folder)(model, catalog, settings, out_);
    }
    std::cout << "exported " << chosen.path.string() << " to " << out_ << ", in " << name << '\n';
    return 0;
  }

 private:
  bool is_gguf() const { return spelled_as(fs::path(out_).extension(), {".gguf"}) == ".gguf"; }

  void check_arguments() const {
    if (plain_ && adapter_) throw InputError("give only one of --plain and --adapter.");
    if (text_only_ && adapter_) throw InputError("give only one of --text-only and --adapter.");
    if (plain_ && is_gguf()) throw InputError("--plain writes a folder, not a .gguf file.");
    if (nfc_ && !is_gguf()) throw InputError("--nfc needs a FILE.gguf to write.");
    if (dtype_ == "q8_0" && !is_gguf())
      throw InputError("--dtype q8_0 needs a FILE.gguf to write.");
  }

  ModelSource published(fs::path const& folder, Catalog const& catalog) const {
    if (!is_hub_folder(folder) && !is_adapter_folder(folder))
      throw InputError({run_dir_}, "has no checkpoint. Name the output.dir of a run.");
    if (base_ && !adapter_ && !is_adapter_folder(folder))
      throw InputError("--base needs --adapter.");
    auto const base = base_ ? Value(base_folder(*base_).string()) : Value();
    return open_model({.from = fs::absolute(folder).string(), .base = base}, catalog);
  }

  std::string run_dir_;
  std::string out_;
  std::string step_;
  std::optional<std::string> dtype_;
  std::optional<std::string> base_;
  bool adapter_ = false;
  bool plain_ = false;
  bool nfc_ = false;
  bool text_only_ = false;
  std::vector<std::string> plugins_;
};

Registration<Export> const export_command{"export",
                                          "Write a run's model as a Hugging Face folder or a GGUF"};

}  // namespace
}  // namespace keel
