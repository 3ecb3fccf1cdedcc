#include <fmt/core.h>

#include <keel/error.hpp>

#include "base/paths.hpp"
#include "base/shell.hpp"
#include "base/text_file.hpp"
#include "command.hpp"

namespace keel {
namespace {

class Init : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"FILE", &file_, "The spec to write; default: run.yaml"}};
  }

  int run() override {
    std::error_code ignored;
    if (std::filesystem::exists(std::filesystem::symlink_status(file_, ignored))) {
      throw InputError({file_},
                       "this is already there. Name a new file, as in `keel init other.yaml`.");
    }
    constexpr std::int64_t limit = 1 << 20;
    write_text_file(file_, read_text_file(configs_dir() / "starter.yaml", limit));
    // A name that starts with a dash would be taken for an option.
    auto const spec = file_.starts_with('-') ? "./" + file_ : file_;
    fmt::print("Wrote {}. Point its data.train at your text, then run:\n  {}\n  {}\n", file_,
               shell_line({program_name(), "plan", spec}),
               shell_line({program_name(), "train", spec}));
    return 0;
  }

 private:
  std::string file_ = "run.yaml";
};

Registration<Init> const init_command{"init", "Write a commented spec to start from"};

}  // namespace
}  // namespace keel
