// keel-cudnn-graphs DEVICE SPEC: plans the spec for a GPU with each line of overrides on the
// standard input, has cuDNN build every attention graph for the device, and checks its workspace.

#include <fmt/core.h>

#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

#include "base/units.hpp"
#include "kernels/cuda/fused_attention.hpp"
#include "plan/compile.hpp"
#include "run/experiment/experiment.hpp"

namespace keel {
namespace {

class Checker {
 public:
  explicit Checker(char const* device_file) {
    std::ifstream stream(device_file);
    device_.assign(std::istreambuf_iterator<char>(stream), {});
  }

  void check_job(char const* spec, std::string const& line) {
    std::istringstream words(line);
    Experiment const experiment(spec, {std::istream_iterator<std::string>(words), {}});
    auto const& degree = experiment.spec().resolved["parallel"]["context"]["degree"];
    auto job = experiment.job(degree.is_null() ? 1 : static_cast<int>(degree.integer()),
                              {Target::Kind::cuda}, Purpose::train);
    job.pack = experiment.spec().data.pack;
    auto const program = Compiler(job).program(0);
    fmt::print("{}\n", line);
    int calls = 0;
    for (auto const& instruction : program.plan().instructions) {
      auto const* const call = std::get_if<Call>(&instruction.action);
      if (call == nullptr || !call->signature->kernel.starts_with("attention")) continue;
      check_call(*call);
      ++calls;
    }
    if (calls == 0) fail("it has no attention");
    std::fflush(stdout);
  }

  int finish() const {
    fmt::print("{} graphs, {} faults\n", built_.size(), faults_);
    return faults_ == 0 && !built_.empty() ? 0 : 1;
  }

 private:
  void fail(std::string const& why) {
    fmt::print("  FAULT: {}\n", why);
    ++faults_;
  }

  cuda::FusedSupport const& support(cuda::FusedShape const& shape) {
    auto const [entry, is_new] = built_.try_emplace(shape);
    if (is_new) entry->second = cuda::cudnn_support(shape, device_, 90);
    if (is_new && !entry->second.refusal.empty()) fail(entry->second.refusal);
    return entry->second;
  }

  void check_call(Call const& call) {
    auto signature = *call.signature;
    if (signature.choice.variant == fused::portable)
      return fail(signature.label + " is portable: " + signature.choice.slow_because);
    // Optional operands are told by their addresses.
    static std::byte somewhere;
    for (auto& input : signature.inputs) input.data = &somewhere;
    Launch const launch{.inputs = signature.inputs,
                        .outputs = signature.outputs,
                        .attrs = signature.attrs,
                        .variant = signature.choice.variant};
    bool const backward = signature.kernel != "attention";
    auto const problem = backward ? attention_gradient_of(launch) : attention_of(launch);
    for (auto const& part : cuda::by_stripe(problem)) {
      for (auto const& planned : fused::by_length(cuda::planned_problem(launch, part, backward)))
        check_part(call, launch, part, planned);
    }
  }

  void check_part(Call const& call, Launch const& launch, Attention const& problem,
                  fused::Problem const& planned) {
    auto const tiling = fused::tiling_of(planned);
    auto const shape = cuda::shape_of(problem, planned, tiling);
    auto const wanted = support(shape).workspace_bytes;
    auto const room = call.scratch.bytes - fused::ScratchLayout(planned, tiling).workspace;
    fmt::print("  {:19}{:11} {} x {} heads x {} x {}: {} of {}\n", call.signature->kernel,
               launch.variant, shape.batch, shape.heads, shape.queries, shape.keys,
               format_bytes(wanted), format_bytes(room));
    if (wanted > room) fail("cuDNN wants more workspace than was planned");
    support(cuda::trial_shape(shape, tiling));
  }

  std::string device_;
  std::map<cuda::FusedShape, cuda::FusedSupport> built_;
  int faults_ = 0;
};

}  // namespace
}  // namespace keel

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("Usage: keel-cudnn-graphs DEVICE SPEC <OVERRIDES");
    keel::Checker checker(argv[1]);
    for (std::string line; std::getline(std::cin, line);) checker.check_job(argv[2], line);
    return checker.finish();
  } catch (std::exception const& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
