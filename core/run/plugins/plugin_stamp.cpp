#include "run/plugins/plugin_stamp.hpp"

#include <elf.h>
#include <fmt/core.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <keel/error.hpp>

#include "base/arithmetic.hpp"

// The linker's name for the ELF header of the library that holds this code.
extern "C" __attribute__((visibility("hidden"))) Elf64_Ehdr const __ehdr_start;

namespace keel {
namespace {

class ElfFile {
 public:
  explicit ElfFile(std::filesystem::path const& file)
      : name_(file.string()), stream_(file, std::ios::binary) {
    if (!stream_) refuse(fmt::format("cannot be read: {}.", std::strerror(errno)));
    size_ = std::filesystem::file_size(file);
  }

  std::uint64_t size() const { return size_; }

  [[noreturn]] void refuse(std::string const& reason) const {
    throw InputError(fmt::format("{} {}", name_, reason));
  }

  void require(std::uint64_t offset, std::uint64_t bytes) const {
    if (offset > size_ || bytes > size_ - offset)
      refuse("is cut short or damaged. Build it again.");
  }

  template <class Record>
  Record read(std::uint64_t offset) {
    require(offset, sizeof(Record));
    Record record{};
    stream_.seekg(static_cast<std::streamoff>(offset));
    if (!stream_.read(reinterpret_cast<char*>(&record), sizeof record)) refuse("cannot be read.");
    return record;
  }

 private:
  std::string name_;
  std::ifstream stream_;
  std::uint64_t size_ = 0;
};

void collect_stamps(ElfFile& file, Elf64_Phdr const& segment, std::vector<Stamp>& stamps) {
  auto const aligned = [&](std::uint64_t at) { return round_up(at, segment.p_align == 8 ? 8 : 4); };
  StampNote const ours{};
  for (std::uint64_t at = 0; at + sizeof(Elf64_Nhdr) <= segment.p_filesz;) {
    auto const header = file.read<Elf64_Nhdr>(segment.p_offset + at);
    if (header.n_namesz == ours.name_size && header.n_type == ours.type &&
        header.n_descsz >= ours.stamp_size) {
      auto const note = file.read<StampNote>(segment.p_offset + at);
      if (std::memcmp(note.name, ours.name, ours.name_size) == 0) stamps.push_back(note.stamp);
    }
    at = aligned(aligned(at + sizeof header + header.n_namesz) + header.n_descsz);
  }
}

std::string library_name(Stamp const& stamp) {
  switch (stamp.library) {
    case Stamp::libstdcxx: return "libstdc++";
    case Stamp::libstdcxx_old_abi: return "libstdc++ with _GLIBCXX_USE_CXX11_ABI=0";
    case Stamp::libstdcxx_debug: return "libstdc++ with _GLIBCXX_DEBUG";
    case Stamp::libcxx: return "libc++";
    default: return "an unknown C++ library";
  }
}

std::string kokkos_name(Stamp const& stamp) {
  std::string backends;
  auto const add = [&](Stamp::Backend backend, char const* name) {
    if ((stamp.kokkos_backends & backend) == 0) return;
    backends += backends.empty() ? name : fmt::format(", {}", name);
  };
  add(Stamp::cuda, "CUDA");
  add(Stamp::hip, "HIP");
  add(Stamp::openmp, "OpenMP");
  add(Stamp::threads, "Threads");
  add(Stamp::serial, "Serial");
  auto const version = stamp.kokkos_version;
  return fmt::format("Kokkos {}.{}.{} ({})", version / 10000, version / 100 % 100, version % 100,
                     backends);
}

}  // namespace

bool is_elf(std::filesystem::path const& file) {
  ElfFile elf(file);
  return elf.size() >= sizeof(Elf64_Ehdr) &&
         std::memcmp(elf.read<Elf64_Ehdr>(0).e_ident, ELFMAG, SELFMAG) == 0;
}

std::vector<Stamp> read_stamps(std::filesystem::path const& file) {
  ElfFile elf(file);
  auto const header = is_elf(file) ? elf.read<Elf64_Ehdr>(0) : Elf64_Ehdr{};
  if (header.e_type != ET_DYN) {
    elf.refuse("is not a shared object. Name the .so file that the plugin's build makes.");
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != __ehdr_start.e_machine) {
    elf.refuse("was built for another kind of processor. Build it again on this machine.");
  }
  std::vector<Stamp> stamps;
  for (std::uint64_t i = 0; i < header.e_phnum; ++i) {
    auto const segment = elf.read<Elf64_Phdr>(header.e_phoff + i * sizeof(Elf64_Phdr));
    // dlopen would map a segment that the file lacks, and die of SIGBUS.
    elf.require(segment.p_offset, segment.p_filesz);
    if (segment.p_type == PT_NOTE) collect_stamps(elf, segment, stamps);
  }
  return stamps;
}

std::string stamp_mismatch(Stamp const& plugin, Stamp const& core) {
  auto const contrast = [](std::string const& theirs, std::string const& ours) {
    return fmt::format("was built for {}, but this keel uses {}", theirs, ours);
  };
  if (plugin.abi != core.abi) {
    return contrast(fmt::format("plugin ABI {}", plugin.abi), fmt::format("ABI {}", core.abi));
  }
  if (plugin.library != core.library) return contrast(library_name(plugin), library_name(core));
  bool const same_kokkos = plugin.kokkos_version == core.kokkos_version &&
                           plugin.kokkos_backends == core.kokkos_backends;
  if (plugin.kokkos_version == 0 || same_kokkos) return {};
  return contrast(kokkos_name(plugin), kokkos_name(core));
}

}  // namespace keel
