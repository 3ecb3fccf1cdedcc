#include "model_argument.hpp"

#include "run/experiment/model_source.hpp"
#include "run/train/chosen_checkpoint.hpp"
#include "spec/json.hpp"
#include "store/hub_tower.hpp"

namespace keel {

Argument step_option(std::string& step) {
  return {.name = "--step",
          .variable = &step,
          .help = "Which checkpoint of a run; default: the best if it kept one, else the last",
          .value_name = "N|last|best"};
}

ChosenModel chosen_model(std::string const& named, std::string const& step, World const& world) {
  std::filesystem::path path = named;
  world.together([&] {
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) path = find_model(named);
  });
  auto checkpoint = chosen_checkpoint(path, step, world);
  return {checkpoint ? checkpoint->folder() : path, std::move(checkpoint)};
}

Value config_file(ModelSource const& model, std::string const& name) {
  if (!model.hub_files.contains(name)) return {};
  auto const contents = parse_json(model.hub_files.at(name), name);
  return name == "config.json" ? HubTower(model.definition).own_config(contents) : contents;
}

}  // namespace keel
