#include <iostream>

#include "command.hpp"
#include "run/engine/checkpointing.hpp"
#include "run/experiment/changes.hpp"
#include "run/experiment/evaluation.hpp"
#include "run/experiment/experiment_data.hpp"
#include "run/experiment/model_source.hpp"
#include "run/experiment/preflight.hpp"
#include "run/messages.hpp"
#include "spec/json.hpp"

namespace keel {
namespace {

/// What `keel train` has made of this model in output.dir, if anything; else model.from itself.
void set_weights(Engine& engine, Experiment const& experiment) {
  auto const& world = engine.world();
  auto const& spec = experiment.spec();
  auto const& model = experiment.model();
  if (auto const trained = newest_sound_checkpoint(spec.output.dir, world)) {
    auto changes = changes_since(*trained, experiment, world);
    std::erase_if(changes, [](Difference const& change) {
      return !change.key.starts_with("model.") && change.key != "data.tokenizer";
    });
    if (changes.empty()) {
      inform(world, "evaluating " + trained->folder().string());
      world.together([&] { engine.load(*trained); });
      return;
    }
    auto const mismatch =
        "holds another model:" + describe(changes, "in the checkpoint", "now") +
        "\nTo evaluate its weights all the same, add model.from=" + spec.output.dir.string();
    if (model.folder.empty()) throw InputError({spec.output.dir}, "this folder " + mismatch);
    warn(world, "passing over " + spec.output.dir.string() + ", which " + mismatch);
  }
  if (model.folder.empty()) {
    warn(world, "evaluating fresh weights: " + spec.output.dir.string() +
                    " has no checkpoint, and model.from is no folder");
  } else {
    inform(world, "evaluating " + spec.model.from.text());
    if (!spec.model.fresh.is_null()) warn(world, "the parameters in model.fresh are untrained");
  }
  experiment.set_first_weights(engine);
}

std::string to_json(Evaluation evaluation) {
  if (evaluation.perplexity) evaluation.means.emplace_back("perplexity", *evaluation.perplexity);
  std::string json = "{";
  for (auto const& [name, value] : evaluation.means) {
    json += to_string(Value(name)) + ": " + json_number(value) + ", ";
  }
  return json + "\"examples\": " + std::to_string(evaluation.examples) + "}";
}

class Eval : public ParallelCommand {
 public:
  std::vector<Argument> arguments() override { return spec_.with(); }

  int run(World const& world) override {
    auto const experiment = open_experiment(spec_.file, spec_.overrides, world);
    auto const& spec = experiment->spec();
    if (spec.data.valid.is_null()) {
      throw InputError({spec_.file},
                       "there is nothing to evaluate on. Set data.valid to a file, or "
                       "to the last fraction of data.train, such as 0.1.");
    }
    auto const compiler = compile_for(*experiment, Purpose::evaluate, world);
    auto program = checked_program(*compiler, world);
    open_data(*experiment, world);
    require_separate_documents(*experiment, *compiler);
    check_labels(*experiment, false, world);
    Engine engine(*compiler, std::move(program), world, spec.output.scratch);
    set_weights(engine, *experiment);
    auto const evaluation = evaluate(*experiment, engine);
    if (world.rank() == 0) std::cout << to_json(evaluation) << std::endl;
    return 0;
  }

 private:
  SpecArguments spec_;
};

Registration<Eval> const eval_command{"eval",
                                      "Print the loss, and perplexity or accuracy, on data.valid"};

}  // namespace
}  // namespace keel
