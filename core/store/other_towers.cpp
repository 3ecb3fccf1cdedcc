#include "store/other_towers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/values.hpp"
#include "spec/json.hpp"
#include "store/elements.hpp"
#include "store/hub_tower.hpp"
#include "store/weight_files.hpp"

namespace keel {
namespace {

Outgoing copy_of_bytes(std::shared_ptr<WeightFiles const> const& files, std::string const& name) {
  auto const& stored = files->home(name).tensors().at(name);
  for (auto const dtype : {DType::f32, DType::bf16, DType::f16, DType::i32, DType::f64}) {
    if (safetensors_dtype(dtype) != stored.dtype) continue;
    auto write = [files, name, bytes = stored.bytes](SafetensorsWriter& writer) {
      std::vector<std::byte> part;
      for_each_transfer(bytes, [&](std::int64_t first, std::int64_t length) {
        part.resize(length);
        files->home(name).read_bytes(name, first, part.data(), length);
        writer.append(part.data(), length);
      });
    };
    return {.name = name, .shape = stored.shape, .copy = Copied{dtype, std::move(write)}};
  }
  throw InputError(
      {files->home(name).file().path()},
      fmt::format("Keel cannot copy {}, which is stored as {}. Export with --text-only.", name,
                  stored.dtype));
}

Outgoing decoded_copy(std::shared_ptr<WeightFiles const> const& files, std::string const& name,
                      DType dtype) {
  auto const shape = files->shape(name).value_or(Shape());
  auto write = [files, name, dtype, count = elements(shape)](SafetensorsWriter& writer) {
    std::vector<float> part;
    for_each_transfer(count, [&](std::int64_t first, std::int64_t length) {
      part.resize(length);
      files->read(name, first, part);
      writer.append(part, dtype);
    });
  };
  return {.name = name, .shape = shape, .copy = Copied{dtype, std::move(write)}};
}

Value whole_config_in(FileSet const& files) {
  auto const file = files.find("config.json");
  return file == files.end() ? Value() : parse_json(file->second, file->first);
}

}  // namespace

std::vector<Outgoing> other_towers(TrainedModel const& model, DType dtype) {
  HubTower const tower(model.definition);
  if (!tower.exists()) return {};
  auto const& base = model.base.folder;
  auto const config = whole_config_in(model.hub_files);
  if (config.is_null()) {
    throw InputError(
        "this model began from no folder, so it has no towers but that for text. Export with "
        "--text-only.");
  }
  if (!base) {
    throw InputError(
        "the export copies the model's other towers from the folder that it began from, which is "
        "no longer there. Name that folder or model with --base, or export with --text-only.");
  }
  if (!tower.has_same_others(config, whole_config_in(base->files))) {
    throw InputError({base->path / "config.json"},
                     "describes other towers than the run began with. Name its own base with "
                     "--base, or export with --text-only.");
  }
  auto const files = std::make_shared<WeightFiles const>(*base);
  std::vector<Outgoing> tensors;
  for (auto const& name : files->names()) {
    if (!tower.is_other(name)) continue;
    tensors.push_back(files->quantised(name) != nullptr ? decoded_copy(files, name, dtype)
                                                        : copy_of_bytes(files, name));
  }
  return tensors;
}

TrainedModel without_other_towers(TrainedModel model) {
  HubTower const tower(model.definition);
  if (!tower.exists()) return model;
  auto const section = without(model.definition["huggingface"], {"tower"});
  model.definition =
      model.definition.with("huggingface", section.with("model_type", tower.model_type()));
  for (auto const* name : processor_files) model.hub_files.erase(name);
  auto const whole = whole_config_in(model.hub_files);
  if (whole.is_null()) return model;
  auto own = tower.own_config(whole);
  for (auto const* key : {"bos_token_id", "eos_token_id"}) {
    if (!whole[key].is_null()) own = own.with(key, whole[key]);
  }
  model.hub_files["config.json"] = pretty_json(own);
  return model;
}

}  // namespace keel
