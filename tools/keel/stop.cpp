#include <fmt/core.h>

#include "base/text_file.hpp"
#include "base/values.hpp"
#include "command.hpp"
#include "run/messages.hpp"
#include "run/train/run_folder.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

class Stop : public LocalCommand {
 public:
  std::vector<Argument> arguments() override {
    return {{"RUN_DIR", &folder_, "The job's output.dir", true}};
  }

  int run() override {
    if (!stop_job(folder_, [](std::string const& line) { inform(World::self(), line); })) {
      fmt::print("no job is running in {}\n", folder_);
      return 0;
    }
    constexpr std::int64_t largest = 1 << 16;
    auto const file = std::filesystem::path(folder_) / "status.json";
    auto const status =
        std::filesystem::exists(file) ? parse_json(read_text_file(file, largest), file) : Value();
    if (status.is_null() || status["status"] == "running" || status["reason"] == "failure") {
      throw std::runtime_error(
          fmt::format("the job in {} has ended by a failure. Its own output says why.", folder_));
    }
    fmt::print("{} at step {}\n", unquoted_text(status["status"]), unquoted_text(status["step"]));
    return 0;
  }

 private:
  std::string folder_;
};

Registration<Stop> const stop_command{"stop", "Ask a running job to save and end, and wait for it"};

}  // namespace
}  // namespace keel
