#include "store/base_model.hpp"

#include "base/dtype_named.hpp"
#include "base/values.hpp"
#include "spec/json.hpp"
#include "store/checkpoint.hpp"
#include "store/hub_cache.hpp"

namespace keel {

namespace fs = std::filesystem;

Value base_record(BaseModel const& base) {
  return Value::map({{"folder", as_utf8(base.folder)},
                     {"dtype", to_string(base.dtype)},
                     {"direct", base.is_direct}});
}

BaseModel base_of(Checkpoint const& checkpoint) {
  if (auto const base = checkpoint.record(checkpoint_files::model)["base"]; !base.is_null())
    return {base["folder"].text(), dtype_named(base["dtype"].text()), base["direct"].boolean()};
  // An earlier release's checkpoint has only its spec, and the base's config.
  if (!checkpoint.has_file("config.json")) return {};
  auto const config = checkpoint.record("config.json");
  auto const& stated = config[config["dtype"].is_null() ? "torch_dtype" : "dtype"];
  fs::path const from = checkpoint.record(checkpoint_files::spec)["model"]["from"].text();
  return {from.is_absolute() ? from : fs::path(),
          stated == "bfloat16"  ? DType::bf16
          : stated == "float16" ? DType::f16
                                : DType::f32,
          !from.is_absolute()};
}

std::vector<fs::path> first_weights_places(Checkpoint const& checkpoint) {
  auto const spec = checkpoint.record(checkpoint_files::spec);
  auto const run_dir = fs::absolute(checkpoint.folder()) / ".." / "..";
  std::vector<fs::path> places;
  for (fs::path const& from :
       {fs::path(spec["model"]["from"].text()), base_of(checkpoint).folder}) {
    if (from.is_absolute()) {
      // The project may have moved as a whole.
      auto const moved = run_dir / from.lexically_relative(spec["output"]["dir"].text());
      places.insert(places.end(), {from, moved.lexically_normal()});
    } else if (auto const cached = find_in_hub_cache(from)) {
      places.push_back(*cached);
    }
  }
  std::erase_if(places, [](fs::path const& place) {
    std::error_code ignored;
    return !fs::is_directory(place, ignored);
  });
  return places;
}

}  // namespace keel
