#include "plan/simulate/typical_step.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plan/extents.hpp"
#include "plan/packing/deal.hpp"

namespace keel {
namespace {

void shrink(Call& call, Extents const& extents, std::int64_t document_length) {
  double share = 1;
  for (auto* const spans : {&call.inputs, &call.outputs}) {
    for (auto& span : *spans) {
      if (span.extent < 0 || span.bytes == 0) continue;
      auto const planned = static_cast<double>(span.bytes);
      span = extents.shrink(span);
      share = std::min(share, static_cast<double>(span.bytes) / planned);
    }
  }
  auto typical = *call.signature;
  if (typical.flops_for_documents) typical.flops = typical.flops_for_documents(document_length);
  typical.flops *= share;
  call.signature = std::make_shared<Signature const>(std::move(typical));
}

}  // namespace

std::int64_t mean_document_length(ExampleSizes const& sizes) {
  double tokens = 0;
  double pairs = 0;
  for (auto const& size : sizes) {
    auto const length = static_cast<double>(size.tokens);
    tokens += length;
    pairs += length * length / static_cast<double>(std::max<std::int64_t>(size.documents, 1));
  }
  return tokens == 0 ? 1 : std::max(std::lround(pairs / tokens), 1L);
}

std::optional<TypicalStep> typical_step(Compiler const& compiler, ExampleSizes const& sizes) {
  auto const* const packing = compiler.packing();
  if (packing == nullptr) return std::nullopt;
  return typical_step(*packing, compiler.job().batching, sizes);
}

std::optional<TypicalStep> typical_step(Packing const& packing, Batching const& batching,
                                        ExampleSizes const& sizes) {
  auto const steps = std::ssize(sizes) / batching.batch;
  if (steps == 0) return std::nullopt;

  TypicalStep typical{.document_length = mean_document_length(sizes)};
  std::int64_t passes = 0;
  for (std::int64_t step = 0; step < steps; ++step) {
    ExampleSizes const own(sizes.begin() + step * batching.batch,
                           sizes.begin() + (step + 1) * batching.batch);
    for (auto const& size : own)
      typical.tokens += static_cast<double>(size.tokens) / static_cast<double>(steps);
    auto const dealt = deal(own, packing, batching);
    for (int micro_batch = 0; micro_batch < batching.micro_batches; ++micro_batch) {
      if (!dealt.needed[micro_batch]) continue;
      ++passes;
      typical.lengths = typical.lengths.with(dealt.lengths[micro_batch], std::plus());
    }
  }
  auto const running = std::max<std::int64_t>(1, ceil_div(passes, steps));
  typical.skipped = batching.micro_batches - static_cast<int>(running);
  typical.lengths =
      typical.lengths.with({}, [&](auto sum, auto) { return sum / (steps * running); });
  return typical;
}

Plan as_in(TypicalStep const& step, Plan plan) {
  Extents const extents(plan, step.lengths);
  for (auto& instruction : plan.instructions) {
    if (auto* const call = std::get_if<Call>(&instruction.action)) {
      shrink(*call, extents, step.document_length);
    } else if (auto* const copy = std::get_if<Copy>(&instruction.action)) {
      copy->from = extents.shrink(copy->from);
    } else if (auto* const collective = std::get_if<Collective>(&instruction.action)) {
      extents.shrink(Collective(*collective), *collective);
    }
  }
  if (step.skipped == 0 || plan.loop.count == 0) return plan;
  plan.loop.count -= step.skipped;
  if (plan.loop.count > 0) return plan;
  // Nothing of a loop that skips is in flight at its ends, so it can go as a whole.
  auto const loop = std::exchange(plan.loop, {});
  plan.instructions.erase(plan.instructions.begin() + loop.begin,
                          plan.instructions.begin() + loop.end);
  for (auto& instruction : plan.instructions) {
    auto* const wait = std::get_if<Wait>(&instruction.action);
    if (wait != nullptr && wait->instruction >= loop.end)
      wait->instruction -= loop.end - loop.begin;
  }
  return plan;
}

}  // namespace keel
