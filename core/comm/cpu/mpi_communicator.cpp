#include <stdexcept>

#include "base/units.hpp"
#include "comm/communicator.hpp"
#include "comm/cpu/exchange.hpp"
#include "comm/patience.hpp"
#include "device/fifo.hpp"

namespace keel {
namespace {

class MpiCommunicator : public Communicator {
 public:
  MpiCommunicator(World const& world, Device& device, CommunicatorOptions const& options)
      : world_(world), own_(world.split(0)), device_(device) {
    // Two ranks share at most one axis, so the axes' messages cannot be confused.
    for (Axis const& axis : axes_through(world.rank(), world.size(), options.degrees)) {
      auto const index = streams_.size();
      ArenaRange const staging =
          index < options.staging.size() ? options.staging[index] : ArenaRange{};
      std::span const memory(device.transfer_address(staging), staging.bytes);
      streams_.push_back({Exchange(own_.handle().comm, axis, memory)});
    }
  }

  ~MpiCommunicator() override {
    for (Stream const& stream : streams_) {
      if (stream.exchange.busy()) device_.abandon();
    }
  }
  MpiCommunicator(MpiCommunicator const&) = delete;
  MpiCommunicator& operator=(MpiCommunicator const&) = delete;

  Ticket start(Collective const& collective, ArenaRange from, ArenaRange to) override {
    Stream& stream = streams_.at(collective.axis);
    stream.queue.push({&collective, from, to});
    ++stream.started;
    progress();
    return stream.started;
  }

  void progress() override {
    if (device_.strict()) return;
    for (Stream& stream : streams_) advance(stream, stream.started);
  }

  void wait(int axis, Ticket ticket) override {
    Stream& awaited = streams_.at(axis);
    if (awaited.done >= ticket) return;
    if (ticket > awaited.started)
      throw std::logic_error("a wait for a collective that never started");
    Patience patience(world_);
    bool others_too = !device_.strict();
    for (;;) {
      bool moved = advance(awaited, device_.strict() ? ticket : awaited.started);
      if (awaited.done >= ticket) return;
      for (Stream& stream : streams_) {
        if (others_too && &stream != &awaited) moved |= advance(stream, stream.started);
      }
      if (moved) {
        patience.renew();
        continue;
      }
      // The peer may itself be waiting for what strict mode holds back on another axis.
      others_too = others_too || patience.seconds() > 2e-3;
      if (!patience.pause()) report_hang(awaited);
    }
  }

  bool finished(int axis, Ticket ticket) override { return streams_.at(axis).done >= ticket; }
  void settle() override {}

 private:
  struct Job {
    Collective const* collective = nullptr;
    ArenaRange from;
    ArenaRange to;
  };
  struct Stream {
    Exchange exchange;
    Fifo<Job> queue = {};  // its front is the running one
    Ticket started = 0;
    Ticket done = 0;
  };

  /// Runs the stream until it stalls, but not beyond `last`. Says whether anything moved.
  bool advance(Stream& stream, Ticket last) {
    bool moved = false;
    while (stream.done < last) {
      Job const& job = stream.queue.front();
      if (!stream.exchange.busy())
        stream.exchange.begin(*job.collective, device_, job.from, job.to);
      if (!stream.exchange.advance()) break;
      moved = true;
      if (stream.exchange.busy()) continue;
      stream.queue.pop();
      ++stream.done;
    }
    return moved;
  }

  [[noreturn]] void report_hang(Stream const& stream) const {
    auto const peers = name_ranks(stream.exchange.awaited());
    throw std::runtime_error(
        hang_report(world_, peers + " in " + describe(*stream.queue.front().collective)));
  }

  World world_;
  World own_;  // keeps these messages apart from those of other programs
  Device& device_;
  std::vector<Stream> streams_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(World const& world, Device& device,
                                                CommunicatorOptions const& options) {
  return std::make_unique<MpiCommunicator>(world, device, options);
}

}  // namespace keel
