#include <doctest/doctest.h>

#include <sstream>

#include "../../support/command.hpp"
#include "../../support/skip.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

constexpr char const* spec = R"(
model: {from: llama, with: {vocab: 64, hidden: 64, layers: 2, heads: 4, ffn: 256}}
data: {train: {random: 64}, seq_len: 16}
train: {steps: 4, batch: 8}
optimizer: {name: sgd, lr: 0.5}
parallel: {data: {zero: 1}, tensor: {degree: 2}}
)";

/// Each step's loss and gradient norm.
std::vector<double> figures(std::filesystem::path const& run) {
  std::vector<double> numbers;
  std::istringstream lines(test::read_file(run / "metrics.jsonl"));
  for (std::string line; std::getline(lines, line);) {
    Value const step = parse_json(line, "metrics.jsonl");
    numbers.push_back(step["loss"].number());
    numbers.push_back(step["grad_norm"].number());
  }
  return numbers;
}

}  // namespace

TEST_SUITE("command.two_hosts") {
  TEST_CASE("training over TCP between two network namespaces gives the bits of one host") {
    test::TempDir const folder;
    folder.write("run.yaml", spec);
    auto command = test::keel_command({"train", "run.yaml", "output.dir=two"});
    command.insert(command.begin(), {test::source_dir() / "tests/comm/two_hosts.sh", "2"});
    auto const two = test::RunningCommand(command, {.working_dir = folder.path()}).wait();
    if (two.status == 77) return test::skip("it cannot make network namespaces here");
    REQUIRE_MESSAGE(two.status == 0, two.err);
    auto const one = test::run_keel(
        {"train", "run.yaml", "output.dir=one"},
        {.ranks = 4, .working_dir = folder.path(), .environment = {"OMP_NUM_THREADS=1"}});
    REQUIRE_MESSAGE(one.status == 0, one.err);

    CHECK(figures(folder / "one").size() == 8);
    CHECK(figures(folder / "two") == figures(folder / "one"));
    // In each step, half of the MLPs' gradients alone must have crossed the cable.
    auto const last_line = two.out.substr(two.out.rfind('\n', two.out.size() - 2) + 1);
    CHECK(std::stol(last_line) > 4 * (2 * 3 * 64 * 256 * 4) / 2);
  }
}

}  // namespace keel
