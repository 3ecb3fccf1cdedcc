#include "run/experiment/recorded_base.hpp"

#include <algorithm>

#include "base/differences.hpp"
#include "base/paths.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/newest_readable.hpp"
#include "spec/json.hpp"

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
  if (!from.is_absolute()) return before == from || before.filename() == from;
  // The project may have moved as well.
  return before == from || before.lexically_relative(earlier["output"]["dir"].text()) ==
                               from.lexically_relative(as_utf8(spec.output.dir));
}

/// Only the base itself knows the value of a setting that the spec has ceased to give.
bool covers_same_settings(ModelSpec const& model, Value const& earlier) {
  auto const is_still_set = [&](auto const& entry) {
    return entry.second.is_null() || !model.with[entry.first].is_null();
  };
  return model.fresh == earlier["fresh"] && model.base == earlier["base"] &&
         std::ranges::all_of(earlier["with"].entries(), is_still_set);
}

/// A run also records the transforms that it took over from its base, which no spec of it names.
bool has_same_transforms(ModelSpec const& model, Value const& earlier, Value const& recorded) {
  auto named = recorded.entries();
  std::erase_if(named, [&](auto const& entry) { return earlier[entry.first].is_null(); });
  return differences(Value::map(named), model.transforms).empty();
}

std::optional<RecordedBase> base_in(Checkpoint const& checkpoint, Spec const& spec) {
  auto const earlier = checkpoint.record(checkpoint_files::spec);
  auto const weights = saved_identity(checkpoint)["model"]["from"]["weights"];
  // A model file that is still there may have been edited, which makes another experiment.
  if (weights.is_null() && !has_gone(spec.model.from.text())) return std::nullopt;
  if (!names_same_base(spec, earlier)) return std::nullopt;
  if (!covers_same_settings(spec.model, earlier["model"])) return std::nullopt;

  // The tokenizer will be read from this folder, so its files have to be sound.
  for (auto const& file : checkpoint.manifest().files) {
    if (!file.first.ends_with(".safetensors")) checkpoint.file(file.first);
  }
  auto model = saved_model(checkpoint);
  if (!has_same_transforms(spec.model, earlier["model"], model.transforms.options))
    return std::nullopt;
  model.is_resumed = true;
  set_parameters(model, spec.model.with);
  return RecordedBase{std::move(model), weights};
}

}  // namespace

std::optional<RecordedBase> recorded_base(Spec const& spec) {
  if (fs::path const from = spec.model.from.text(); !from.is_absolute() && !has_gone(from)) {
    return std::nullopt;
  }
  return from_newest_readable(
      spec.output.dir, [&](Checkpoint const& checkpoint) { return base_in(checkpoint, spec); });
}

}  // namespace keel
