#include "project.hpp"

#include <chrono>
#include <fstream>
#include <set>
#include <stdexcept>
#include <thread>

#include "run/engine/checkpointing.hpp"
#include "spec/json.hpp"

namespace keel::test {

namespace fs = std::filesystem;

Project::Project() {
  std::string text;
  for (int i = 0; i < 60; ++i) {
    text += std::to_string(i) + " squared is " + std::to_string(i * i) + ".\n";
  }
  dir.write("text.txt", text);
  dir.write("spec.yaml", R"(
model:
  from: gpt2
  with: {hidden: 16, layers: 2, heads: 2, positions: 8, dropout: 0.1, init_std: 0.1}
data: {train: text.txt, valid: 0.1, tokenizer: chars, seq_len: 8, cache: cache}
train: {steps: 12, batch: 6, seed: 3}
optimizer:
  name: adamw
  lr: 1e-2
  clip_norm: 1
  schedule: {name: cosine, warmup: 10, min_lr: 1e-3}
output: {checkpoint_every: 30m}
)");
}

std::vector<std::string> Project::train_command(std::string const& run,
                                                std::vector<std::string> const& more) const {
  auto words = keel_command({"train", dir / "spec.yaml", "output.dir=" + run});
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

CommandOptions Project::options(int ranks) const {
  return {.ranks = ranks, .working_dir = dir.path(), .environment = {"OMP_NUM_THREADS=1"}};
}

CommandResult Project::train(std::string const& run, std::vector<std::string> const& more,
                             int ranks) const {
  return RunningCommand(train_command(run, more), options(ranks)).wait();
}

CommandResult Project::must_train(std::string const& run, std::vector<std::string> const& more,
                                  int ranks) const {
  auto result = train(run, more, ranks);
  if (result.status != 0) throw std::runtime_error("keel train failed:\n" + result.err);
  return result;
}

std::int64_t Project::logged_steps(std::string const& run) const {
  auto const log = dir / run / "metrics.jsonl";
  return fs::exists(log) ? occurrences(read_file(log), "\n") : 0;
}

Value Project::status(std::string const& run) const { return read_json(dir / run / "status.json"); }

std::vector<Value> Project::metrics(std::string const& run) const {
  std::ifstream stream(dir / run / "metrics.jsonl");
  std::vector<Value> lines;
  for (std::string line; std::getline(stream, line) && !stream.eof();) {
    auto entries = parse_json(line, "metrics.jsonl").entries();
    std::erase_if(entries, [](auto const& entry) { return entry.first == "seconds"; });
    lines.push_back(Value::map(entries));
  }
  return lines;
}

Tensors Project::state(std::string const& run) const {
  auto const checkpoint = newest_sound_checkpoint(dir / run);
  if (!checkpoint) throw std::runtime_error(run + " has no checkpoint");
  Tensors tensors;
  for (auto const& [name, tensor] : checkpoint->manifest().tensors) {
    tensors[name].resize(elements(tensor.shape));
    checkpoint->read(name, 0, tensors[name]);
  }
  return tensors;
}

std::string Project::checkpoints(std::string const& run) const {
  std::set<std::string> names;
  std::error_code none_yet;
  for (auto const& entry : fs::directory_iterator(dir / run / "checkpoints", none_yet)) {
    names.insert(entry.path().filename());
  }
  std::string text;
  for (auto const& name : names) text += (text.empty() ? "" : " ") + name;
  return text;
}

std::map<std::string, std::string> Project::snapshot(std::string const& run) const {
  std::map<std::string, std::string> files;
  for (auto const& entry : fs::recursive_directory_iterator(dir / run)) {
    files[entry.path()] = entry.is_regular_file() ? read_file(entry) : "";
  }
  return files;
}

void wait_until(RunningCommand& command, std::function<bool()> const& condition) {
  auto const deadline = std::chrono::steady_clock::now() + std::chrono::minutes(5);
  while (!condition()) {
    if (!command.running()) throw std::runtime_error("the command ended:\n" + command.wait().err);
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("waited in vain");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace keel::test
