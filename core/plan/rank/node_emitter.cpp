#include "plan/rank/node_emitter.hpp"

#include <algorithm>
#include <keel/random.hpp>

#include "plan/rank/reshard.hpp"
#include "plan/step/passes.hpp"

namespace keel {
namespace {

using Kind = StepNode::Kind;

/// Enough tokens for a product to run at full rate, and more while the logits stay small.
std::int64_t tokens_per_chunk(Target const& target, std::int64_t features) {
  bool const on_gpu = target.kind == Target::Kind::cuda;
  return std::max<std::int64_t>(on_gpu ? 2048 : 256, (on_gpu ? 1 << 26 : 1 << 21) / features);
}

}  // namespace

NodeEmitter::NodeEmitter(Design const& design, StepGraph const& step, Storage const& storage,
                         PlanBuilder& builder, BucketTraffic& traffic)
    : design_(design),
      step_(step),
      storage_(storage),
      builder_(builder),
      traffic_(traffic),
      producers_(step.producers()),
      last_readers_(step.last_readers()) {
  refs_.reserve(step.tensors.size());
  for (auto const& tensor : step.tensors) {
    refs_.push_back(
        part_of(tensor.type, window_of(tensor.type.shape, tensor.placements, storage.seat)));
  }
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

TensorRef NodeEmitter::ref_of(TensorId tensor) const {
  auto ref = refs_[tensor];
  if (!tokens_) return ref;
  for (int dim = 0; dim < ref.type.leading; ++dim) {
    ref.offset[dim] += tokens_->window.offset[dim];
    ref.type.shape[dim] = tokens_->window.shape[dim];
  }
  return ref;
}

bool NodeEmitter::stays_in_head(TensorId tensor) const {
  return tokens_ && step_.is_temporary(tensor) && producers_[tensor] >= 0 &&
         step_.nodes[producers_[tensor]].in_head && last_readers_[tensor] < tokens_->end_node;
}

Operand NodeEmitter::narrowed(Operand whole) const {
  auto const& type = whole.ref.type;
  if (!tokens_ || type.leading == 0) return whole;
  auto const features = elements({type.shape.begin() + type.leading, type.shape.end()});
  whole.span =
      subspan(whole.span, type.dtype, tokens_->first * features, tokens_->count * features);
  return whole;
}

Operand NodeEmitter::temporary(TensorId tensor, int micro_batch) {
  auto const [entry, is_new] = frames_[micro_batch].try_emplace(tensor);
  if (is_new) {
    auto const& described = step_.tensors[tensor];
    entry->second = builder_.temporary(described.name, Part::activations, bytes(refs_[tensor].type),
                                       described.space);
  }
  return {entry->second, refs_[tensor]};
}

// Backward fetches an input again, which is cheaper than keeping it.
Operand NodeEmitter::feed(TensorId tensor) {
  auto const [entry, is_new] = fed_.try_emplace(tensor);
  if (is_new) {
    auto const size = bytes(refs_[tensor].type);
    auto const rows = storage_.program.inputs[step_.tensors[tensor].index].span;
    entry->second = builder_.temporary(step_.tensors[tensor].name, Part::activations, size);
    builder_.add(Copy{.from = {rows.buffer, 0, size}, .to = entry->second, .from_stride = size});
  }
  return {entry->second, refs_[tensor]};
}

Operand NodeEmitter::read(TensorId tensor) {
  auto const& described = step_.tensors[tensor];
  if (described.kind == StepTensor::Kind::parameter) return traffic_.weight(described.index);
  if (described.kind == StepTensor::Kind::input)
    return {narrowed(feed(tensor)).span, ref_of(tensor)};
  return write(tensor);
}

Operand NodeEmitter::write(TensorId tensor) {
  auto const& described = step_.tensors[tensor];
  if (described.kind == StepTensor::Kind::parameter_gradient)
    return traffic_.gradient(described.index);
  if (described.kind == StepTensor::Kind::total) {
    auto total =
        flat(subspan(storage_.program.totals, DType::f64, 2 * described.index, 2), DType::f64);
    total.ref.accumulate = true;
    return total;
  }
  auto ref = ref_of(tensor);
  if (!stays_in_head(tensor))
    return {narrowed(temporary(tensor, micro_batch_)).span, std::move(ref)};
  auto const [entry, is_new] = head_frame_.try_emplace(tensor);
  if (is_new)
    entry->second = builder_.temporary(described.name, Part::activations, bytes(ref.type));
  return {entry->second, std::move(ref)};
}

bool NodeEmitter::take_over(TensorId output, TensorId input, int node) {
  auto const& inputs = step_.nodes[node].inputs;
  auto& frame = tokens_ ? head_frame_ : frames_[micro_batch_];
  if (!step_.is_temporary(output) || !step_.is_temporary(input) || last_readers_[input] != node ||
      std::count(inputs.begin(), inputs.end(), input) != 1 || frame.contains(output) ||
      !frame.contains(input) || (tokens_ && !stays_in_head(output)) ||
      refs_[input].type.dtype != refs_[output].type.dtype ||
      elements(refs_[input].type.shape) != elements(refs_[output].type.shape)) {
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
  static std::vector<InPlace> const either_input{{0, 0}, {0, 1}};
  auto const& op = *design_.job.graph.nodes[node.origin].op;
  auto const* const pairs = node.gradient            ? &node.gradient->in_place
                            : node.kind == Kind::add ? &either_input
                            : node.kernel == op.name ? &op.in_place
                                                     : nullptr;
  if (pairs == nullptr) return;
  auto const visible = std::ssize(node.inputs) - (node.accumulated_output >= 0 ? 1 : 0);
  for (auto const& [output, input] : *pairs) {
    if (output < std::ssize(node.outputs) && input < visible) {
      take_over(node.outputs[output], node.inputs[input], index);
    }
  }
}

void NodeEmitter::emit_kernel(int index) {
  auto const& node = step_.nodes[index];
  share_memory(index);
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  for (auto const input : node.inputs) inputs.push_back(read(input));
  for (auto const output : node.outputs) outputs.push_back(write(output));
  if (node.accumulated_output >= 0) {
    inputs.pop_back();
    outputs[node.accumulated_output].ref.accumulate = true;
  }

  auto& cached = calls_[{index, tokens_ ? tokens_->number : 0}];
  if (!cached.signature) {
    auto const cost = cost_of(node, design_, storage_.seat, [&](TensorType& type) {
      if (tokens_) std::copy_n(tokens_->window.shape.begin(), type.leading, type.shape.begin());
    });
    cached.scratch_bytes = cost.scratch_bytes;
    cached.signature =
        make_signature({.label = node.label,
                        .kernel = node.kernel,
                        .attrs = node.attrs,
                        .node_key = name_key(design_.job.graph.nodes[node.origin].name),
                        .flops = cost.flops,
                        .replay = node.replay},
                       inputs, outputs);
  }
  builder_.call(cached.signature, inputs, outputs, cached.scratch_bytes);
}

void NodeEmitter::emit_transfer(StepNode const& node) {
  auto const from = read(node.inputs[0]).span;
  if (node.kind == Kind::fetch) {
    auto const& program = storage_.program;
    auto const& rows = node.subject < 0
                           ? program.logits
                           : program.input_gradients[step_.tensors[node.subject].index];
    builder_.add(Copy{.from = from,
                      .to = {rows.value_or(HostRows{}).span.buffer, 0, from.bytes},
                      .to_stride = from.bytes});
    return;
  }
  // A copy off the device gets one layer's time, after which its source is free again.
  auto const layer = design_.job.graph.nodes[node.origin].layer;
  if (!leaving_.empty() && leaving_.back().second != layer) end_segment();
  auto const instruction = builder_.add(Copy{from, write(node.outputs[0]).span, true});
  if (!node.backward) leaving_.emplace_back(instruction, layer);
}

void NodeEmitter::emit(int index) {
  auto const& node = step_.nodes[index];
  if (node.kind == Kind::fetch || node.kind == Kind::move) {
    emit_transfer(node);
  } else if (node.kind == Kind::reshard) {
    Reshard const reshard{node.label, node.axis, step_.tensors[node.inputs[0]].placements,
                          step_.tensors[node.outputs[0]].placements};
    if (reshard.from[node.axis] == Placement::partial())
      take_over(node.outputs[0], node.inputs[0], index);
    auto const from = read(node.inputs[0]);
    emit_reshard(builder_, reshard, storage_.seat, from, write(node.outputs[0]));
  } else {
    emit_kernel(index);
  }
}

std::vector<NodeEmitter::Tokens> NodeEmitter::cut_tokens(TensorId logits, int end_node) const {
  auto const& whole = step_.tensors[logits].type;
  auto const most = tokens_per_chunk(
      design_.job.target, elements({whole.shape.begin() + whole.leading, whole.shape.end()}));
  auto const& local = refs_[logits].type.shape;
  Shape const leading(local.begin(), local.begin() + whole.leading);

  // Either runs of whole examples, or runs of one example's positions: both are contiguous.
  std::size_t const dim = elements(leading) / leading[0] > most ? 1 : 0;
  auto const each = elements({leading.begin() + dim + 1, leading.end()});
  auto const step = std::max<std::int64_t>(1, most / each);
  auto const parts = static_cast<int>((leading[dim] + step - 1) / step);
  Placements const cut{Placement::split(0), Placement::split(static_cast<int>(dim))};
  auto const examples = dim == 1 ? static_cast<int>(leading[0]) : 1;

  std::vector<Tokens> chunks;
  std::int64_t first = 0;
  for (int number = 0; number < examples * parts; ++number) {
    auto window = window_of(leading, cut, {{examples, parts}, {number / parts, number % parts}});
    auto const count = elements(window.shape);
    chunks.push_back({number, std::move(window), first, count, end_node});
    first += count;
  }
  return chunks;
}

void NodeEmitter::emit_head(int begin, int end) {
  for (auto const& tokens : cut_tokens(step_.nodes[begin].outputs[0], end)) {
    tokens_ = tokens;
    head_frame_.clear();
    for (int node = begin; node < end; ++node) emit(node);
  }
  tokens_.reset();
}

}  // namespace keel
