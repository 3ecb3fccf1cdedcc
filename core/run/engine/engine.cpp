#include <algorithm>
#include <stdexcept>

#include "graph/example_lengths.hpp"
#include "graph/queries.hpp"
#include "run/engine/engine_parts.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

constexpr float first_fp16_loss_scale = 65536;

Program plan_together(Compiler const& compiler, World const& world) {
  Program program;
  world.together([&] { program = compiler.program(world.rank()); });
  return program;
}

}  // namespace

std::int64_t example_in_row(Program const& program, std::int64_t row) {
  return row / program.examples_here * program.plan().examples_per_micro_batch +
         program.first_example + row % program.examples_here;
}

Engine::Parts::Parts(Job const& planned, Program mine, World ranks, std::string const& scratch)
    : job(planned),
      world(std::move(ranks)),
      program(std::move(mine)),
      machine(program, world, job.mesh.degrees(), scratch) {
  if (needs_example_lengths(job.graph))
    with_lengths.emplace(job).graph = with_example_lengths(job.graph);
  auto const& graph = fed_job().graph;
  for (auto const& input : graph.inputs) {
    padding.push_back(integer_use(graph, input.tensor).labels ? ignored_label : 0);
  }
  for (auto const& plan : program.plans) {
    if (plan.name == Purpose::decode.name) {
      decoder.emplace(job, plan, *program.decoding, machine);
    } else {
      schedulers.try_emplace(plan.name, plan, *job.catalog, machine.device(),
                             machine.communicator());
    }
  }
}

Scheduler& Engine::Parts::scheduler(Purpose const& purpose) {
  auto const found = schedulers.find(purpose.name);
  if (found == schedulers.end())
    throw std::logic_error("the program has no plan to " + std::string(purpose.name));
  return found->second;
}

ExampleWriter Engine::Parts::adding_lengths(ExampleWriter const& write,
                                            DocumentReader const& documents) const {
  if (!with_lengths) return write;
  return [&write, &documents](std::int64_t example, std::span<std::span<std::byte> const> rows) {
    auto const tokens = write(example, rows.first(rows.size() - 1));
    std::span const row(reinterpret_cast<std::int32_t*>(rows.back().data()),
                        rows.back().size() / sizeof(std::int32_t));
    auto lengths = documents ? documents(example) : std::vector{std::ssize(row)};
    // Unlike its documents, an example's count of tokens leaves out padding that its row came with.
    if (documents && lengths.size() <= 1) lengths = {tokens};
    write_example_lengths(lengths, row);
    return tokens;
  };
}

void Engine::Parts::prepare_packing(Packing const& given) {
  std::vector<std::span<std::byte>> rows;
  rows.reserve(program.inputs.size());
  for (auto const& input : program.inputs) rows.push_back(machine.host(input.span));
  packing = &given;
  packed.emplace(fed_job(), given, program, std::move(rows), padding);
}

StepInfo Engine::Parts::as_fed(StepInfo step) const {
  if (packing != nullptr && packing->deals)
    step.examples = job.batching.micro_batches * job.batching.all_ranks;
  return step;
}

std::vector<Total> Engine::Parts::read_totals(std::size_t means) {
  std::vector<Total> totals(means);
  auto span = program.totals;
  span.bytes = static_cast<std::int64_t>(totals.size() * sizeof(Total));
  machine.read(span, totals.data());
  return totals;
}

Engine::Engine(Compiler const& compiler, World const& world, std::string const& scratch)
    : Engine(compiler, plan_together(compiler, world), world, scratch) {}

Engine::Engine(Compiler const& compiler, Program program, World const& world,
               std::string const& scratch)
    : parts_(std::make_unique<Parts>(compiler.job(), std::move(program), world, scratch)) {
  if (compiler.packing() != nullptr) parts_->prepare_packing(*compiler.packing());
  if (parts_->program.step_state.bytes == 0) return;
  set_step_state({.loss_scale = parts_->job.precision == DType::f16 ? first_fp16_loss_scale : 1});
}

Engine::~Engine() = default;

Graph const& Engine::graph() const { return parts_->job.graph; }
Program const& Engine::program() const { return parts_->program; }
World const& Engine::world() const { return parts_->world; }

void Engine::profile_with(Profiler* profiler) {
  parts_->scheduler(parts_->job.purpose).profile_with(profiler);
}

StepState Engine::step_state() const {
  StepState state;
  parts_->machine.read({program().step_state.buffer, program().step_state.offset, sizeof state},
                       &state);
  return state;
}

void Engine::set_step_state(StepState const& state) {
  parts_->machine.write({program().step_state.buffer, program().step_state.offset, sizeof state},
                        &state);
}

std::int64_t Engine::feed(std::int64_t examples, ExampleWriter const& write_own,
                          DocumentReader const& documents) {
  auto const write = parts_->adding_lengths(write_own, documents);
  if (parts_->packed) {
    auto const fed = parts_->packed->feed(examples, write, documents, world());
    for (auto& entry : parts_->schedulers)
      entry.second.set_lengths(fed.deal.lengths, fed.deal.needed);
    return fed.tokens;
  }
  auto const& inputs = program().inputs;
  std::vector<std::span<std::byte>> rows(inputs.size());
  // An input that only other ranks read still needs somewhere to be written.
  std::vector<std::vector<std::byte>> unread(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].span.bytes > 0) continue;
    auto const& fed = parts_->fed_job().graph;
    auto const& type = fed.tensors[fed.inputs[i].tensor].type;
    unread[i].resize(bytes(type) / type.shape[0]);
    rows[i] = unread[i];
  }

  std::int64_t tokens = 0;
  for (std::int64_t row = 0; row < program().micro_batches * program().examples_here; ++row) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].span.bytes == 0) continue;
      auto const width = inputs[i].row_bytes;
      rows[i] = parts_->machine.host(inputs[i].span).subspan(row * width, width);
    }
    if (auto const example = example_in_row(program(), row); example < examples) {
      tokens += write(example, rows);
      continue;
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      std::fill_n(reinterpret_cast<std::int32_t*>(rows[i].data()),
                  rows[i].size() / sizeof(std::int32_t), parts_->padding[i]);
    }
  }
  return program().counts_examples ? tokens : 0;
}

void Engine::run(Purpose const& purpose, StepInfo step) {
  step.training = step.training && purpose.trains;
  parts_->scheduler(purpose).run(parts_->as_fed(step));
}

StepState Engine::train(StepInfo const& step) {
  if (parts_->schedulers.contains(Purpose::count.name)) run(Purpose::count, step);
  run(Purpose::train, step);
  return step_state();
}

void Engine::compute_gradients(StepInfo const& step) {
  if (parts_->schedulers.contains(Purpose::count.name)) run(Purpose::count, step);
  parts_->scheduler(Purpose::train).run(parts_->as_fed(step), 0, program().plan().update_begins);
}

StepState Engine::update(StepInfo const& step) {
  auto const& plan = program().plan();
  parts_->scheduler(Purpose::train)
      .run(step, plan.update_begins, static_cast<int>(plan.instructions.size()));
  return step_state();
}

std::vector<Total> Engine::evaluate(StepInfo const& step) {
  run(Purpose::evaluate, step);
  return parts_->read_totals(all_means(graph()).size());
}

Decoder& Engine::decoder() {
  auto& made = parts_->decoder;
  if (!made) throw std::logic_error("the program has no plan to decode");
  return *made;
}

std::vector<double> Engine::loss_terms() const {
  auto measured = measure(graph(), parts_->read_totals(Purpose::train.means(graph()).size()));
  measured.terms.insert(measured.terms.end(), measured.metrics.begin(), measured.metrics.end());
  return measured.terms;
}

void Engine::read(HostRows const& rows, std::int64_t first, std::span<float> values) const {
  auto const width = size_of(rows.dtype);
  auto const length = static_cast<std::int64_t>(values.size()) * width;
  if (first < 0 || first * width + length > rows.span.bytes) {
    throw std::logic_error("a read reaches outside this rank's rows");
  }
  to_floats(rows.dtype, parts_->machine.host(rows.span).data() + first * width, values);
}

}  // namespace keel
