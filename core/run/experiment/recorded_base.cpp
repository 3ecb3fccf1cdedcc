#include "run/experiment/recorded_base.hpp"

#include <algorithm>

#include "base/paths.hpp"
#include "run/experiment/changes.hpp"
#include "store/checkpoint_folder.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

/// A bare name that is no file is taken for one of Keel's models.
bool has_gone(fs::path const& from) {
  std::error_code ignored;
  return !fs::exists(from.is_absolute() ? from : models_dir() / (from.string() + ".yaml"), ignored);
}

bool names_same_base(Spec const& spec, Value const& earlier) {
  fs::path const from = as_utf8(spec.model.from.text());
  fs::path const before = earlier["model"]["from"].text();
  if (!has_gone(spec.model.from.text())) return before == from;
  if (!from.is_absolute()) return before.filename() == from;
  // The project may have moved as well.
  return before == from || before.lexically_relative(earlier["output"]["dir"].text()) ==
                               from.lexically_relative(as_utf8(spec.output.dir));
}

/// Only the base itself knows the value of a setting that the spec has ceased to give.
bool covers_same_settings(Value const& model, Value const& earlier) {
  auto const is_still_set = [&](auto const& entry) {
    return entry.second.is_null() || !model["with"][entry.first].is_null();
  };
  auto const& lora = earlier["lora"].entries();
  auto const& with = earlier["with"].entries();
  bool const same_lora = model["lora"].is_null() == earlier["lora"].is_null() &&
                         model["lora"]["targets"] == earlier["lora"]["targets"] &&
                         std::all_of(lora.begin(), lora.end(), [&](auto const& entry) {
                           return model["lora"][entry.first] == entry.second;
                         });
  return same_lora && model["fresh"] == earlier["fresh"] &&
         std::all_of(with.begin(), with.end(), is_still_set);
}

std::optional<RecordedBase> base_in(Checkpoint const& checkpoint, Spec const& spec) {
  auto const earlier = checkpoint.record(checkpoint_files::spec);
  auto const weights = saved_identity(checkpoint)["model"]["from"]["weights"];
  // A model file that is still there may have been edited, which makes another experiment.
  if (weights.is_null() && !has_gone(spec.model.from.text())) return std::nullopt;
  if (!names_same_base(spec, earlier)) return std::nullopt;
  if (!covers_same_settings(spec.resolved["model"], earlier["model"])) return std::nullopt;

  // The tokenizer will be read from this folder, so its files have to be sound.
  for (auto const& file : checkpoint.manifest().files) {
    if (!file.first.ends_with(".safetensors")) checkpoint.file(file.first);
  }
  auto model = saved_model(checkpoint);
  for (auto const& [key, value] : spec.model.with.entries()) {
    if (!value.is_null()) model.with = model.with.with(key, value);
  }
  if (spec.model.lora) model.lora = spec.model.lora;
  return RecordedBase{std::move(model), weights};
}

}  // namespace

std::optional<RecordedBase> recorded_base(Spec const& spec) {
  if (fs::path const from = spec.model.from.text(); !from.is_absolute() && !has_gone(from)) {
    return std::nullopt;
  }
  // Whoever loads the weights reports what is wrong with this folder.
  std::vector<fs::path> folders;
  try {
    folders = checkpoints_in(spec.output.dir);
  } catch (InputError const&) {
    return std::nullopt;
  }
  for (auto const& folder : folders) {
    try {
      return base_in(Checkpoint(folder), spec);
    } catch (InputError const&) {
      continue;
    }
  }
  return std::nullopt;
}

}  // namespace keel
