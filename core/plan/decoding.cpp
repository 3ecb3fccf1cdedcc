#include "plan/decoding.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "graph/queries.hpp"
#include "plan/draw.hpp"
#include "plan/rank/node_emitter.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

void require_whole_model(ShardedJob const& sharded) {
  auto const& job = sharded.job;
  for (int index = 0; index < std::ssize(job.mesh.axes); ++index) {
    auto const& axis = job.mesh.axes[index];
    auto const is_split = [&](Parameter const& parameter) {
      return sharded.sharding.tensors[parameter.tensor][index].is_split();
    };
    bool const divides_model = index == sharded.mesh_layout.stage_axis ||
                               std::ranges::any_of(job.graph.parameters, is_split);
    if (axis.degree == 1 || !divides_model) continue;
    throw InputError(axis.options["degree"].position(),
                     fmt::format("parallel.{} divides the model, and a rank needs all of it to "
                                 "sample. Give those ranks to parallel.data, with zero: 3 if the "
                                 "weights are too large for one.",
                                 axis.layout->name));
  }
}

void require_writer(Job const& job) {
  auto const& model = job.graph;
  if (model.logits < 0 || !has_tokens(model.tensors[model.logits].type))
    throw InputError("the model has no `logits` for each token, so it cannot write text.");
  auto const obstacle = obstacle_to_caching(model);
  if (obstacle.empty()) return;
  if (job.purpose != Purpose::decode) {
    throw InputError("the model cannot sample while it trains, since " + obstacle +
                     ", which would make each token run the whole text again.");
  }
  if (job.decoding.slots != 1) throw std::logic_error("a model with no cache has one slot");
}

/// Its inputs and states are temporaries that no node writes.
StepGraph replicated_step(Graph const& graph, std::size_t axes) {
  Placements const whole(axes);
  StepGraph step;
  for (auto const& [name, type] : graph.tensors)
    step.add_tensor({.name = name, .type = type, .placements = whole});
  for (int index = 0; index < std::ssize(graph.parameters); ++index) {
    auto& tensor = step.tensors[graph.parameters[index].tensor];
    tensor.kind = StepTensor::Kind::parameter;
    tensor.index = index;
  }
  for (auto const& node : graph.nodes) {
    OpUse use{node.op,
              site_of(graph, node),
              {std::vector(node.inputs.size(), whole), std::vector(node.outputs.size(), whole)}};
    step.nodes.push_back(
        {.work = work::Op{std::make_shared<OpUse const>(std::move(use))},
         .label = node.name,
         .kernel = node.op->name,
         .attrs = node.attrs,
         .inputs = node.inputs,
         .outputs = node.outputs,
         .origin = std::make_shared<Origin const>(Origin{node.name, node.tags, node.layer})});
  }
  return step;
}

/// Whether it makes something of weights alone, as DoRA's lengths are.
bool is_constant(StepGraph const& step, StepNode const& node) {
  auto const is_fixed = [&](TensorId tensor) { return step.tensors[tensor].type.leading == 0; };
  return std::ranges::all_of(node.inputs, is_fixed) && std::ranges::all_of(node.outputs, is_fixed);
}

class DecodingWriter {
 public:
  DecodingWriter(StepGraph const& step, ShardedJob const& sharded, Storage const& storage)
      : step_(step),
        sharded_(sharded),
        storage_(storage),
        builder_(storage),
        traffic_(sharded, storage, builder_),
        emitter_(sharded, step, storage, builder_, traffic_),
        last_readers_(step.last_readers()) {
    traffic_.begin_step();
  }

  /// Returns how many instructions there are then.
  int emit(int begin, int end) {
    std::vector<int> buckets;
    for (auto const& node : std::span(step_.nodes).subspan(begin, end - begin)) {
      for (auto const input : node.inputs) {
        auto const& tensor = step_.tensors[input];
        if (tensor.kind != StepTensor::Kind::parameter) continue;
        auto const bucket = storage_.position_of[sharded_.buckets.bucket_of[tensor.index]];
        if (std::ranges::count(buckets, bucket) == 0) buckets.push_back(bucket);
      }
    }
    traffic_.begin_segment(buckets);
    for (int index = begin; index < end; ++index) emitter_.emit(index);
    builder_.wait_for_all();
    return builder_.size();
  }

  /// Keeps a tensor from one pass to the next, if a node from `first_reader` on reads it.
  Span keep(TensorId tensor, int first_reader = 0) {
    if (tensor < 0 || last_readers_[tensor] < first_reader) return {};
    return kept_.emplace_back(emitter_.temporary(tensor, 0).span);
  }

  void emit_draw(TensorId logits, DecodingMemory& memory) {
    auto const scores = emitter_.temporary(logits, 0);
    auto const for_each_row = [&](char const* name, std::int64_t size) {
      auto row = scores.ref;
      row.type.dtype = DType::i32;
      row.type.shape = {1, row.type.shape[1], size / size_of(DType::i32)};
      row.whole = row.type.shape;
      auto const span = builder_.temporary_like(scores.span, name, Part::buffers, bytes(row.type));
      return Operand{kept_.emplace_back(span), row};
    };
    auto const draws = for_each_row("decoding/draws", sizeof(Draw));
    auto const drawn = for_each_row("decoding/drawn", sizeof(Drawn));
    builder_.call(draw_kernel, "draw", {scores, draws}, {drawn},
                  elements(scores.ref.type.shape) * size_of(DType::f32));
    memory.draws = draws.span;
    memory.drawn = drawn.span;
  }

  Plan finish() && {
    auto plan = std::move(builder_).finish();
    plan.name = Purpose::decode.name;
    plan.update_begins = static_cast<int>(plan.instructions.size());
    for (auto const& span : kept_) plan.buffers[span.buffer].persistent = true;
    // The head has no tokens in the middle of a prompt, and a rank that has finished has none at
    // all.
    for (auto& instruction : plan.instructions) {
      auto const* const call = std::get_if<Call>(&instruction.action);
      if (call != nullptr) instruction.round = call->outputs.at(0).extent;
    }
    return plan;
  }

 private:
  StepGraph const& step_;
  ShardedJob const& sharded_;
  Storage const& storage_;
  PlanBuilder builder_;
  BucketTraffic traffic_;
  NodeEmitter emitter_;
  std::vector<int> last_readers_;
  std::vector<Span> kept_;
};

}  // namespace

DecodingCompiler::DecodingCompiler(Job const& job, ShardedJob const& sharded)
    : own_inputs_(job.graph.inputs.size()) {
  require_writer(job);
  require_whole_model(sharded);
  model_ = decoding_graph(job.graph, job.decoding, *job.catalog);
  step_ = fuse(replicated_step(model_.graph, job.mesh.axes.size()));
  if (model_.caches) {
    std::stable_partition(step_.nodes.begin(), step_.nodes.end(),
                          [&](StepNode const& node) { return is_constant(step_, node); });
  }
  model_.graph = {.inputs = model_.graph.inputs, .logits = model_.graph.logits};
}

std::pair<Plan, DecodingMemory> DecodingCompiler::lower(StepGraph const& step,
                                                        ShardedJob const& sharded,
                                                        Storage const& storage) const {
  int constants = 0;
  while (model_.caches && is_constant(step, step.nodes[constants])) ++constants;
  DecodingWriter writer(step, sharded, storage);
  DecodingMemory memory{.caches = model_.caches, .pass_begins = writer.emit(0, constants)};
  for (auto const& node : std::span(step.nodes).first(constants)) {
    for (auto const output : node.outputs) writer.keep(output, constants);
  }
  for (auto const& input : std::span(model_.graph.inputs).first(own_inputs_))
    memory.inputs.push_back(writer.keep(input.tensor));
  memory.places = writer.keep(model_.places);
  memory.lengths = writer.keep(model_.lengths);
  memory.asking = writer.keep(model_.asking);
  memory.cache_rows = writer.keep(model_.cache_rows);
  for (auto const& state : model_.states) {
    auto const span = writer.keep(state.tensor);
    if (!state.pooled) memory.slot_states.push_back(span);
    memory.can_go_back = memory.can_go_back && state.by_position;
  }
  writer.emit(constants, static_cast<int>(step.nodes.size()));
  writer.emit_draw(model_.graph.logits, memory);
  return {std::move(writer).finish(), std::move(memory)};
}

}  // namespace keel
