#include "comm/process.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <keel/error.hpp>
#include <thread>

#include "comm/mpi.hpp"
#include "comm/patience.hpp"
#include "device/host.hpp"

namespace keel {
namespace {

constexpr double default_watchdog_seconds = 1800;

int number_in(char const* variable) {
  char const* const value = std::getenv(variable);
  return value != nullptr ? std::atoi(value) : 0;
}

World copy_of_comm_world() {
  MPI_Comm comm = MPI_COMM_NULL;
  check_mpi(MPI_Comm_dup(MPI_COMM_WORLD, &comm));
  return World(std::make_shared<World::Handle>(comm));
}

HostFacts facts_of(World const& host) {
  HostFacts facts = host_facts();
  auto const mine = facts.cores.front();
  facts.cores.clear();
  facts.local_rank = host.rank();
  std::string const bytes(reinterpret_cast<char const*>(mine.data()), mine.size() * sizeof(int));
  for (auto const& theirs : host.all_gather(bytes)) {
    auto& cores = facts.cores.emplace_back(theirs.size() / sizeof(int));
    std::memcpy(cores.data(), theirs.data(), theirs.size());
  }
  return facts;
}

bool crowded(HostFacts const& facts) {
  std::vector<int> cores;
  for (auto const& some : facts.cores) cores.insert(cores.end(), some.begin(), some.end());
  std::sort(cores.begin(), cores.end());
  auto usable = static_cast<double>(std::unique(cores.begin(), cores.end()) - cores.begin());
  if (facts.quota > 0) usable = std::min(usable, facts.quota);
  return static_cast<double>(facts.cores.size()) > usable;
}

/// A failing rank tells all others so. Its tag says whether it had already heard of a failure,
/// which may well be the cause of its own.
class FailureNotices {
 public:
  explicit FailureNotices(World const& world) : comm_(world.handle().comm), rank_(world.rank()) {
    for (int round = 0; round < 32; ++round) listen();  // MPI may need a few calls to notice
    first_ = heard_ == 0;
    for (int peer = 0; peer < world.size(); ++peer) {
      if (peer == rank_) continue;
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(nullptr, 0, MPI_BYTE, peer, first_ ? first_tag : later_tag, comm_, &request);
      MPI_Request_free(&request);
    }
  }

  void listen() {
    int found = 0;
    MPI_Status status;
    while (MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, &status) == MPI_SUCCESS &&
           found != 0) {
      MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm_, MPI_STATUS_IGNORE);
      ++heard_;
      if (status.MPI_TAG == first_tag && status.MPI_SOURCE < rank_) first_ = false;
    }
  }

  int heard() const { return heard_; }
  /// Of the ranks that failed first, this is the lowest.
  bool speaks() const { return first_; }

 private:
  static constexpr int first_tag = 0;
  static constexpr int later_tag = 1;

  MPI_Comm comm_;
  int rank_;
  int heard_ = 0;
  bool first_ = false;
};

void say(std::string const& message) {
  std::fflush(nullptr);
  std::fputs((message + "\n").c_str(), stderr);
}

}  // namespace

bool has_mpi_launcher() {
  for (char const* variable : {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PMI_SIZE",
                               "MV2_COMM_WORLD_SIZE", "PALS_RANKID", "ALPS_APP_PE"}) {
    if (std::getenv(variable) != nullptr) return true;
  }
  return false;
}

Process::Process() {
  World::all().set_watchdog(default_watchdog_seconds);
  if (!has_mpi_launcher()) {
    // MPI started by itself wants a daemon and ssh, and takes its time, all for one rank.
    if (number_in("SLURM_STEP_NUM_TASKS") <= 1) return;
    // Said beforehand, since Open MPI aborts in this case. It is no refusal: some MPIs connect.
    if (number_in("SLURM_PROCID") == 0) {
      say("note: srun has set up no PMI. If MPI fails to start, pass --mpi=pmix, or use mpirun.");
    }
  }
  // On one host there is no network to look for, and looking takes most of a second.
  if (int const size = number_in("OMPI_COMM_WORLD_SIZE");
      size > 0 && size == number_in("OMPI_COMM_WORLD_LOCAL_SIZE")) {
    setenv("OMPI_MCA_pml", "ob1", 0);
  }
  int provided = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  mpi_started_ = true;
  failures_ = copy_of_comm_world();
  World const all = copy_of_comm_world();
  all.set_watchdog(default_watchdog_seconds);
  set_whole_world(all);
}

Process::~Process() {
  runtime_.reset();
  failures_ = World::self();
  set_whole_world(World::self());
  if (mpi_started_ && std::uncaught_exceptions() == 0) MPI_Finalize();
}

Runtime const& Process::runtime() {
  if (runtime_) return *runtime_;
  World const all = world();
  if (int const tasks = number_in("SLURM_STEP_NUM_TASKS");
      tasks > 1 && all.size() == 1 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) {
    throw InputError(fmt::format(
        "srun started {} tasks, but MPI sees each alone. Pass --mpi=pmix, or use mpirun.", tasks));
  }
  HostFacts const facts = facts_of(all.same_host());
  all.handle().crowded = crowded(facts);
  HostShare share = choose_share(facts);
  // Each rank plans for the others too, and scratch depends on the threads.
  auto const threads = all.all_gather(share.threads);
  if (auto const least = std::min_element(threads.begin(), threads.end()); *least < share.threads) {
    share.threads = *least;
    share.reason = fmt::format("as many as rank {} has", least - threads.begin());
  }
  all.together([&] { runtime_.emplace(share); });
  return *runtime_;
}

void Process::fail(std::string const& message, int status) {
  if (failures_.size() > 1) {
    std::signal(SIGTERM, SIG_DFL);  // so that the launcher can end this rank at once
    FailureNotices notices(failures_);
    Patience const patience(failures_);
    while (notices.heard() < failures_.size() - 1) {
      // A rank that leaves the message to another speaks only if that one has failed to abort.
      if (patience.seconds() > (notices.speaks() ? 1 : 10)) {
        say(fmt::format("rank {}: {}", failures_.rank(), message));
        failures_.abort(status);
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      notices.listen();
    }
    if (notices.speaks()) say(message);
  } else {
    say(message);
  }
  if (mpi_started_) MPI_Finalize();
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace keel
