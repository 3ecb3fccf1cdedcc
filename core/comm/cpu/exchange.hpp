#pragma once

#include <array>
#include <span>
#include <vector>

#include "comm/group.hpp"
#include "comm/mpi.hpp"

namespace keel {

/// Carries out the collectives of one axis, one at a time, as sends and receives that never block.
/// Each member adds up its own share, so a sum's order is that of the members.
class Exchange {
 public:
  Exchange(MPI_Comm comm, Axis axis, std::span<std::byte> staging);

  void begin(Collective const& collective, Device const& device, ArenaRange from, ArenaRange to);
  /// Does what can be done now, and says whether that was anything.
  bool advance();
  bool busy() const { return phase_ != Phase::idle; }

  /// The ranks that the running collective is waiting for.
  std::vector<int> awaited() const;

 private:
  /// The bytes that go to, or come from, one peer, cut into messages.
  struct Flow {
    static constexpr std::int64_t window = 32;

    bool sends = false;
    int peer = 0;
    std::byte* data = nullptr;
    std::int64_t bytes = 0;
    bool staged = false;  // its messages take turns in two slots, instead of lying end to end
    std::int64_t posted = 0;
    std::int64_t done = 0;
    std::array<MPI_Request, window> requests = {};
  };
  enum class Phase { idle, adding, moving };

  void begin_adding();
  void begin_gathering();
  void begin_moving();
  void add_flow(bool sends, int member, std::byte* data, std::int64_t bytes, bool staged = false);
  std::int64_t bytes_of(std::int64_t message, std::int64_t bytes) const;
  std::byte* slot(int member, std::int64_t message) const;
  bool advance(Flow& flow);
  bool add_arrivals();

  MPI_Comm comm_;
  Axis axis_;
  std::span<std::byte> staging_;

  Collective const* collective_ = nullptr;
  Group group_;
  std::byte* from_ = nullptr;
  std::byte* to_ = nullptr;
  Phase phase_ = Phase::idle;
  std::int64_t message_bytes_ = 0;
  std::int64_t added_ = 0;  // messages of this rank's share
  std::vector<Flow> flows_;
  std::vector<std::byte const*> sources_;
};

}  // namespace keel
