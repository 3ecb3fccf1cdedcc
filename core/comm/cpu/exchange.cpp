#include "comm/cpu/exchange.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "base/arithmetic.hpp"
#include "comm/cpu/sum.hpp"

namespace keel {
namespace {

using Kind = Collective::Kind;

// MPI counts in ints.
constexpr std::int64_t longest_message = std::int64_t{256} << 20;
// What has just arrived should still be in the cache when it is added.
constexpr std::int64_t longest_staged_message = std::int64_t{256} << 10;

void copy_own(std::byte* to, std::byte const* from, std::int64_t bytes) {
  if (to != from && bytes > 0) std::memmove(to, from, bytes);
}

}  // namespace

Exchange::Exchange(MPI_Comm comm, Axis axis, std::span<std::byte> staging)
    : comm_(comm), axis_(axis), staging_(staging) {}

void Exchange::begin(Collective const& collective, Device const& device, ArenaRange from,
                     ArenaRange to) {
  group_.assign(collective, axis_, from, to);
  collective_ = &collective;
  from_ = device.transfer_address(from);
  to_ = device.transfer_address(to);
  switch (collective.kind) {
    case Kind::all_reduce:
    case Kind::reduce_scatter: return begin_adding();
    case Kind::all_gather:
      copy_own(to_ + group_.share(group_.self()).offset, from_, group_.share(group_.self()).bytes);
      return begin_gathering();
    case Kind::all_to_all:
      begin_moving();
      for (int member = 0; member < group_.size(); ++member) {
        Share const out = group_.share(member);
        Share const in = group_.received(member);
        if (member == group_.self()) {
          copy_own(to_ + in.offset, from_ + out.offset, out.bytes);
        } else {
          add_flow(true, member, from_ + out.offset, out.bytes);
          add_flow(false, member, to_ + in.offset, in.bytes);
        }
      }
      return;
    case Kind::send: begin_moving(); return add_flow(true, 0, from_, group_.share(0).bytes);
    case Kind::receive: begin_moving(); return add_flow(false, 0, to_, group_.share(0).bytes);
  }
}

void Exchange::begin_moving() {
  phase_ = Phase::moving;
  message_bytes_ = longest_message;
  flows_.clear();
}

void Exchange::begin_gathering() {
  begin_moving();
  Share const mine = group_.share(group_.self());
  for (int step = 1; step < group_.size(); ++step) {
    int const member = (group_.self() + step) % group_.size();
    add_flow(true, member, to_ + mine.offset, mine.bytes);
    add_flow(false, member, to_ + group_.share(member).offset, group_.share(member).bytes);
  }
}

void Exchange::begin_adding() {
  begin_moving();
  if (group_.size() == 1) return copy_own(to_, from_, group_.share(0).bytes);
  auto const room = static_cast<std::int64_t>(staging_.size()) / (2 * (group_.size() - 1));
  message_bytes_ = std::min(room / 8 * 8, longest_staged_message);
  if (message_bytes_ == 0) {
    throw std::logic_error(describe(*collective_) + " has too little staging memory");
  }
  phase_ = Phase::adding;
  added_ = 0;
  for (int step = 1; step < group_.size(); ++step) {
    int const member = (group_.self() + step) % group_.size();
    add_flow(true, member, from_ + group_.share(member).offset, group_.share(member).bytes);
    add_flow(false, member, slot(member, 0), group_.share(group_.self()).bytes, true);
  }
}

void Exchange::add_flow(bool sends, int member, std::byte* data, std::int64_t bytes, bool staged) {
  if (bytes == 0) return;
  flows_.push_back({sends, axis_.rank_at(group_.coordinate(member)), data, bytes, staged});
}

std::int64_t Exchange::bytes_of(std::int64_t message, std::int64_t bytes) const {
  return std::min(message_bytes_, bytes - message * message_bytes_);
}

std::byte* Exchange::slot(int member, std::int64_t message) const {
  int const peer = member < group_.self() ? member : member - 1;
  return staging_.data() + (2 * peer + message % 2) * message_bytes_;
}

bool Exchange::advance(Flow& flow) {
  bool moved = false;
  auto const allowed = flow.staged ? added_ + 2 : flow.done + Flow::window;
  for (; flow.posted < std::min(allowed, ceil_div(flow.bytes, message_bytes_)); ++flow.posted) {
    std::byte* const data =
        flow.data + (flow.staged ? flow.posted % 2 : flow.posted) * message_bytes_;
    auto const bytes = static_cast<int>(bytes_of(flow.posted, flow.bytes));
    MPI_Request* const request = &flow.requests[flow.posted % Flow::window];
    check_mpi(flow.sends ? MPI_Isend(data, bytes, MPI_BYTE, flow.peer, 0, comm_, request)
                         : MPI_Irecv(data, bytes, MPI_BYTE, flow.peer, 0, comm_, request));
    moved = true;
  }
  for (; flow.done < flow.posted; ++flow.done) {
    int done = 0;
    MPI_Status status;
    int const code = MPI_Test(&flow.requests[flow.done % Flow::window], &done, &status);
    if (code != MPI_ERR_TRUNCATE) check_mpi(code);
    if (code == MPI_SUCCESS && done == 0) break;
    int arrived = -1;
    if (!flow.sends && code == MPI_SUCCESS) MPI_Get_count(&status, MPI_BYTE, &arrived);
    if (!flow.sends && arrived != bytes_of(flow.done, flow.bytes)) {
      throw std::runtime_error(fmt::format("rank {} sent another number of bytes than {} expects",
                                           flow.peer, describe(*collective_)));
    }
    moved = true;
  }
  return moved;
}

bool Exchange::add_arrivals() {
  Share const mine = group_.share(group_.self());
  if (added_ == ceil_div(mine.bytes, message_bytes_)) return false;
  for (Flow const& flow : flows_) {
    if (flow.staged && flow.done == added_) return false;
  }
  auto const offset = added_ * message_bytes_;
  sources_.clear();
  for (int member = 0; member < group_.size(); ++member) {
    sources_.push_back(member == group_.self() ? from_ + mine.offset + offset
                                               : slot(member, added_));
  }
  std::byte* const sum = collective_->kind == Kind::all_reduce ? to_ + mine.offset : to_;
  sum_in_order(collective_->dtype, sources_, sum + offset,
               bytes_of(added_, mine.bytes) / size_of(collective_->dtype));
  ++added_;
  return true;
}

bool Exchange::advance() {
  if (!busy()) return false;
  bool moved = false;
  bool complete = true;
  for (Flow& flow : flows_) {
    moved |= advance(flow);
    complete &= flow.done == ceil_div(flow.bytes, message_bytes_);
  }
  bool const adding = phase_ == Phase::adding;
  if (adding && add_arrivals()) return true;
  if (!complete) return moved;
  if (adding && collective_->kind == Kind::all_reduce) {
    begin_gathering();
  } else {
    phase_ = Phase::idle;
  }
  return true;
}

std::vector<int> Exchange::awaited() const {
  std::set<int> ranks;
  for (Flow const& flow : flows_) {
    if (flow.done < flow.posted) ranks.insert(flow.peer);
  }
  return {ranks.begin(), ranks.end()};
}

}  // namespace keel
