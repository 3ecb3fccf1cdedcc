#include "trainer.hpp"

#include <algorithm>
#include <cmath>
#include <keel/random.hpp>
#include <set>
#include <stdexcept>

#include "device/runtime.hpp"
#include "graph/queries.hpp"
#include "run/plugins/plugin_loader.hpp"
#include "store/checkpoint_manifest.hpp"
#include "store/elements.hpp"
#include "temp_dir.hpp"

namespace keel::test {
namespace {

Value with_default(Value const& settings, std::string const& section, std::string const& key,
                   Value const& value) {
  auto const old = settings[section].is_null() ? Value::map({}) : settings[section];
  return old[key].is_null() ? settings.with(section, old.with(key, value)) : settings;
}

SpecDocument document_for(TrainerSetup const& setup, TempDir const& dir) {
  auto overrides = setup.overrides;
  if (!setup.model.empty()) {
    overrides.push_back("model.from=" + dir.write("model.yaml", setup.model).string());
  }
  auto document = parse_spec(setup.spec, source_dir() / "test.yaml", overrides);
  auto& settings = document.settings;
  settings = with_default(settings, "data", "train", Value::map({{"random", 1000}}));
  if (settings["train"]["epochs"].is_null())
    settings = with_default(settings, "train", "steps", 1000);
  // The arithmetic is tested plain, whatever would suit the job.
  settings = with_default(settings, "train", "precision", "fp32");
  settings = with_default(settings, "optimizer", "lr", 1e-3);
  settings = with_default(settings, "optimizer", "clip_norm", "off");
  auto const schedule = with_default(settings["optimizer"], "schedule", "name", "constant");
  settings = settings.with("optimizer", schedule);
  return document;
}

std::shared_ptr<Catalog const> catalog_for(TrainerSetup const& setup,
                                           SpecDocument const& document) {
  auto const files = plugin_files(document);
  if (files.empty() && !setup.extend) return shared_catalog();
  auto catalog = std::make_shared<Catalog>(*shared_catalog());
  for (auto const& file : files) load_plugin(file, *catalog);
  if (setup.extend) setup.extend(*catalog);
  return catalog;
}

std::vector<float> random_row(Graph const& graph, int input, RandomStream const& stream,
                              std::int64_t example) {
  auto const& tensor = graph.tensors[graph.inputs[input].tensor];
  auto const width = elements(tensor.type.shape) / tensor.type.shape[0];
  auto const use = integer_use(graph, graph.inputs[input].tensor);
  auto const limit = use.limit.value_or(0);  // 0 for a mask
  float const share = stream.uniform(2 * width, example);
  std::vector<float> row(width);
  for (std::int64_t i = 0; i < width; ++i) {
    if (tensor.type.dtype != DType::i32) {
      row[i] = stream.normal(i, example);
    } else if (limit == 0) {
      row[i] = static_cast<float>(i) <= static_cast<float>(width) * (1 - share / 2) ? 1 : 0;
    } else if (use.labels && i + example > 0 && stream.uniform(width + i, example) < 0.6F * share) {
      row[i] = ignored_label;
    } else {
      row[i] = static_cast<float>(stream.bits(i, example) % limit);
    }
  }
  return row;
}

/// Sizes that keep activations near 1, so that every parameter matters to the loss.
float random_weight(Parameter const& parameter, std::int64_t size, float normal) {
  switch (parameter.role) {
    // Some families store a gain less 1, and start it at 0.
    case Role::norm: return static_cast<float>(parameter.init.value) + 0.2F * normal;
    case Role::bias: return 0.1F * normal;
    default:
      return normal * std::sqrt(static_cast<float>(parameter.rows) / static_cast<float>(size));
  }
}

void set_weights(TrainerSetup const& setup, Experiment const& experiment, Engine& engine) {
  auto const& graph = engine.graph();
  if (!setup.random_weights) experiment.set_first_weights(engine);
  std::size_t used = 0;
  for (int parameter = 0; parameter < std::ssize(graph.parameters); ++parameter) {
    used += setup.weights.count(parameter_name(graph, parameter));
  }
  if (used != setup.weights.size()) throw std::invalid_argument("a given weight is no parameter");

  for (auto const& shard : engine.program().state) {
    auto const& name = parameter_name(graph, shard.parameter);
    auto const given = setup.weights.find(name);
    if (!shard.slot.empty() || (given == setup.weights.end() && !setup.random_weights)) continue;
    auto const size = elements(shard.whole);
    if (given != setup.weights.end() && std::ssize(given->second) != size) {
      throw std::invalid_argument("the values given for " + name + " are of the wrong size");
    }
    RandomStream const stream(experiment.spec().train.seed, 0, name_key(name));
    engine.fill(shard, [&](std::int64_t global, std::span<float> values) {
      for (float& value : values) {
        value = given != setup.weights.end()
                    ? given->second[global]
                    : random_weight(graph.parameters[shard.parameter], size, stream.normal(global));
        ++global;
      }
    });
  }
}

void add_scaled(Tensors& tensors, std::string const& name, std::vector<float> values, float scale) {
  for (float& value : values) value *= scale;
  if (!values.empty()) tensors[name] = std::move(values);
}

}  // namespace

std::shared_ptr<Catalog const> shared_catalog() {
  static auto const catalog = std::make_shared<Catalog const>(load_catalog());
  return catalog;
}

TrainerSetup TrainerSetup::with(std::vector<std::string> const& more) const {
  auto setup = *this;
  setup.overrides.insert(setup.overrides.end(), more.begin(), more.end());
  return setup;
}

struct Trainer::Parts {
  Parts(TrainerSetup given, World const& world)
      : setup(std::move(given)),
        document(document_for(setup, dir)),
        experiment(document, catalog_for(setup, document)),
        compiler(job(world)),
        engine(compiler, world, dir.path()) {}

  Job job(World const& world) const {
    auto made = experiment.job(world.size(), this_target());
    if (setup.adjust) setup.adjust(made);
    return made;
  }

  StepInfo feed(std::int64_t step) {
    auto const info = experiment.step_info(step);
    auto const& graph = engine.graph();
    engine.feed(info.examples, [&](std::int64_t example, auto rows) {
      auto given = setup.examples ? setup.examples(step, example) : Example{};
      for (int i = 0; i < std::ssize(rows); ++i) {
        auto const& tensor = graph.tensors[graph.inputs[i].tensor];
        auto const entry = given.extract(tensor.name);
        auto const row =
            entry ? entry.mapped()
                  : random_row(graph, i,
                               {info.seed, static_cast<std::uint64_t>(step), name_key(tensor.name)},
                               example);
        if (row.size() * sizeof(float) != rows[i].size()) {
          throw std::invalid_argument("an example's " + tensor.name + " is of the wrong size");
        }
        from_floats(tensor.type.dtype == DType::i32 ? DType::i32 : DType::f32, row, rows[i].data());
      }
      if (!given.empty()) throw std::invalid_argument(given.begin()->first + " is no input");
      return 1;
    });
    return info;
  }

  TrainerSetup setup;
  TempDir dir;
  SpecDocument document;
  Experiment experiment;
  Compiler compiler;
  Engine engine;
  std::int64_t steps = 0;
};

Trainer::Trainer(TrainerSetup setup, World const& world)
    : parts_(std::make_unique<Parts>(std::move(setup), world)) {
  world.together([&] {
    if (world.rank() == 0) compiler().verify();
  });
  set_weights(parts_->setup, experiment(), engine());
}

Trainer::~Trainer() = default;

Experiment const& Trainer::experiment() const { return parts_->experiment; }
Compiler const& Trainer::compiler() const { return parts_->compiler; }
Engine& Trainer::engine() const { return parts_->engine; }
Program const& Trainer::program() const { return engine().program(); }

StepState Trainer::step(std::function<void(Engine&)> const& between) {
  auto const info = parts_->feed(++parts_->steps);
  if (!between) return engine().train(info);
  engine().compute_gradients(info);
  between(engine());
  return engine().update(info);
}

void Trainer::skip(int steps) {
  parts_->steps += steps;
  auto state = engine().step_state();
  state.updates += steps;
  engine().set_step_state(state);
}

std::vector<double> Trainer::evaluate() {
  auto measured = measure(engine().graph(), engine().evaluate(parts_->feed(parts_->steps + 1)));
  measured.metrics.insert(measured.metrics.begin(), measured.loss);
  return measured.metrics;
}

Tensors Trainer::weights() const {
  Tensors tensors;
  for (int i = 0; i < std::ssize(engine().graph().parameters); ++i) {
    tensors[parameter_name(engine().graph(), i)] = engine().gather(i);
  }
  return tensors;
}

Tensors Trainer::slots() const {
  std::string mine;
  for (auto const& shard : program().state) {
    if (!shard.slot.empty()) mine += shard.slot + '\n';
  }
  std::set<std::string> slots;
  for (auto const& lines : engine().world().all_gather(mine)) {
    for (std::size_t at = 0; at < lines.size(); at = lines.find('\n', at) + 1) {
      slots.insert(lines.substr(at, lines.find('\n', at) - at));
    }
  }
  Tensors tensors;
  for (int i = 0; i < std::ssize(engine().graph().parameters); ++i) {
    for (auto const& slot : slots) {
      add_scaled(tensors, saved_name(parameter_name(engine().graph(), i), slot),
                 engine().gather(i, slot), 1);
    }
  }
  return tensors;
}

Tensors Trainer::gradients() const {
  Tensors tensors;
  float const unscale = engine().step_state().unscale;
  for (int i = 0; i < std::ssize(engine().graph().parameters); ++i) {
    add_scaled(tensors, parameter_name(engine().graph(), i), engine().gather_gradient(i), unscale);
  }
  return tensors;
}

Tensors Trainer::input_gradients() const {
  Tensors tensors;
  auto const& graph = engine().graph();
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    add_scaled(tensors, graph.tensors[graph.inputs[i].tensor].name,
               engine().gather_input_gradient(i, experiment().spec().train.batch),
               engine().step_state().unscale);
  }
  return tensors;
}

KernelCounts count_kernels(Plan const& plan) {
  KernelCounts counts;
  for (int i = 0; i < std::ssize(plan.instructions); ++i) {
    auto const* const call = std::get_if<Call>(&plan.instructions[i].action);
    if (call == nullptr) continue;
    int const times = i >= plan.loop.begin && i < plan.loop.end ? plan.loop.count : 1;
    if (times == 0) continue;
    counts.by_kernel[call->signature->kernel] += times;
    counts.by_label[call->signature->label] += times;
    if (call->signature->replay) counts.replays[call->signature->label] += times;
  }
  return counts;
}

Outcome train(TrainerSetup const& setup, World const& world, int steps) {
  Trainer trainer(setup, world);
  Outcome outcome;
  outcome.first_weights = trainer.weights();
  for (int step = 0; step < steps; ++step) {
    outcome.states.push_back(trainer.step());
    outcome.losses.push_back(outcome.states.back().loss);
  }
  outcome.weights = trainer.weights();
  outcome.slots = trainer.slots();
  outcome.gradients = trainer.gradients();
  outcome.input_gradients = trainer.input_gradients();
  outcome.program = trainer.program();
  outcome.kernels = count_kernels(outcome.program.plan());
  return outcome;
}

}  // namespace keel::test
