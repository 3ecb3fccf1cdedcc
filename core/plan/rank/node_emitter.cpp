#include "plan/rank/node_emitter.hpp"

#include <algorithm>
#include <keel/random.hpp>

#include "plan/rank/padded_rows.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

/// The outputs that a node's kernel may write over its inputs.
std::vector<InPlace> const& in_place_pairs(StepNode const& node) {
  static std::vector<InPlace> const none;
  static std::vector<InPlace> const either_input{{0, 0}, {0, 1}};
  if (node.is<work::Sum>()) return either_input;
  auto const* const op = node.as<work::Op>();
  if (op == nullptr) return none;
  if (op->gradient) return op->gradient->in_place;
  bool const is_fused = node.kernel != op->use->def->name;
  return is_fused ? none : op->use->def->in_place;
}

bool decodes(StepNode const& node, StepTensor const& input) {
  auto const* const op = node.as<work::Op>();
  if (op == nullptr || input.type.encoding == Encoding::plain) return false;
  auto const& weight = op->use->def->weight;
  return weight && weight->decodes && op->use->site.inputs[weight->input] == input.type;
}

}  // namespace

NodeEmitter::NodeEmitter(ShardedJob const& sharded, StepGraph const& step, Storage const& storage,
                         PlanBuilder& builder, BucketTraffic& traffic)
    : sharded_(sharded),
      step_(step),
      storage_(storage),
      builder_(builder),
      traffic_(traffic),
      producers_(step.producers()),
      last_readers_(step.last_readers()),
      cached_(step.nodes.size()) {
  refs_.reserve(step.tensors.size());
  for (auto const& tensor : step.tensors) {
    refs_.push_back(
        part_of(tensor.type, box_of(tensor.type.shape, tensor.placements, storage.coord)));
  }
  if (sharded.job.target.kind == Target::Kind::cuda) pad_rows(step, refs_);
}

void NodeEmitter::begin_segment(int micro_batch) {
  micro_batch_ = micro_batch;
  builder_.set_micro_batch(micro_batch);
  fed_.clear();
}

void NodeEmitter::end_segment() {
  for (auto const& [instruction, layer] : leaving_) builder_.wait(instruction);
  leaving_.clear();
}

void NodeEmitter::skip(int micro_batches) {
  decltype(frames_) later(&frames_memory_);
  for (auto& [micro_batch, frame] : frames_) later[micro_batch + micro_batches] = std::move(frame);
  frames_ = std::move(later);
}

int NodeEmitter::extent_of(TensorId tensor) {
  auto const& type = step_.tensors[tensor].type;
  return type.extent == Extent::fixed ? -1 : builder_.add_extent({type.extent, type.shape[1]});
}

TensorRef NodeEmitter::ref_of(TensorId tensor) const {
  auto ref = refs_[tensor];
  if (!round_) return ref;
  for (int dim = 0; dim < ref.type.leading; ++dim) {
    ref.offset[dim] += round_->box.offset[dim];
    ref.type.shape[dim] = round_->box.shape[dim];
  }
  return ref;
}

bool NodeEmitter::stays_in_round(TensorId tensor) const {
  return round_ && step_.is_temporary(tensor) && producers_[tensor] >= 0 &&
         step_.nodes[producers_[tensor]].token_loop == round_->token_loop &&
         last_readers_[tensor] < round_->end_node;
}

Operand NodeEmitter::narrowed(Operand whole) const {
  auto const& type = whole.ref.type;
  if (!round_ || type.leading == 0) return whole;
  auto const features = elements({type.shape.begin() + type.leading, type.shape.end()});
  whole.span = subspan(whole.span, type.dtype, round_->first * features, round_->count * features);
  whole.span.extent = round_->extent;
  whole.span.anchor = whole.span.offset;
  return whole;
}

Operand NodeEmitter::temporary(TensorId tensor, int micro_batch) {
  return {memory_of(tensor, micro_batch), refs_[tensor]};
}

Span NodeEmitter::memory_of(TensorId tensor, int micro_batch) {
  auto const [entry, is_new] = frames_[micro_batch].try_emplace(tensor);
  if (is_new) {
    auto const& described = step_.tensors[tensor];
    entry->second = builder_.temporary(described.name, Part::activations, bytes(refs_[tensor].type),
                                       described.space);
    entry->second.extent = extent_of(tensor);
  }
  return entry->second;
}

// Backward fetches an input again, which is cheaper than keeping it.
Operand NodeEmitter::feed(TensorId tensor) {
  auto const [entry, is_new] = fed_.try_emplace(tensor);
  if (is_new) {
    auto const size = bytes(refs_[tensor].type);
    auto const rows = storage_.program.inputs[step_.tensors[tensor].index].span;
    entry->second = builder_.temporary(step_.tensors[tensor].name, Part::activations, size);
    auto const extent = entry->second.extent = extent_of(tensor);
    builder_.add(
        Copy{.from = {rows.buffer, 0, size, extent}, .to = entry->second, .from_stride = size});
  }
  return {entry->second, refs_[tensor]};
}

Operand NodeEmitter::read(TensorId tensor) {
  auto const& described = step_.tensors[tensor];
  if (described.kind == StepTensor::Kind::parameter) return traffic_.weight(described.index);
  if (described.kind == StepTensor::Kind::input)
    return {narrowed(feed(tensor)).span, ref_of(tensor)};
  if (described.kind == StepTensor::Kind::count)
    return flat(subspan(storage_.program.counts, DType::f64, 2 * described.index, 2), DType::f64);
  return write(tensor);
}

Operand NodeEmitter::write(TensorId tensor) {
  auto const& described = step_.tensors[tensor];
  if (described.kind == StepTensor::Kind::parameter_gradient)
    return traffic_.gradient(described.index, described.use);
  if (described.kind == StepTensor::Kind::total) {
    auto total =
        flat(subspan(storage_.program.totals, DType::f64, 2 * described.index, 2), DType::f64);
    total.ref.accumulate = true;
    return total;
  }
  auto ref = ref_of(tensor);
  if (!stays_in_round(tensor))
    return {narrowed(temporary(tensor, micro_batch_)).span, std::move(ref)};
  auto const [entry, is_new] = round_frame_.try_emplace(tensor);
  if (is_new)
    entry->second = builder_.temporary(described.name, Part::activations, stored_bytes(ref));
  if (ref.type.leading > 0) entry->second.extent = round_->extent;
  return {entry->second, std::move(ref)};
}

bool NodeEmitter::can_reuse(TensorId output, TensorId input, int node) const {
  auto const& inputs = step_.nodes[node].inputs;
  auto const& from = refs_[input].type;
  auto const& to = refs_[output].type;
  bool const is_last_use = step_.is_temporary(input) && last_readers_[input] == node &&
                           std::count(inputs.begin(), inputs.end(), input) == 1;
  bool const fits = from.dtype == to.dtype && elements(from.shape) == elements(to.shape) &&
                    refs_[input].row_stride == refs_[output].row_stride &&
                    step_.tensors[input].type.extent == step_.tensors[output].type.extent;
  bool const outlives_the_round = round_ && !stays_in_round(output);
  return is_last_use && fits && step_.is_temporary(output) && !outlives_the_round;
}

bool NodeEmitter::take_over(TensorId output, TensorId input, int node) {
  auto& frame = round_ ? round_frame_ : frames_[micro_batch_];
  if (!can_reuse(output, input, node) || frame.contains(output) || !frame.contains(input)) {
    return false;
  }
  auto const span = frame.at(input);
  auto const has_it = [&](TensorId other) {
    return frame.contains(other) && frame.at(other).buffer == span.buffer;
  };
  auto const& outputs = step_.nodes[node].outputs;
  if (std::any_of(outputs.begin(), outputs.end(), has_it)) return false;
  frame[output] = span;
  return true;
}

void NodeEmitter::share_memory(int index) {
  auto const& node = step_.nodes[index];
  if (node.accumulated_output >= 0) {
    auto const sum = node.outputs[node.accumulated_output];
    if (!take_over(sum, node.inputs.back(), index)) {
      builder_.add(Copy{read(node.inputs.back()).span, write(sum).span});
    }
  }

  auto const visible = std::ssize(node.inputs) - (node.accumulated_output >= 0 ? 1 : 0);
  for (auto const& [output, input] : in_place_pairs(node)) {
    if (output < std::ssize(node.outputs) && input < visible) {
      take_over(node.outputs[output], node.inputs[input], index);
    }
  }
}

NodeEmitter::Cached& NodeEmitter::cached_for(int node) {
  auto& rounds = cached_[node];
  std::size_t const round = round_ ? round_->number : 0;
  if (round >= rounds.size()) rounds.resize(round + 1);
  return rounds[round];
}

void NodeEmitter::emit_kernel(int index) {
  auto const& node = step_.nodes[index];
  share_memory(index);
  auto& cached = cached_for(index);
  // Only the signature needs shapes, and copying them is most of the time that a plan takes.
  auto const needs_only_memory = [&](TensorId tensor) {
    return cached.signature && !round_ && step_.is_temporary(tensor);
  };
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  inputs.reserve(node.inputs.size());
  outputs.reserve(node.outputs.size());
  for (auto const input : node.inputs) {
    auto const& described = step_.tensors[input];
    inputs.push_back(needs_only_memory(input)   ? Operand{memory_of(input, micro_batch_)}
                     : decodes(node, described) ? traffic_.weight(described.index, true)
                                                : read(input));
  }
  for (auto const output : node.outputs)
    outputs.push_back(needs_only_memory(output) ? Operand{memory_of(output, micro_batch_)}
                                                : write(output));
  if (node.accumulated_output >= 0) {
    inputs.pop_back();
    outputs[node.accumulated_output].ref.accumulate = true;
  }

  if (!cached.signature) {
    auto const narrow = [&](TensorType& type) {
      if (round_) std::copy_n(round_->box.shape.begin(), type.leading, type.shape.begin());
    };
    auto const cost = cost_of(node, sharded_, storage_.coord, narrow);
    cached.scratch_bytes = cost.scratch_bytes;
    cached.signature = make_signature({.label = node.label,
                                       .kernel = node.kernel,
                                       .attrs = node.attrs,
                                       .node_key = name_key(node.origin->name),
                                       .flops = cost.flops,
                                       .replay = node.replay,
                                       .choice = choice_of(node, sharded_, storage_.coord, narrow),
                                       .flops_for_documents = cost.flops_for_documents},
                                      inputs, outputs);
  }
  builder_.call(cached.signature, inputs, outputs, cached.scratch_bytes);
}

void NodeEmitter::emit_transfer(StepNode const& node) {
  auto const from = read(node.inputs[0]).span;
  if (auto const* const fetch = node.as<work::Fetch>()) {
    auto const& program = storage_.program;
    auto const& rows = fetch->input < 0 ? program.logits : program.input_gradients[fetch->input];
    builder_.add(Copy{.from = from,
                      .to = {rows.value_or(HostRows{}).span.buffer, 0, from.bytes},
                      .to_stride = from.bytes});
    return;
  }
  // A copy off the device gets one layer's time, after which its source is free again.
  auto const layer = node.origin->layer;
  if (!leaving_.empty() && leaving_.back().second != layer) end_segment();
  auto const instruction = builder_.add(Copy{from, write(node.outputs[0]).span, true});
  if (!node.in_backward()) leaving_.emplace_back(instruction, layer);
}

void NodeEmitter::emit(int index) {
  auto const& node = step_.nodes[index];
  if (node.is<work::Fetch>() || node.is<work::Move>()) {
    emit_transfer(node);
  } else if (auto const* const change = node.as<work::Reshard>()) {
    Reshard const reshard{node.label, change->axis, step_.tensors[node.inputs[0]].placements,
                          step_.tensors[node.outputs[0]].placements};
    if (reshard.from[reshard.axis] == Placement::partial())
      take_over(node.outputs[0], node.inputs[0], index);
    auto const from = read(node.inputs[0]);
    emit_reshard(builder_, reshard, storage_.coord, from, write(node.outputs[0]),
                 cached_for(index).parts);
  } else {
    emit_kernel(index);
  }
}

std::vector<NodeEmitter::Round> NodeEmitter::cut_into_rounds(int token_loop, int end_node) const {
  auto const [widest, most] = step_.token_loops[token_loop];
  auto const& local = refs_[widest].type;
  Shape const leading(local.shape.begin(), local.shape.begin() + local.leading);

  // Either runs of whole examples, or runs of one example's positions: both are contiguous.
  std::size_t const dim = elements(leading) / leading[0] > most ? 1 : 0;
  auto const each = elements({leading.begin() + dim + 1, leading.end()});
  auto const step = std::max<std::int64_t>(1, most / each);
  auto const parts = static_cast<int>((leading[dim] + step - 1) / step);
  Placements const cut{Placement::split(0), Placement::split(static_cast<int>(dim))};
  auto const examples = dim == 1 ? static_cast<int>(leading[0]) : 1;

  std::vector<Round> rounds;
  std::int64_t first = 0;
  for (int number = 0; number < examples * parts; ++number) {
    auto box = box_of(leading, cut, {{examples, parts}, {number / parts, number % parts}});
    auto const count = elements(box.shape);
    rounds.push_back({number, std::move(box), first, count, token_loop, end_node});
    first += count;
  }
  return rounds;
}

void NodeEmitter::emit_token_loop(int begin, int end) {
  auto const token_loop = step_.nodes[begin].token_loop;
  auto const& widest = refs_[step_.token_loops[token_loop].widest];
  auto const extent = step_.tensors[step_.token_loops[token_loop].widest].type.extent;
  for (auto round : cut_into_rounds(token_loop, end)) {
    if (extent != Extent::fixed) {
      auto const parts = widest.whole[1] / widest.type.shape[1];
      round.extent = builder_.add_extent({extent, round.count, round.first, parts});
    }
    builder_.set_round(round.extent);
    round_ = std::move(round);
    round_frame_.clear();
    for (int node = begin; node < end; ++node) emit(node);
  }
  builder_.set_round(-1);
  round_.reset();
}

}  // namespace keel
