#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "../support/temp_dir.hpp"
#include "plan/simulate/forecast.hpp"
#include "plan/simulate/machine_pace.hpp"
#include "plan/simulate/step_timer.hpp"
#include "plan/step_kernels.hpp"
#include "planning.hpp"
#include "spec/yaml.hpp"

namespace keel::test {
namespace {

/// Only products and links take time, so that a step has a closed form.
constexpr char const* ideal = R"(device: cuda
memory: 80GiB
host_memory: 80GiB
ranks_per_node: 4
launch: 0
memory_bandwidth: 1e15
rates:
  fp32: {peak: 2e9, products: 1e9}
links:
  node: {latency: 0, bandwidth: 1e15}
  network: {latency: 0, bandwidth: 1e15}
  host: {latency: 0, bandwidth: 1e15}
  disk: {latency: 0, bandwidth: 1e15}
)";

MachineProfile machine_with(std::string const& from = "", std::string const& to = "") {
  std::string text = ideal;
  text.replace(text.find(from), from.size(), to);
  return read_machine_profile(parse_yaml(text, "m.yaml"), "m.yaml");
}

struct Timed {
  Timed(std::vector<std::string> const& overrides, int ranks, MachineProfile const& machine)
      : compiler(job_of(small_llama(overrides), ranks)),
        summary(summarize(compiler)),
        result(forecast(compiler, summary, machine, TrainSpec{}, 10)) {}

  double exposed(std::string const& axis) const {
    return result.stages[0].exposed.at(std::ranges::find(result.streams, axis) -
                                       result.streams.begin());
  }

  Compiler compiler;
  PlanSummary summary;
  Forecast result;
};

auto about(double value, double epsilon = 1e-3) {
  return doctest::Approx(value).epsilon(epsilon).scale(0);
}

}  // namespace

TEST_SUITE("plan.simulate") {
  TEST_CASE("one rank takes its FLOPs over the rate, with replays apart, in every iteration") {
    Timed const timed({"recompute.name=full", "train.batch=40", "train.micro_batch=1"}, 1,
                      machine_with());
    auto const& [machine, need, stages, streams, step, tokens, share, run, follows_data] =
        timed.result;
    CHECK(stages[0].compute == about(timed.summary.flops / 1e9));
    CHECK(stages[0].replays == about(timed.summary.recompute_flops / 1e9));
    CHECK(step == about(stages[0].compute + stages[0].replays));
    CHECK(tokens == about(40 * 12 / step));
    CHECK(share == about(stages[0].compute / step / 2));
    CHECK(run.value_or(0) == about(10 * step));
  }

  TEST_CASE("traffic that nothing hides takes its bytes over its link's bandwidth") {
    auto const slow_node =
        machine_with("node: {latency: 0, bandwidth: 1e15", "node: {latency: 0, bandwidth: 1e7");
    Timed const serial({"parallel.data={zero: 1, overlap: false, bucket: 8KiB}"}, 4, slow_node);
    auto const sent = sent_by_axis(serial.summary.ranks[0], serial.compiler.job().mesh)[0].bytes;
    CHECK(serial.exposed("data") == about(static_cast<double>(sent) / 1e7));
    Timed const overlapped({"parallel.data={zero: 1, bucket: 8KiB}"}, 4, slow_node);
    CHECK(overlapped.exposed("data") <
          serial.exposed("data") - overlapped.result.stages[0].compute / 2);
  }

  TEST_CASE("hybrid sharding keeps most traffic off a slow network") {
    auto const machine = machine_with("network: {latency: 0, bandwidth: 1e15",
                                      "network: {latency: 0, bandwidth: 1e6");
    std::vector<std::string> settings{"parallel.data.zero=3", "train.batch=64",
                                      "train.micro_batch=1"};
    Timed const flat(settings, 8, machine);
    settings.emplace_back("parallel.data.shard_degree=4");
    Timed const hybrid(settings, 8, machine);
    CHECK(hybrid.exposed("data") < 1e-6);
    CHECK(hybrid.exposed("replica") > 0);
    CHECK(hybrid.result.step_seconds < flat.result.step_seconds / 4);
  }

  TEST_CASE("a looping pipeline takes as long as its timetable, and the parts add up") {
    for (std::string const schedule : {"1f1b", "zero_bubble"}) {
      Timed const timed({"model.with.layers=8", "train.batch=50", "train.micro_batch=1",
                         "parallel.pipeline={degree: 4, schedule: " + schedule + "}"},
                        4, machine_with());
      double finish = 0;
      for (auto const& stage : timed.summary.schedule)
        finish = std::max(finish, stage.back().finish);
      CHECK(timed.result.step_seconds == about(finish / 1e9, 0.01));
      for (auto const& stage : timed.result.stages) {
        CHECK(std::accumulate(stage.exposed.begin(), stage.exposed.end(),
                              stage.compute + stage.replays + stage.idle) == about(stage.end));
      }
    }
  }

  TEST_CASE("a kernel goes at its own listed speed, or else at its op's") {
    auto const seconds = [](std::string const& kernels) {
      return Timed({}, 1, machine_with("products: 1e9", "products: 1e9, kernels: " + kernels))
          .result.step_seconds;
    };
    auto const whole_op = seconds("{linear: 0.5}") - seconds("{}");
    CHECK(seconds("{linear: 0.5, linear.weight_gradient: 1}") - seconds("{}") ==
          about(whole_op * 2 / 3));
  }

  TEST_CASE("a kernel that the plan warns of goes at the speed of `slow`") {
    auto const seconds = [](std::string const& kernels) {
      auto job = job_of(small_llama(), 1);
      job.target = {Target::Kind::cuda};
      Compiler const compiler(job);
      auto const machine = machine_with("products: 1e9", "products: 1e9, kernels: " + kernels);
      return forecast(compiler, summarize(compiler), machine, {}, {}).step_seconds;
    };
    CHECK(seconds("{slow: 0.01}") == about(seconds("{attention: 0.01}")));
    CHECK(seconds("{slow: 0.01}") > 2 * seconds("{}"));
  }

  TEST_CASE("a kernel pays for each of its launches, and for each wait of the host") {
    auto machine = machine_with("launch: 0", "launch: 3e-6");
    machine.host.latency = 1e-5;
    Mesh const mesh;
    TrainSpec const train;
    Call const call{
        std::make_shared<Signature>(Signature{.choice = {.launches = 40, .host_waits = 2}})};
    CHECK(machine_pace(machine, train, mesh).seconds({}, {call}) == about(40 * 3e-6 + 2 * 1e-5));
  }

  TEST_CASE("a copy out of a large tensor takes only the time of its own bytes") {
    auto const machine = machine_with("memory_bandwidth: 1e15", "memory_bandwidth: 1e6");
    Mesh const mesh;
    TrainSpec const train;
    Call const call{std::make_shared<Signature>(Signature{.kernel = step_kernels::copy_box}),
                    {{.bytes = 8000}},
                    {{.bytes = 1000}}};
    CHECK(machine_pace(machine, train, mesh).seconds({}, {call}) == about(2e-3));
  }

  TEST_CASE("Muon's own products take time") {
    auto const seconds = [](int steps) {
      return Timed({"optimizer={name: muon, ns_steps: " + std::to_string(steps) + "}"}, 1,
                   machine_with())
          .result.step_seconds;
    };
    CHECK(seconds(3) > 1.1 * seconds(1));
    CHECK(seconds(5) - seconds(3) == about(seconds(3) - seconds(1)));
  }

  TEST_CASE("`auto` with a profile does not take a repeated collective for free") {
    TempDir const dir;
    auto const machine =
        machine_with("node: {latency: 0, bandwidth: 1e15", "node: {latency: 0, bandwidth: 1e6");
    auto const file = dir.write("machine.yaml", to_yaml(machine));
    std::vector<std::string> settings{"parallel.tensor={degree: 2, sequence: true}",
                                      "data.seq_len=128"};
    auto const ample = Timed(settings, 2, machine).result.need.arena;
    settings.push_back("recompute={name: auto, budget: " + std::to_string(ample * 9 / 10) + "}");
    Timed const by_flops(settings, 2, machine);
    settings.push_back("recompute.machine=" + file.string());
    Timed const by_time(settings, 2, machine);
    CHECK(by_time.result.need.arena <= ample * 9 / 10);
    CHECK(by_time.summary.recompute_flops > by_flops.summary.recompute_flops);
    CHECK(by_time.result.step_seconds < by_flops.result.step_seconds);
  }

  TEST_CASE("a packed step's time follows the examples' lengths") {
    for (auto const* layout : {"parallel.data.zero=3", "parallel.pipeline.degree=2"}) {
      Timed const full(
          {"data.pack=true", "data.seq_len=512", "train.batch=32", "train.micro_batch=1", layout},
          2, machine_with());
      for (std::int64_t const length : {512, 128, 32}) {
        auto const shorter = forecast(full.compiler, full.summary, machine_with(), {}, {},
                                      ExampleSizes(64, {length, length, 1}));
        Timed const padded({"data.pack=false", "data.seq_len=" + std::to_string(length),
                            "train.batch=32", "train.micro_batch=1", layout},
                           2, machine_with());
        CHECK(shorter.step_seconds == about(padded.result.step_seconds, 0.02));
        CHECK(shorter.tokens_per_second == about(padded.result.tokens_per_second, 0.02));
      }
    }
  }

  TEST_CASE("a slow kernel is as slow on the data's rows as on full ones") {
    auto const machine = machine_with("products: 1e9", "products: 1e9, kernels: {slow: 0.01}");
    auto job = job_of(small_llama({"data.pack=true", "data.seq_len=512"}), 1);
    job.target.kind = Target::Kind::cuda;
    Compiler const compiler(job);
    auto const summary = summarize(compiler);
    auto const seconds = [&](MachineProfile const& on, ExampleSizes const& sizes) {
      return forecast(compiler, summary, on, {}, {}, sizes).step_seconds;
    };
    REQUIRE(seconds(machine, {}) > 10 * seconds(machine_with(), {}));
    CHECK(seconds(machine, ExampleSizes(64, {512, 512, 1})) == about(seconds(machine, {})));
  }

  TEST_CASE("a job fits if its fullest rank does") {
    CHECK(Timed({}, 1, machine_with()).result.fits());
    auto const small = machine_with("memory: 80GiB", "memory: 1MiB");
    CHECK(!Timed({"data.seq_len=512"}, 1, small).result.fits());
  }

  TEST_CASE("a profile's missing, negative or absurd figure is refused at its position") {
    auto const refuses = [](std::string const& from, std::string const& to, char const* message) {
      CHECK_THROWS_WITH_AS(machine_with(from, to), doctest::Contains(message), InputError);
    };
    refuses("launch: 0\n", "", "m.yaml:1:1: launch is required");
    refuses("launch: 0", "launch: -1e-6", "m.yaml:5:9: launch must be");
    refuses("launch: 0", "launch: 5", "m.yaml:5:9: launch must be");
    refuses("launch: 0", "launch: .nan", "m.yaml:5:9: ");
    refuses("peak: 2e9", "peak: 989", "m.yaml:8:16: rates.fp32.peak must be");
    refuses("products: 1e9", "products: 3e9", "m.yaml:8:31: rates.fp32.products has");
    refuses("products: 1e9", "products: {large: 1e9}", "m.yaml:8:32: the keys of");
    refuses("products: 1e9", "products: {64: 0}", "m.yaml:8:36: rates.fp32.products.64 must be");
    refuses("disk: {latency: 0, ", "disk: {", "m.yaml:13:");
    CHECK_THROWS_WITH_AS(rates_for(machine_with(), {.precision = DType::bf16}),
                         doctest::Contains("Add rates.bf16"), InputError);
    CHECK_THROWS_WITH_AS(load_machine_profile("b9000"), doctest::Contains("a100, h100 or h200"),
                         InputError);
  }

  TEST_CASE("the shipped profiles are marked as not measured, and read back as they are written") {
    for (auto const* name : {"a100", "H100", "h200"}) {
      auto const machine = load_machine_profile(name);
      CHECK(!machine.measured);
      auto const text = to_yaml(machine);
      CHECK(to_yaml(read_machine_profile(parse_yaml(text, name), name)) == text);
    }
    auto const written = parse_yaml(to_yaml(load_machine_profile("a100")), "a100");
    CHECK(read_machine_profile(written, "a100").target.architecture == 80);
  }
}

}  // namespace keel::test
