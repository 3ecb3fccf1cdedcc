#pragma once

#include <cstdint>
#include <string_view>

namespace keel {

/// What a plugin's binary must have in common with the `keel` that loads it.
struct Stamp {
  /// Rises whenever a public header changes so that plugins must be compiled again.
  static constexpr std::uint32_t current_abi = 6;
  enum Backend : std::uint32_t { serial = 1, openmp = 2, threads = 4, cuda = 8, hip = 16 };
  enum Library : std::uint32_t { libstdcxx = 1, libstdcxx_old_abi, libstdcxx_debug, libcxx };

  std::uint32_t abi = 0;
  std::uint32_t library = 0;
  std::uint32_t kokkos_version = 0;  // 0: no use of Kokkos, so any build of Keel will do
  std::uint32_t kokkos_backends = 0;
};

/// An ELF note, which the loader can read without running any of the plugin's code.
struct StampNote {
  std::uint32_t name_size = 5;
  std::uint32_t stamp_size = sizeof(Stamp);
  std::uint32_t type = 1;
  char name[8] = "Keel";
  Stamp stamp;
};

namespace detail {

#if defined(_LIBCPP_VERSION)
constexpr std::uint32_t cxx_library = Stamp::libcxx;
#elif defined(_GLIBCXX_DEBUG)
constexpr std::uint32_t cxx_library = Stamp::libstdcxx_debug;
#elif _GLIBCXX_USE_CXX11_ABI
constexpr std::uint32_t cxx_library = Stamp::libstdcxx;
#else
constexpr std::uint32_t cxx_library = Stamp::libstdcxx_old_abi;
#endif

// These two get what a macro of Kokkos's expands to, which is its own name if it is not defined.
constexpr std::uint32_t if_defined(std::string_view expansion, std::uint32_t value) {
  return expansion.starts_with("KOKKOS") ? 0 : value;
}

constexpr std::uint32_t number_or_zero(std::string_view expansion) {
  std::uint32_t number = 0;
  for (char const digit : expansion) number = number * 10 + static_cast<std::uint32_t>(digit - '0');
  return if_defined(expansion, number);
}

}  // namespace detail
}  // namespace keel

#define KEEL_DETAIL_QUOTE(...) #__VA_ARGS__
#define KEEL_DETAIL_EXPANSION(macro) KEEL_DETAIL_QUOTE(macro)
#define KEEL_DETAIL_BACKEND(macro, bit) \
  ::keel::detail::if_defined(KEEL_DETAIL_QUOTE(macro), ::keel::Stamp::bit)

/// The stamp of the code at the place of use. It sees Kokkos only if that was included before, so
/// a plugin without kernels needs none of Kokkos's headers.
#define KEEL_STAMP                                                             \
  ::keel::Stamp {                                                              \
    ::keel::Stamp::current_abi, ::keel::detail::cxx_library,                   \
        ::keel::detail::number_or_zero(KEEL_DETAIL_EXPANSION(KOKKOS_VERSION)), \
        KEEL_DETAIL_BACKEND(KOKKOS_ENABLE_SERIAL, serial) |                    \
            KEEL_DETAIL_BACKEND(KOKKOS_ENABLE_OPENMP, openmp) |                \
            KEEL_DETAIL_BACKEND(KOKKOS_ENABLE_THREADS, threads) |              \
            KEEL_DETAIL_BACKEND(KOKKOS_ENABLE_CUDA, cuda) |                    \
            KEEL_DETAIL_BACKEND(KOKKOS_ENABLE_HIP, hip)                        \
  }

/// Leaves a stamp in this object file. The loader checks every one that a plugin holds.
#define KEEL_STAMP_NOTE(variable)             \
  __attribute__((section(".note.keel"), used, \
                 aligned(4))) static constexpr ::keel::StampNote variable = {.stamp = KEEL_STAMP}
