#include <keel/plugin.hpp>

KEEL_PLUGIN(registry) {
  registry.add(keel::ObjectiveDef{
      .name = "generic",
      .summary = "Minimises the model file's loss, on data that gives each input by its name."});
}
