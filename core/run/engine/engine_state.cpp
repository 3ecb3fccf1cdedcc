#include <algorithm>
#include <cstring>
#include <future>
#include <keel/random.hpp>
#include <map>
#include <stdexcept>

#include "device/runtime.hpp"
#include "graph/queries.hpp"
#include "run/engine/engine_parts.hpp"
#include "store/elements.hpp"
#include "store/tensor_source.hpp"

namespace keel {
namespace {

/// Elements that are contiguous both in a shard and in the whole tensor.
struct Run {
  std::int64_t global = 0;
  std::int64_t local = 0;
  std::int64_t length = 0;
};

/// So many bytes of a span in that format, from element `first` on.
Span part(Span span, Format format, std::int64_t first, std::int64_t bytes) {
  if (first < 0 || first % format.block() != 0 || format.bytes(first) + bytes > span.bytes)
    throw std::logic_error("an access reaches outside its shard, or into a block");
  return {span.buffer, span.offset + format.bytes(first), bytes};
}

/// Reads a shard's elements from `first` on. A slice of columns has one short run in each row, and
/// a read for each would be slow, so runs that lie close together are read at once.
template <class T, class Source>
void read_runs(Shard const& shard, std::int64_t first, std::int64_t count, std::vector<T>& to,
               Source const& source) {
  auto const room = [&](std::int64_t n) { return sizeof(T) == 1 ? shard.format.bytes(n) : n; };
  to.resize(room(count));
  constexpr std::int64_t widest_gap = std::int64_t{1} << 14;
  std::vector<Run> close;
  std::vector<T> stretch;
  auto const flush = [&] {
    if (close.size() == 1) {
      source(close[0].global, std::span(to).subspan(room(close[0].local), room(close[0].length)));
    } else if (close.size() > 1) {
      auto const begin = close.front().global;
      stretch.resize(room(close.back().global + close.back().length - begin));
      source(begin, std::span<T>(stretch));
      for (auto const& run : close)
        std::copy_n(&stretch[room(run.global - begin)], room(run.length), &to[room(run.local)]);
    }
    close.clear();
  };
  for_each_run(
      shard, first, count, [&](std::int64_t global, std::int64_t local, std::int64_t length) {
        if (!close.empty() && (global - close.back().global - close.back().length > widest_gap ||
                               global + length - close.front().global > transfer_elements)) {
          flush();
        }
        close.push_back({global, local, length});
      });
  flush();
}

void draw(Init const& init, RandomStream const& stream, std::int64_t global, std::span<float> to) {
  auto const scale = static_cast<float>(init.value);
  for (float& value : to) {
    switch (init.kind) {
      case Init::Kind::normal: value = scale * stream.normal(global++); break;
      case Init::Kind::uniform: value = scale * (2 * stream.uniform(global++) - 1); break;
      default: value = scale;
    }
  }
}

void draw_in_parallel(Init const& init, RandomStream const& stream, Shard const& shard,
                      std::int64_t first, std::span<float> to) {
  constexpr std::int64_t least_for_a_thread = 8192;
  auto const count = std::ssize(to);
  auto const threads =
      std::clamp<std::int64_t>(count / least_for_a_thread, 1, this_target().threads);
  auto const share = [&](std::int64_t thread) {
    auto const begin = count * thread / threads;
    for_each_run(shard, first + begin, count * (thread + 1) / threads - begin,
                 [&](std::int64_t global, std::int64_t local, std::int64_t length) {
                   draw(init, stream, global, to.subspan(begin + local, length));
                 });
  };
  std::vector<std::future<void>> others;
  for (std::int64_t thread = 1; thread < threads; ++thread) {
    others.push_back(std::async(std::launch::async, share, thread));
  }
  share(0);
  for (auto& other : others) other.get();
}

/// One rank's contribution to a whole tensor, as bytes to send.
class Contribution {
 public:
  void add(std::int64_t whole, std::int64_t global, std::span<float const> values) {
    Header const header{whole, global, std::ssize(values)};
    bytes_.append(reinterpret_cast<char const*>(&header), sizeof header);
    bytes_.append(reinterpret_cast<char const*>(values.data()), values.size_bytes());
  }

  std::vector<float> assemble(World const& world, std::string const& name) const {
    std::vector<float> tensor;
    std::int64_t filled = 0;
    for (auto const& bytes : world.all_gather(bytes_)) {
      for (std::size_t at = 0; at < bytes.size();) {
        Header header;
        std::memcpy(&header, &bytes[at], sizeof header);
        tensor.resize(header.whole);
        std::memcpy(&tensor[header.global], &bytes[at + sizeof header],
                    header.length * sizeof(float));
        at += sizeof header + header.length * sizeof(float);
        filled += header.length;
      }
    }
    if (filled != std::ssize(tensor)) {
      throw std::logic_error("the ranks own " + std::to_string(filled) + " of the " +
                             std::to_string(tensor.size()) + " elements of " + name);
    }
    return tensor;
  }

 private:
  struct Header {
    std::int64_t whole = 0;
    std::int64_t global = 0;
    std::int64_t length = 0;
  };
  std::string bytes_;
};

std::vector<float> gather_shards(Engine const& engine, std::vector<Shard> const& shards,
                                 int parameter, std::string const& slot) {
  Contribution mine;
  for (auto const& shard : shards) {
    if (shard.parameter != parameter || shard.slot != slot || !shard.owner) continue;
    std::vector<float> values(shard.count);
    engine.read(shard, 0, values);
    for_each_run(
        shard, 0, shard.count, [&](std::int64_t global, std::int64_t local, std::int64_t length) {
          mine.add(elements(shard.whole), global, std::span(values).subspan(local, length));
        });
  }
  return mine.assemble(engine.world(), parameter_name(engine.graph(), parameter));
}

bool holds_weights(Shard const& shard) { return shard.slot.empty() || shard.evaluated; }

/// Swapping, unlike copying, needs no room and can be undone to the bit.
void swap_evaluated_weights(Engine& engine) {
  std::map<int, Shard const*> weights;
  for (auto const& shard : engine.program().state) {
    if (shard.slot.empty()) weights[shard.parameter] = &shard;
  }
  std::vector<float> trained;
  std::vector<float> evaluated;
  for (auto const& slot : engine.program().state) {
    if (!slot.evaluated) continue;
    auto const& weight = *weights.at(slot.parameter);
    for_each_transfer(slot.count, [&](std::int64_t first, std::int64_t length) {
      trained.resize(length);
      evaluated.resize(length);
      engine.read(weight, first, trained);
      engine.read(slot, first, evaluated);
      engine.write(weight, first, evaluated);
      engine.write(slot, first, trained);
    });
  }
}

}  // namespace

void Engine::read_raw(Shard const& shard, std::int64_t first, std::span<std::byte> bytes) const {
  parts_->machine.read(part(shard.span, shard.format, first, std::ssize(bytes)), bytes.data());
}

void Engine::write_raw(Shard const& shard, std::int64_t first, std::span<std::byte const> bytes) {
  parts_->machine.write(part(shard.span, shard.format, first, std::ssize(bytes)), bytes.data());
  if (!shard.rounded) return;
  auto const rounded = *shard.rounded;
  auto const dtype = graph().tensors[graph().parameters[shard.parameter].tensor].type.dtype;
  std::span const master(reinterpret_cast<float const*>(bytes.data()), bytes.size() / 4);
  write_floats_as(dtype, master, [&](std::int64_t at, auto narrow) {
    parts_->machine.write(part(rounded, dtype, first + at, std::ssize(narrow)), narrow.data());
  });
}

void Engine::read(Shard const& shard, std::int64_t first, std::span<float> values) const {
  read_as_floats(shard.format, first, values,
                 [&](std::int64_t at, auto bytes) { read_raw(shard, at, bytes); });
}

void Engine::write(Shard const& shard, std::int64_t first, std::span<float const> values) {
  write_floats_as(shard.format, values,
                  [&](std::int64_t at, auto bytes) { write_raw(shard, first + at, bytes); });
}

void Engine::fill(Shard const& shard, ElementSource const& source) {
  std::vector<float> values;
  for_each_transfer(shard.count, [&](std::int64_t first, std::int64_t length) {
    read_runs(shard, first, length, values, source);
    write(shard, first, values);
  });
}

void Engine::fill_raw(Shard const& shard, RawSource const& source) {
  std::vector<std::byte> bytes;
  for_each_transfer(shard.count, [&](std::int64_t first, std::int64_t length) {
    read_runs(shard, first, length, bytes, source);
    write_raw(shard, first, bytes);
  });
}

void Engine::initialize(std::uint64_t seed, ParameterFilter const& filter) {
  std::vector<float> values;
  for (auto const& shard : program().state) {
    auto const& name = parameter_name(graph(), shard.parameter);
    if (!holds_weights(shard) || (filter && !filter(name))) continue;
    RandomStream const stream(seed, 0, name_key(name));
    for_each_transfer(shard.count, [&](std::int64_t first, std::int64_t length) {
      values.resize(length);
      draw_in_parallel(graph().parameters[shard.parameter].init, stream, shard, first, values);
      write(shard, first, values);
    });
  }
}

void Engine::load(TensorSource const& weights, ParameterFilter const& filter) {
  for (auto const& shard : program().state) {
    auto const& name = parameter_name(graph(), shard.parameter);
    if (!holds_weights(shard) || (filter && !filter(name))) continue;
    fill(shard, [&](std::int64_t global, std::span<float> to) { weights.read(name, global, to); });
  }
}

void Engine::with_evaluated_weights(std::function<void()> const& work) {
  swap_evaluated_weights(*this);
  try {
    work();
  } catch (...) {
    swap_evaluated_weights(*this);
    throw;
  }
  swap_evaluated_weights(*this);
}

std::span<std::byte> Engine::snapshot() { return parts_->machine.host(program().snapshot); }

std::vector<float> Engine::gather(int parameter, std::string const& slot) const {
  return gather_shards(*this, program().state, parameter, slot);
}

std::vector<float> Engine::gather_gradient(int parameter) const {
  return gather_shards(*this, program().gradients, parameter, {});
}

std::vector<float> Engine::gather_input_gradient(int input, std::int64_t examples) const {
  return gather_rows(program().input_gradients.at(input), examples,
                     graph().tensors[graph().inputs[input].tensor].name);
}

std::vector<float> Engine::gather_rows(std::optional<HostRows> const& rows, std::int64_t examples,
                                       std::string const& name) const {
  // Several ranks may hold the same examples: the lowest of them speaks for all.
  auto const firsts = world().all_gather(rows ? program().first_example : std::int64_t{-1});
  auto const speaker = std::find(firsts.begin(), firsts.end(), program().first_example);

  Contribution mine;
  if (rows && speaker - firsts.begin() == world().rank()) {
    auto const width = rows->row_bytes / size_of(rows->dtype);
    std::vector<float> values(width);
    for (std::int64_t row = 0; row < program().micro_batches * program().examples_here; ++row) {
      auto const example = example_in_row(program(), row);
      if (example >= examples) continue;
      read(*rows, row * width, values);
      mine.add(examples * width, example * width, values);
    }
  }
  return mine.assemble(world(), name);
}

}  // namespace keel
