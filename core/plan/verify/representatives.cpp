#include "plan/verify/representatives.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <span>

#include "base/checksum.hpp"
#include "plan/access.hpp"

namespace keel {
namespace {

/// Up to here, planning every rank costs little.
constexpr int most_ranks_planned_singly = 8;

class Fingerprint {
 public:
  void add(Plan const& plan) {
    numbers(plan.loop.begin, plan.loop.end, plan.loop.count, plan.loop.stride);
    for (auto const& buffer : plan.buffers) {
      if (buffer.persistent) numbers(buffer.space, buffer.part, buffer.bytes);
    }
    for (int index = 0; index < plan.update_begins; ++index)
      add_whole(plan, plan.instructions[index]);
    add_update(plan, plan.update_begins);
  }

  std::uint64_t value() const { return sum_.value(); }

 private:
  template <class... Numbers>
  void numbers(Numbers... values) {
    std::int64_t const all[] = {static_cast<std::int64_t>(values)...};
    sum_.add(all, sizeof all);
  }

  template <class Sequence>
  void sequence(Sequence const& items) {
    numbers(items.size());
    sum_.add(items.data(), items.size() * sizeof(items[0]));
  }

  void add(Collective const& collective) {
    numbers(collective.kind, collective.axis, collective.dtype);
    sequence(collective.members);
    sequence(collective.counts);
    sequence(collective.receive_counts);
  }

  void add_whole(Plan const& plan, Instruction const& instruction) {
    numbers(instruction.action.index(), instruction.micro_batch, stream_of(instruction));
    for_each_access(instruction, [&](Span const& span, bool writes) {
      auto const& buffer = plan.buffers[span.buffer];
      numbers(span.buffer, span.bytes, writes, buffer.space, buffer.bytes);
    });
    if (auto const* call = std::get_if<Call>(&instruction.action)) {
      auto const& signature = *call->signature;
      sequence(signature.kernel);
      numbers(call->accumulate, std::bit_cast<std::int64_t>(signature.flops));
      for (auto const& operand : signature.inputs) sequence(operand.type.shape);
      for (auto const& operand : signature.outputs) sequence(operand.type.shape);
    } else if (auto const* collective = std::get_if<Collective>(&instruction.action)) {
      add(*collective);
    } else if (auto const* wait = std::get_if<Wait>(&instruction.action)) {
      numbers(wait->instruction);
    }
  }

  void add_update(Plan const& plan, int begin) {
    auto const end = static_cast<int>(plan.instructions.size());
    std::map<int, int> number_of;  // for each collective
    for (int index = begin; index < end; ++index) {
      auto const& action = plan.instructions[index].action;
      if (auto const* collective = std::get_if<Collective>(&action)) {
        number_of.emplace(index, static_cast<int>(number_of.size()));
        add(*collective);
      } else if (auto const* wait = std::get_if<Wait>(&action)) {
        if (number_of.contains(wait->instruction)) numbers(number_of[wait->instruction]);
      }
    }

    auto const lifetimes = lifetimes_of(plan);
    for (auto const space : {Space::device, Space::host, Space::disk}) {
      std::vector<std::int64_t> live(end - begin + 1, 0);
      for (std::size_t index = 0; index < lifetimes.size(); ++index) {
        auto const& buffer = plan.buffers[index];
        if (buffer.space != space || lifetimes[index].first < begin || lifetimes[index].last < 0)
          continue;
        live[lifetimes[index].first - begin] += buffer.bytes;
        live[lifetimes[index].last + 1 - begin] -= buffer.bytes;
      }
      std::partial_sum(live.begin(), live.end(), live.begin());
      numbers(*std::max_element(live.begin(), live.end()));
    }
  }

  Checksum sum_;
};

/// Fills in all ranks' fingerprints. A block is the ranks that share the coordinates up to an axis.
class Survey {
 public:
  Survey(Mesh const& mesh, std::function<std::uint64_t(int)> const& fingerprint_of)
      : degrees_(mesh.degrees()), fingerprint_of_(fingerprint_of), fingerprints_(mesh.ranks()) {}

  std::vector<std::uint64_t> run() && {
    fill(fingerprints_, 0);
    return std::move(fingerprints_);
  }

 private:
  using Block = std::span<std::uint64_t>;

  Block part(Block block, std::size_t axis, int coordinate) const {
    auto const size = block.size() / degrees_[axis];
    return block.subspan(coordinate * size, size);
  }

  void fill(Block block, std::size_t axis) {
    if (axis == degrees_.size()) {
      block[0] = fingerprint_of_(static_cast<int>(block.data() - fingerprints_.data()));
      return;
    }
    auto const last = degrees_[axis] - 1;
    fill(part(block, axis, 0), axis + 1);
    if (last > 0) fill(part(block, axis, last), axis + 1);
    fill_between(block, axis, 0, last);
  }

  void fill_between(Block block, std::size_t axis, int low, int high) {
    if (high - low < 2) return;
    auto const model = part(block, axis, low);
    bool const may_skip = std::ssize(fingerprints_) > most_ranks_planned_singly;
    if (may_skip && std::ranges::equal(model, part(block, axis, high))) {
      for (int at = low + 1; at < high; ++at)
        std::ranges::copy(model, part(block, axis, at).begin());
      return;
    }
    // Often the first rank alone differs.
    auto const middle = low == 0 ? 1 : (low + high) / 2;
    fill(part(block, axis, middle), axis + 1);
    fill_between(block, axis, low, middle);
    fill_between(block, axis, middle, high);
  }

  std::vector<int> degrees_;
  std::function<std::uint64_t(int)> const& fingerprint_of_;
  std::vector<std::uint64_t> fingerprints_;
};

}  // namespace

std::uint64_t fingerprint(Program const& program) {
  Fingerprint print;
  for (auto const& plan : program.plans) print.add(plan);
  return print.value();
}

std::vector<int> representatives_of(std::vector<std::uint64_t> const& fingerprints) {
  std::map<std::uint64_t, int> first_with;
  std::vector<int> representatives;
  for (auto const print : fingerprints) {
    auto const rank = static_cast<int>(representatives.size());
    representatives.push_back(first_with.try_emplace(print, rank).first->second);
  }
  return representatives;
}

std::vector<int> those_that_represent(std::vector<int> const& representatives) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(representatives); ++rank) {
    if (representatives[rank] == rank) ranks.push_back(rank);
  }
  return ranks;
}

std::vector<int> find_representatives(Mesh const& mesh,
                                      std::function<std::uint64_t(int)> const& fingerprint_of) {
  return representatives_of(Survey(mesh, fingerprint_of).run());
}

}  // namespace keel
