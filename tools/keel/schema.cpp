#include "spec/schema.hpp"

#include <fmt/core.h>

#include "command.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

class Schema : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"FILE.so", &files_, "Further plugins, whose options it should know"}};
  }

  int run() override {
    fmt::print("{}\n", pretty_json(spec_schema(load_catalog(files_))));
    return 0;
  }

 private:
  std::vector<std::string> files_;
};

Registration<Schema> const schema_command{"schema", "Print the spec's JSON Schema, for editors"};

}  // namespace
}  // namespace keel
