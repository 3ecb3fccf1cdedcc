#include "comm/cuda/nccl_communicator.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

#include "base/units.hpp"
#include "comm/cuda/nccl_calls.hpp"
#include "comm/cuda/nccl_teams.hpp"
#include "comm/patience.hpp"
#include "device/cuda/handles.hpp"

namespace keel::cuda {
namespace {

class NcclCommunicator : public Communicator {
 public:
  NcclCommunicator(World const& world, Device& device, CommunicatorOptions const& options,
                   LastResort const& last_resort)
      : world_(world),
        device_(device),
        axes_(axes_through(world.rank(), world.size(), options.degrees)),
        teams_(world, axes_, options, last_resort.give_up),
        lanes_(axes_.size()),
        stillness_(world) {
    int gpu = 0;
    check(cudaGetDevice(&gpu), "find the current GPU");
    if (world.size() > 1)
      guard_ = std::thread([this, gpu, last_resort] { guard(gpu, last_resort); });
  }

  ~NcclCommunicator() override {
    {
      std::lock_guard const lock(mutex_);
      closing_ = true;
    }
    closed_.notify_all();
    if (guard_.joinable()) guard_.join();
    if (std::uncaught_exceptions() > 0 || !drained()) {
      teams_.abort();
      device_.abandon();
    }
  }
  NcclCommunicator(NcclCommunicator const&) = delete;
  NcclCommunicator& operator=(NcclCommunicator const&) = delete;

  Ticket start(Collective const& collective, ArenaRange from, ArenaRange to) override {
    Lane& lane = lanes_.at(collective.axis);
    group_.assign(collective, axes_[collective.axis], from, to);
    ncclComm_t comm = teams_.find(collective, group_);
    inputs_ready_.record(compute_);
    inputs_ready_.hold(lane.stream);
    // NCCL may block, so the guard has to know of the collective first.
    Flight& flight = take_off(lane, collective);
    enqueue({collective, group_, comm, lane.stream, device_.address(from), device_.address(to)});
    flight.end.record(lane.stream);
    std::lock_guard const lock(mutex_);
    return ++lane.enqueued;
  }

  void progress() override {}

  void wait(int axis, Ticket ticket) override {
    std::lock_guard const lock(mutex_);
    Lane& lane = lanes_.at(axis);
    if (ticket > lane.done) lane.flight(ticket).end.hold(compute_);
    lane.awaited = std::max(lane.awaited, ticket);
  }

  bool finished(int axis, Ticket ticket) override {
    std::lock_guard const lock(mutex_);
    note_finished();
    return lanes_.at(axis).done >= ticket;
  }

  void settle() override {
    for (Patience const patience(world_);; patience.pause()) {
      std::lock_guard const lock(mutex_);
      throw_any_trouble();
      if (std::all_of(lanes_.begin(), lanes_.end(),
                      [](Lane const& lane) { return lane.done >= lane.awaited; }))
        return;
    }
  }

 private:
  struct Flight {
    Collective const* collective = nullptr;
    Event end;
  };
  /// One axis. Tickets up to `done` have finished, and up to `enqueued` have their event.
  struct Lane {
    Stream stream{true};
    std::deque<Flight> flights;  // from `first` on; reused whenever all have finished
    Ticket first = 1;
    Ticket started = 0;
    Ticket enqueued = 0;
    Ticket awaited = 0;
    Ticket done = 0;

    Flight& flight(Ticket ticket) { return flights.at(ticket - first); }
  };

  bool idle() const {
    return std::all_of(lanes_.begin(), lanes_.end(),
                       [](Lane const& lane) { return lane.done == lane.started; });
  }

  bool drained() noexcept {
    try {
      note_finished();
    } catch (std::exception const&) {
      return false;
    }
    return idle();
  }

  Flight& take_off(Lane& lane, Collective const& collective) {
    std::lock_guard const lock(mutex_);
    if (idle()) stillness_ = Patience(world_);
    if (lane.done == lane.started) lane.first = lane.started + 1;
    if (++lane.started - lane.first == std::ssize(lane.flights)) lane.flights.emplace_back();
    Flight& flight = lane.flight(lane.started);
    flight.collective = &collective;
    return flight;
  }

  void note_finished() {
    for (Lane& lane : lanes_) {
      while (lane.done < lane.enqueued && lane.flight(lane.done + 1).end.reached()) {
        ++lane.done;
        stillness_.renew();
      }
    }
  }

  void throw_any_trouble() {
    check(teams_.background_error());
    note_finished();
    if (idle() || !stillness_.exhausted()) return;
    std::string awaited;
    for (Lane& lane : lanes_) {
      if (lane.done == lane.started) continue;
      Collective const& collective = *lane.flight(lane.done + 1).collective;
      awaited += fmt::format("{}{} in {}", awaited.empty() ? "" : ", and ",
                             name_ranks(peers_of(collective)), describe(collective));
    }
    throw std::runtime_error(hang_report(world_, awaited));
  }

  std::vector<int> peers_of(Collective const& collective) const {
    Axis const& axis = axes_[collective.axis];
    auto const& members = collective.members;
    std::vector<int> ranks;
    for (int at = 0; at < axis.degree; ++at) {
      bool const member = members.empty() || std::binary_search(members.begin(), members.end(), at);
      if (member && at != axis.coordinate) ranks.push_back(axis.rank_at(at));
    }
    return ranks;
  }

  /// Behind a stuck collective the main thread can block inside CUDA, and never get to `settle`.
  /// Then this one has to end the process.
  void guard(int gpu, LastResort const& last_resort) {
    constexpr std::chrono::duration<double> between_looks(0.1);
    static_assert(between_looks.count() < Patience::longest_gap / 2, "the watchdog would run slow");
    cudaSetDevice(gpu);
    std::unique_lock lock(mutex_);
    for (int troubled = 0; !closed_.wait_for(lock, between_looks, [&] { return closing_; });) {
      try {
        throw_any_trouble();
        troubled = 0;
      } catch (std::exception const& error) {
        if (++troubled * between_looks.count() < last_resort.grace_seconds) continue;
        return last_resort.give_up(fmt::format("rank {}: {}", world_.rank(), error.what()));
      }
    }
  }

  World world_;
  Device& device_;
  std::vector<Axis> axes_;
  NcclTeams teams_;
  cudaStream_t compute_ = kernel_stream();
  Event inputs_ready_;
  Group group_;

  std::mutex mutex_;  // for all that follows
  std::deque<Lane> lanes_;
  Patience stillness_;
  bool closing_ = false;
  std::condition_variable closed_;
  std::thread guard_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(World const& world, Device& device,
                                                     CommunicatorOptions const& options,
                                                     LastResort const& last_resort) {
  return std::make_unique<NcclCommunicator>(world, device, options, last_resort);
}

}  // namespace keel::cuda
