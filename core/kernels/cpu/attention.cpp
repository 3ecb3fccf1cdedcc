// Hands attention's heads to the host's threads, and joins what they share.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "kernels/cpu/attention_head.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/vendor.hpp"
#include "ops/scratch.hpp"

namespace keel::cpu {
namespace {

scratch::AttentionSizes sizes_of(Attention const& p) {
  return {p.batch, p.queries, p.keys, p.heads, p.kv_heads, p.head_dim, p.padded_length};
}

/// Adds up, in order, the gradients of the heads that share a key and value head.
void join_heads(Attention const& p, float* apart, Index row, Index kv_head, TokenRange keys) {
  Index const sharing = p.heads / p.kv_heads;
  Index const stride = p.head_dim + p.value_dim;
  Index const floats = keys.size() * stride;
  float* const sum = apart + ((row * p.heads + kv_head * sharing) * p.keys + keys.first) * stride;
  for (Index other = 1; other < sharing; ++other) {
    float const* const more = sum + other * p.keys * stride;
#pragma omp simd
    for (Index j = 0; j < floats; ++j) sum[j] += more[j];
  }
  Index const token = row * p.keys + keys.first;
  store(sum, stride, keys.size(), p.head_dim, stored(p, p.d_k, p.head_dim, token, kv_head));
  store(sum + p.head_dim, stride, keys.size(), p.value_dim,
        stored(p, p.d_v, p.value_dim, token, kv_head));
}

void join_all_heads(Attention const& p, std::vector<Passage> const& passages, float* apart,
                    Workers const& workers) {
  std::vector<std::pair<Index, TokenRange>> blocks;
  for (auto const& passage : passages) {
    each_block(sight_of(p), passage.document,
               [&](Block const& block) { blocks.emplace_back(passage.row, block.keys); });
  }
  workers.run("attention.join", {std::ssize(blocks) * p.kv_heads},
              [&](Index unit, Index /*last*/, Worker& /*worker*/) {
                auto const& block = blocks[unit / p.kv_heads];
                join_heads(p, apart, block.first, unit % p.kv_heads, block.second);
              });
}

/// Zeroes so many elements of each of these tokens, which are counted over all rows.
void clear(HeadsRef const& tensor, DType dtype, Index elements, TokenRange tokens) {
  for (Index token = tokens.first; token < tokens.end; ++token) {
    std::memset(Stored{tensor.data, dtype, tensor.token_stride}.at(token, 0).data, 0,
                elements * size_of(dtype));
  }
}

std::vector<TokenRange> filler_of(Attention const& p, std::vector<Passage> const& passages) {
  std::vector<TokenRange> filler;
  for (auto const& passage : passages) {
    Index const start = passage.row * p.queries;
    if (passage.document.size() == 0)
      filler.push_back({start + passage.queries.first, start + passage.queries.end});
  }
  return filler;
}

template <class Run>
void share_out(Workers const& workers, char const* label, std::vector<AttentionTask> const& tasks,
               Index heads, Run const& run) {
  Index const units = std::ssize(tasks) * heads;
  if (units == 0) return;
  // Equal tasks go in stretches, which leaves each thread the rows that its products have cached.
  if (tasks.front().cost == tasks.back().cost) {
    return workers.run(label, {units}, [&](Index unit, Index /*last*/, Worker& worker) {
      run(tasks[unit / heads], unit % heads, worker.scratch);
    });
  }
  // Otherwise each thread takes the costliest that is left.
  std::atomic<Index> next = 0;
  workers.run(label, {std::min(workers.size(), units)},
              [&](Index /*first*/, Index /*last*/, Worker& worker) {
                for (Index unit = next++; unit < units; unit = next++)
                  run(tasks[unit / heads], unit % heads, worker.scratch);
              });
}

Workers workers_for(Launch const& launch, Attention const& p, std::span<std::byte> room) {
  return {launch, room, scratch::attention_thread_floats(sizes_of(p)),
          p.batch * p.heads * p.queries};
}

/// Takes the heads of one new token that share a key head as so many queries of one head, so that
/// its keys are packed once.
void attend_with_group(Launch const& launch, Attention const& all, Passage passage, Index kv_head,
                       float* scratch) {
  Index const token = passage.queries.first;
  Index const group = all.heads / all.kv_heads;
  Index const head = kv_head * group;
  Place places[scratch::row_unit];
  std::fill_n(places, group, all.visibility.places[token]);
  auto p = all;
  p.queries = group;
  p.heads = p.kv_heads = 1;
  p.visibility.places = places;
  p.q = {stored(all, all.q, all.head_dim, token, head).data, all.head_dim};
  p.k.data = stored(all, all.k, all.head_dim, 0, kv_head).data;
  p.v.data = stored(all, all.v, all.value_dim, 0, kv_head).data;
  p.out = {stored(all, all.out, all.value_dim, token, head).data, all.value_dim};
  p.log_sum = {&log_sum_of(all, 0, head, token), 1};
  passage.queries = {0, group};
  head_forward(launch, p, {passage, passage.queries, passage.document}, 0, scratch);
}

/// Does the passages of one new token, and leaves the others.
void attend_with_groups(Launch const& launch, Attention const& p, std::vector<Passage>& passages,
                        Workers const& workers) {
  if (p.cache_rows == nullptr || p.heads / p.kv_heads > scratch::row_unit) return;
  auto const singles = std::stable_partition(
      passages.begin(), passages.end(), [](Passage const& one) { return one.queries.size() > 1; });
  if (singles == passages.end()) return;
  workers.run("attention.new_tokens", {(passages.end() - singles) * p.kv_heads},
              [&](Index unit, Index /*last*/, Worker& worker) {
                attend_with_group(launch, p, singles[unit / p.kv_heads], unit % p.kv_heads,
                                  worker.scratch);
              });
  passages.erase(singles, passages.end());
}

}  // namespace

void attention_forward(Launch const& launch, Attention const& p) {
  auto passages = passages_of(p);
  for (auto const tokens : filler_of(p, passages)) {
    clear(p.out, p.dtype, p.heads * p.value_dim, tokens);
    clear(p.log_sum, DType::f32, p.heads, tokens);
  }
  auto const workers = workers_for(launch, p, launch.scratch);
  attend_with_groups(launch, p, passages, workers);
  share_out(workers, "attention", attention_tasks(p, passages, false, workers.size()), p.heads,
            [&](AttentionTask const& task, Index head, float* scratch) {
              head_forward(launch, p, task, head, scratch);
            });
}

void attention_backward(Launch const& launch, Attention const& p) {
  auto const passages = passages_of(p);
  auto unread = filler_of(p, passages);
  for (auto const tokens : unread) clear(p.d_q, p.dtype, p.heads * p.head_dim, tokens);
  // A document may have no query on this rank.
  if (p.visibility.places != nullptr && p.queries != p.keys) unread = {{0, p.batch * p.keys}};
  for (auto const tokens : unread) {
    clear(p.d_k, p.dtype, p.kv_heads * p.head_dim, tokens);
    clear(p.d_v, p.dtype, p.kv_heads * p.value_dim, tokens);
  }

  Index const apart_floats =
      p.heads == p.kv_heads ? 0 : p.batch * p.heads * 2 * p.keys * p.head_dim;
  auto const threads_bytes = std::max<Index>(std::ssize(launch.scratch) / 4 - apart_floats, 0) * 4;
  auto const workers = workers_for(launch, p, launch.scratch.first(threads_bytes));
  auto* const apart =
      apart_floats == 0 ? nullptr : reinterpret_cast<float*>(launch.scratch.data() + threads_bytes);
  share_out(workers, "attention.gradient", attention_tasks(p, passages, true, workers.size()),
            p.heads, [&](AttentionTask const& task, Index head, float* scratch) {
              head_backward(launch, p, task, head, scratch, apart);
            });
  if (apart != nullptr) join_all_heads(p, passages, apart, workers);
}

}  // namespace keel::cpu
