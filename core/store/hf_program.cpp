#include "store/hf_program.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "base/stop_request.hpp"

namespace keel {
namespace {

/// A program that runs with no shell. Both its outputs go into one pipe.
class Child {
 public:
  /// Throws a std::system_error if it cannot start.
  explicit Child(std::vector<std::string> words) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
    std::vector<char*> arguments(words.size() + 1, nullptr);
    std::ranges::transform(words, arguments.begin(), [](auto& word) { return word.data(); });
    int const error = posix_spawnp(&id_, arguments[0], &files, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    output_ = ends[0];
    if (error == 0) return;
    close(output_);
    throw std::system_error(error, std::generic_category());
  }

  ~Child() {
    close(output_);
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    succeeds();
  }

  Child(Child const&) = delete;
  Child& operator=(Child const&) = delete;

  /// The end of all that it prints. A terminal sees it meanwhile, for the progress bars.
  std::string last_output() const {
    constexpr std::size_t kept = 1 << 14;
    constexpr int milliseconds = 100;
    std::string text;
    std::array<char, 4096> buffer{};
    for (pollfd waiting{output_, POLLIN, 0};;) {
      heed_stop_request();
      if (poll(&waiting, 1, milliseconds) <= 0) continue;
      auto const count = read(output_, buffer.data(), buffer.size());
      if (count <= 0) return text;
      if (isatty(STDERR_FILENO) != 0) std::fwrite(buffer.data(), 1, count, stderr);
      text.append(buffer.data(), count);
      text.erase(0, text.size() - std::min(text.size(), kept));
    }
  }

  bool succeeds() {
    int status = -1;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status == 0;
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
};

/// Its last error on one line, without colours and the hints after it.
std::string complaint_in(std::string output) {
  constexpr std::size_t longest = 500;
  for (auto at = output.find('\x1b'); at != output.npos; at = output.find('\x1b', at))
    output.erase(at, std::min(output.find('m', at), output.size()) - at + 1);
  if (auto const error = output.rfind("Error: "); error != output.npos) {
    output.erase(0, output.find_last_of("\r\n", error) + 1);
    output.erase(std::min(output.find("\nHint:"), output.size()));
    output.resize(std::min(output.size(), longest));
  }
  output.erase(0, output.size() - std::min(output.size(), longest));
  std::ranges::replace_if(
      output, [](unsigned char c) { return c < ' ' || c > '~'; }, ' ');
  return output.erase(output.find_last_not_of(' ') + 1);
}

std::string advice_for(std::string const& complaint, std::string const& name) {
  auto const says = [&](std::initializer_list<char const*> signs) {
    return std::ranges::any_of(signs, [&](auto sign) { return complaint.find(sign) != name.npos; });
  };
  if (says({"requires approval", "GatedRepo", "gated repo"})) {
    return fmt::format(
        "The model is gated: accept its terms at https://huggingface.co/{}, and run `hf auth "
        "login`.",
        name);
  }
  if (says({"' not found", "Repository not found", "Repository Not Found", "401 ", "403 ", "404 "}))
    return "Check the name. For a private model, run `hf auth login`.";
  if (says({"offline", "Local entry", "LocalEntry", "onnect", "timed out"})) {
    return fmt::format(
        "The Hub cannot be reached from here. Run `hf download {}` on a machine that reaches it "
        "and shares this cache, or name a folder.",
        name);
  }
  return "Mend that and try again, or name a folder.";
}

}  // namespace

std::string hf_download(std::string const& name, std::string const& revision,
                        std::vector<std::string> const& files) {
  // Versions of hf disagree on how --include takes several patterns, but not on this form.
  std::vector<std::string> words = {"hf", "download", name};
  words.insert(words.end(), files.begin(), files.end());
  if (!revision.empty()) words.insert(words.end(), {"--revision", revision});
  try {
    Child child(std::move(words));
    auto const complaint = complaint_in(child.last_output());
    if (child.succeeds()) return {};
    heed_stop_request();
    return fmt::format("`hf download {}` failed: {}\n{}", name, complaint,
                       advice_for(complaint, name));
  } catch (std::system_error const& error) {
    return fmt::format(
        "`hf download {}` cannot start ({}). Put `hf` on the PATH: it comes with `pip install "
        "huggingface_hub`.",
        name, error.code().message());
  }
}

}  // namespace keel
