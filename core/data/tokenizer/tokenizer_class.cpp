#include "data/tokenizer/tokenizer_class.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "spec/json.hpp"

namespace keel {
namespace {

constexpr auto qwen2_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto qwen3_5_words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+)"
    R"([\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// For these families AutoTokenizer takes a class that cuts words so, whatever a folder declares.
std::map<std::string, std::string> const imposed_words = {{"qwen2", qwen2_words},
                                                          {"qwen3_5", qwen3_5_words},
                                                          {"qwen3_5_moe", qwen3_5_words},
                                                          {"qwen3_5_moe_text", qwen3_5_words}};

std::map<std::string, std::string> const classes_by_model = {
    {"bert", "BertTokenizer"},       {"distilbert", "BertTokenizer"},
    {"roberta", "RobertaTokenizer"}, {"xlm-roberta", "XLMRobertaTokenizer"},
    {"t5", "T5Tokenizer"},           {"gpt2", "GPT2Tokenizer"},
    {"olmoe", "GPTNeoXTokenizer"},   {"gemma3_text", "GemmaTokenizer"},
    {"qwen2", "Qwen2Tokenizer"},     {"qwen3", "Qwen2Tokenizer"},
    {"qwen3_moe", "Qwen2Tokenizer"}, {"mistral", plain_class},
    {"mixtral", plain_class},        {"phi3", plain_class},
    {"olmo2", plain_class},          {"smollm3", plain_class},
    {"granite", plain_class},        {"granitemoe", plain_class},
    {"modernbert", plain_class},     {"gemma3", "GemmaTokenizer"},
    {"mistral3", plain_class}};

bool has_step(Value const& stage, std::string const& list, std::string const& type) {
  auto const steps = stage_steps(stage, list);
  return std::ranges::any_of(steps, [&](Value const& step) { return type_of(step) == type; });
}

/// `stage` with one field set in each step of a type.
Value with_field(Value const& stage, std::string const& list, std::string const& type,
                 std::string const& field, Value const& value) {
  if (stage.is_null()) return stage;
  if (type_of(stage) == type) return stage.with(field, value);
  if (type_of(stage) != "Sequence") return stage;
  Value::List steps;
  for (auto const& step : field_of(stage, list).items()) {
    steps.push_back(with_field(step, list, type, field, value));
  }
  return stage.with(list, Value::list(std::move(steps)));
}

[[noreturn]] void refuse_key(Value const& config, std::string const& key) {
  throw InputError(config[key].position(),
                   fmt::format("\"{}\" changes the ids in a way that Keel cannot follow. Remove it "
                               "to use the tokenizer.json as it is, or train on ids.",
                               key));
}

/// LlamaTokenizer keeps only the vocabulary, and spells spaces by its own keys.
Value as_llama(Value const& config, Value const& stages) {
  bool const prefixed = flag_of(config, "add_prefix_space", true);
  auto const* const scheme = flag_of(config, "legacy", false) ? "always" : "first";
  auto const own = parse_json(
      fmt::format(R"({{"pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", )"
                  R"("prepend_scheme": "{}", "split": false}}, )"
                  R"("decoder": {{"type": "Sequence", "decoders": [)"
                  R"({{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, )"
                  R"({{"type": "ByteFallback"}}, {{"type": "Fuse"}}, )"
                  R"({{"type": "Strip", "content": " ", "start": {}, "stop": 0}}]}}}})",
                  prefixed ? scheme : "never", prefixed ? 1 : 0),
      "LlamaTokenizer");
  return stages.with("normalizer", {})
      .with("pre_tokenizer", own["pre_tokenizer"])
      .with("decoder", own["decoder"]);
}

Value with_letter_case(Value const& config, Value const& stages, bool class_is_known) {
  auto normalizer = stages["normalizer"];
  for (auto const& [key, field] : {std::pair{"do_lower_case", "lowercase"},
                                   {"strip_accents", "strip_accents"},
                                   {"tokenize_chinese_chars", "handle_chinese_chars"}}) {
    if (config[key].is_null()) continue;
    normalizer =
        with_field(normalizer, "normalizers", "BertNormalizer", field, config[key].boolean());
  }
  bool const can_lower = has_step(normalizer, "normalizers", "BertNormalizer") ||
                         has_step(normalizer, "normalizers", "Lowercase");
  bool const heeds_key = !class_is_known || tokenizer_class(config) == "BertTokenizer";
  if (heeds_key && !can_lower && flag_of(config, "do_lower_case", false)) {
    refuse_key(config, "do_lower_case");
  }
  return stages.with("normalizer", normalizer);
}

Value with_prefix_space(bool wanted, Value stages) {
  for (auto const& [name, list] :
       {std::pair{"pre_tokenizer", "pretokenizers"}, {"decoder", "decoders"}}) {
    auto stage = stages[name];
    for (auto const& step : stage_steps(stages[name], list)) {
      bool const has = flag_of(step, "add_prefix_space", true) && step["prepend_scheme"] != "never";
      if (has == wanted) continue;
      stage = with_field(stage, list, "Metaspace", "add_prefix_space", wanted);
      stage = with_field(stage, list, "Metaspace", "prepend_scheme", wanted ? "always" : "never");
    }
    stages = stages.with(name, stage);
  }
  return stages.with("pre_tokenizer", with_field(stages["pre_tokenizer"], "pretokenizers",
                                                 "ByteLevel", "add_prefix_space", wanted));
}

Value stages_of_class(Value const& config, Value stages) {
  auto const name = tokenizer_class(config);
  bool const has_mended_pattern =
      to_string(stages["pre_tokenizer"]).find("p{Lu}") != std::string::npos;
  if (flag_of(config, "fix_mistral_regex", false) && !has_mended_pattern) {
    refuse_key(config, "fix_mistral_regex");
  }
  if (!config["fast_tokenizer_files"].is_null()) refuse_key(config, "fast_tokenizer_files");
  if (name == plain_class) return stages;
  bool const known = !default_tokens(name).empty();
  for (auto const* key : {"auto_map", "src_lang", "tgt_lang", "language", "task"}) {
    if (!known && !config[key].is_null()) refuse_key(config, key);
  }
  if (name == "LlamaTokenizer") {
    bool const byte_level = has_step(stages["pre_tokenizer"], "pretokenizers", "ByteLevel");
    return byte_level ? stages : as_llama(config, stages);
  }
  stages = with_letter_case(config, stages, known);
  auto const& prefixed = config["add_prefix_space"];
  if (prefixed.is_null() || name == "T5Tokenizer") return stages;
  return with_prefix_space(prefixed.boolean(), stages);
}

}  // namespace

std::string tokenizer_class(std::string const& declared, std::string const& model_type) {
  auto const usual = classes_by_model.find(model_type);
  bool const model_decides =
      usual != classes_by_model.end() && (declared.empty() || usual->second == plain_class);
  if (model_decides) return usual->second;
  if (declared.empty() || declared == "TokenizersBackend" || declared == "PythonBackend" ||
      declared.starts_with("PreTrainedTokenizer")) {
    return plain_class;
  }
  if (declared.starts_with("DistilBertTokenizer")) return "BertTokenizer";
  return declared.ends_with("Fast") ? declared.substr(0, declared.size() - 4) : declared;
}

std::string tokenizer_class(Value const& config) {
  auto const& declared = config["tokenizer_class"];
  return tokenizer_class(declared.is_null() ? "" : declared.text(), "");
}

std::map<std::string, std::string> default_tokens(std::string const& class_name) {
  using Names = std::map<std::string, std::string>;
  static auto const* const end = "<|endoftext|>";
  static Names const roberta = {
      {"bos_token", "<s>"},   {"eos_token", "</s>"},  {"sep_token", "</s>"},   {"cls_token", "<s>"},
      {"unk_token", "<unk>"}, {"pad_token", "<pad>"}, {"mask_token", "<mask>"}};
  static std::map<std::string, Names> const all = {
      {"BertTokenizer",
       {{"unk_token", "[UNK]"},
        {"sep_token", "[SEP]"},
        {"pad_token", "[PAD]"},
        {"cls_token", "[CLS]"},
        {"mask_token", "[MASK]"}}},
      {"RobertaTokenizer", roberta},
      {"XLMRobertaTokenizer", roberta},
      {"T5Tokenizer", {{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}}},
      {"GPT2Tokenizer", {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}}},
      {"GPTNeoXTokenizer",
       {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}, {"pad_token", "<|padding|>"}}},
      {"Qwen2Tokenizer", {{"eos_token", end}, {"unk_token", end}, {"pad_token", end}}},
      {"LlamaTokenizer", {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}}},
      {"GemmaTokenizer",
       {{"bos_token", "<bos>"},
        {"eos_token", "<eos>"},
        {"unk_token", "<unk>"},
        {"pad_token", "<pad>"},
        {"mask_token", "<mask>"}}}};
  return all.contains(class_name) ? all.at(class_name) : Names();
}

Value stages_changed_by(Value const& config, Value const& stages) {
  auto const built = stages_of_class(config, stages);
  Value::Map changed;
  for (auto const* name : {"normalizer", "pre_tokenizer", "decoder"}) {
    if (built[name] != stages[name]) changed.emplace_back(name, built[name]);
  }
  return Value::map(std::move(changed));
}

bool imposes_its_class(std::string const& model_type) { return imposed_words.contains(model_type); }

bool is_built_like_qwen(Value const& stages, std::string const& model_type) {
  auto const words = imposed_words.at(imposes_its_class(model_type) ? model_type : "qwen2");
  auto const normalizers = stage_steps(stages["normalizer"], "normalizers");
  auto const cuts = stage_steps(stages["pre_tokenizer"], "pretokenizers");
  if (normalizers.size() != 1 || type_of(normalizers[0]) != "NFC" || cuts.size() != 2) return false;
  bool const same_words = type_of(cuts[0]) == "Split" && cuts[0]["behavior"] == "Isolated" &&
                          cuts[0]["pattern"]["Regex"] == Value(words);
  bool const same_bytes = type_of(cuts[1]) == "ByteLevel" && !flag_of(cuts[1], "use_regex", true) &&
                          !flag_of(cuts[1], "add_prefix_space", true);
  return same_words && same_bytes && !flag_of(stages["model"], "ignore_merges", false);
}

}  // namespace keel
