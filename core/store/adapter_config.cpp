#include "store/adapter_config.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "graph/expression.hpp"
#include "spec/json.hpp"
#include "spec/misplaced.hpp"
#include "store/hub_folder.hpp"

namespace keel {
namespace {

Options adapter_keys() {
  using Type = OptionType;
  return {{.name = "peft_type", .type = Type::text, .required = true},
          {.name = "r", .type = Type::integer, .fallback = 8, .min = 1, .max = 1 << 16},
          {.name = "lora_alpha", .type = Type::number, .fallback = 8, .min = 1e-9},
          {.name = "lora_dropout", .type = Type::number, .fallback = 0.0, .min = 0, .max = 1},
          {"use_rslora", Type::boolean, false},
          {"use_dora", Type::boolean, false},
          {"ensure_weight_tying", Type::boolean, false},
          {.name = "bias",
           .type = Type::text,
           .fallback = "none",
           .choices = {"none", "all", "lora_only"}},
          {"base_model_name_or_path", Type::text},
          {"revision", Type::text},
          {"task_type", Type::text},
          {"target_parameters", Type::texts},
          {"modules_to_save", Type::texts},
          {"target_modules"},
          {"rank_pattern"},
          {"alpha_pattern"},
          {"init_lora_weights", Type::any, true},
          // The stored tensors show what came of these.
          {"exclude_modules"},
          {"layers_to_transform"},
          {"layers_pattern"},
          {"fan_in_fan_out"},
          {"eva_config"},
          // These change no result by themselves.
          {"auto_mapping"},
          {"inference_mode"},
          {"megatron_core"},
          {"peft_version"},
          {"qalora_group_size"},
          {"runtime_config"}};
}

[[noreturn]] void refuse_adapter_key(Value const& config, std::string const& key) {
  throw InputError(
      config[key].position(),
      fmt::format("\"{}\" is {:.200}, which Keel does not implement. Merge the adapter "
                  "with PEFT's merge_and_unload, and start from the result.",
                  key, to_string(config[key])));
}

bool ends_with_parts(std::string const& name, std::string const& parts) {
  return name == parts || name.ends_with("." + parts);
}

}  // namespace

bool is_adapter_folder(std::filesystem::path const& path) {
  std::error_code ignored;
  return std::filesystem::exists(path / "adapter_config.json", ignored) && !is_hub_folder(path);
}

AdapterConfig::AdapterConfig(std::filesystem::path const& folder) {
  auto given = read_json(folder / "adapter_config.json");
  auto const keys = adapter_keys();
  if (!given["peft_type"].is_null() && given["peft_type"] != "LORA")
    refuse_adapter_key(given, "peft_type");
  // PEFT writes all of its options, and each that is off as false, null or empty.
  for (auto const& [key, value] : Value::Map(given.entries())) {
    if (declares(keys, key)) continue;
    if (is_true(value)) refuse_adapter_key(given, key);
    given = without(given, {key});
  }
  config_ = resolve(keys, given, "");
  // The others change the base's weights too, or keep a part of the adapter fixed.
  auto const& start = config_["init_lora_weights"];
  if (start.kind() != Value::Kind::boolean &&
      !matches_any(Value::list({"gaussian", "eva", "orthogonal"}), unquoted_text(start)))
    refuse_adapter_key(config_, "init_lora_weights");
  for (auto const* key : {"rank_pattern", "alpha_pattern"}) {
    for (auto const& entry : config_[key].entries()) {
      if (entry.first.find_first_of("^$*+?()[]{}|\\") != std::string::npos)
        refuse_adapter_key(config_, key);
    }
  }
}

Value const& AdapterConfig::by_pattern(char const* key, std::string const& module,
                                       char const* otherwise) const {
  for (auto const& [parts, value] : config_[key].entries()) {
    if (ends_with_parts(module, parts)) return value;
  }
  return config_[otherwise];
}

std::int64_t AdapterConfig::rank_of(std::string const& module) const {
  auto const rank = by_pattern("rank_pattern", module, "r").integer();
  if (rank < 1 || rank > 1 << 16) refuse_adapter_key(config_, "rank_pattern");
  return rank;
}

double AdapterConfig::alpha_of(std::string const& module) const {
  return by_pattern("alpha_pattern", module, "lora_alpha").number();
}

bool AdapterConfig::lists(char const* key, std::string const& module) const {
  return std::ranges::any_of(items_of(config_[key]),
                             [&](Value const& one) { return ends_with_parts(module, one.text()); });
}

bool AdapterConfig::trains(std::string const& tensor) const {
  if (tensor.ends_with(".bias") && config_["bias"] != "none") return true;
  for (auto dot = tensor.find('.'); dot != std::string::npos; dot = tensor.find('.', dot + 1)) {
    auto const module = tensor.substr(0, dot);
    bool const is_head =
        (config_["task_type"] == "SEQ_CLS" || config_["task_type"] == "TOKEN_CLS") &&
        (module == "classifier" || module == "score");
    if (is_head || lists("modules_to_save", module)) return true;
  }
  return false;
}

}  // namespace keel
