#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/paths.hpp"
#include "base/text_file.hpp"
#include "command.hpp"
#include "run/plugins/plugin_loader.hpp"

namespace keel {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t largest_template = 1 << 20;

std::string replaced(std::string text, std::string const& old, std::string const& replacement) {
  for (auto at = text.find(old); at != std::string::npos;
       at = text.find(old, at + replacement.size())) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

std::string shell_word(std::string const& text) {
  if (text.find_first_of(" \t\n'\"\\$&;|<>()*?[]{}#~!`") == std::string::npos) return text;
  return "'" + replaced(text, "'", "'\\''") + "'";
}

class NewPlugin : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {
        {.name = "KIND",
         .variable = &kind_,
         .help = "What the plugin adds",
         .required = true,
         .choices = {"objective", "reward", "transform", "optimizer", "recompute", "layout", "op"}},
        {"NAME", &name_, "Its name in specs and model files, as in my_rule", true},
        {.name = "-o,--output",
         .variable = &output_,
         .help = "The project's folder; default: ./NAME",
         .value_name = "DIR"}};
  }

  int run() override {
    check_name();
    fs::path const folder = output_.value_or(name_);
    write(folder, project());
    fmt::print(
        "Wrote a working {} plugin, with a spec and a test. To try it:\n"
        "  cd {}\n"
        "  meson setup build --pkg-config-path {}\n"
        "  meson test -C build\n",
        kind_, shell_word(folder.string()), shell_word(pkgconfig_dir().string()));
    return 0;
  }

 private:
  void check_name() const {
    auto const is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
    auto const allowed = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
    if (name_.empty() || name_.size() > 64 || !is_letter(name_[0]) ||
        !std::all_of(name_.begin(), name_.end(), allowed)) {
      throw InputError(
          fmt::format("'{}' cannot name a plugin. Use up to 64 lower-case letters, digits and "
                      "underscores, starting with a letter.",
                      name_));
    }
    if (name_ == "true" || name_ == "false" || name_ == "null") {
      throw InputError(fmt::format("YAML would not read '{}' as a name. Choose another.", name_));
    }
    auto const catalog = load_catalog();
    if ((kind_ == "optimizer" && catalog.optimizers.contains(name_)) ||
        (kind_ == "recompute" && catalog.strategies.contains(name_)) ||
        (kind_ == "layout" && catalog.layouts.contains(name_)) ||
        (kind_ == "objective" && catalog.objectives.contains(name_)) ||
        (kind_ == "reward" && catalog.rewards.contains(name_)) ||
        (kind_ == "transform" && catalog.transforms.contains(name_)) ||
        (kind_ == "op" && (catalog.ops.contains(name_) || catalog.kernels.contains(name_)))) {
      throw InputError(fmt::format("the {} name '{}' is taken. Choose another.", kind_, name_));
    }
  }

  /// Contents by file name.
  std::map<std::string, std::string> project() const {
    std::map<std::string, std::string> files;
    for (auto const& part : {std::string("common"), kind_}) {
      for (auto const& entry : fs::directory_iterator(templates_dir() / part)) {
        files[replaced(entry.path().filename(), "NAME", name_)] =
            replaced(read_text_file(entry.path(), largest_template), "PLUGIN_NAME", name_);
      }
    }
    return files;
  }

  static void write(fs::path const& folder, std::map<std::string, std::string> const& files) {
    std::error_code error;
    if (fs::exists(folder, error) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
      throw InputError(
          fmt::format("{} is already there. Name another folder with --output.", folder.string()));
    }
    fs::create_directories(folder, error);
    if (error) {
      throw InputError(fmt::format("cannot make {}: {}.", folder.string(), error.message()));
    }
    for (auto const& [name, contents] : files) {
      write_text_file(folder / name, contents);
      if (contents.starts_with("#!")) {
        fs::permissions(folder / name, fs::perms::owner_exec, fs::perm_options::add);
      }
    }
  }

  std::string kind_;
  std::string name_;
  std::optional<std::string> output_;
};

Registration<NewPlugin> const new_plugin_command{
    "new-plugin", "Start a project with a working plugin of your own"};

}  // namespace
}  // namespace keel
