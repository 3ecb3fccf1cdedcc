#include "data/files/array_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <keel/error.hpp>
#include <keel/half.hpp>
#include <vector>

namespace keel {
namespace {

static_assert(std::endian::native == std::endian::little);

using namespace std::string_view_literals;

constexpr auto npy_magic = "\x93NUMPY"sv;
constexpr std::int64_t max_npy_header = 1 << 16;
constexpr std::int64_t megatron_header = 34;

[[noreturn]] void fail(File const& file, std::string const& message) {
  throw InputError({file.path().string()}, message);
}

template <class T>
T read_number(File const& file, std::int64_t offset) {
  T number{};
  file.read(offset, &number, sizeof number);
  return number;
}

template <class T>
void widen(char const* bytes, std::span<double> to) {
  for (double& value : to) {
    T element;
    std::memcpy(&element, bytes, sizeof element);
    bytes += sizeof element;
    value = static_cast<double>(element);
  }
}

template <class One, class Two, class Four, class Eight>
void widen_by_size(int size, char const* bytes, std::span<double> to) {
  auto const convert = size == 1   ? widen<One>
                       : size == 2 ? widen<Two>
                       : size == 4 ? widen<Four>
                                   : widen<Eight>;
  convert(bytes, to);
}

/// Checks that the file ends where the data does.
Array make_array(File file, std::int64_t offset, ElementType type, Shape shape) {
  auto bytes = std::int64_t{type.bytes};
  for (auto const length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, std::max<std::int64_t>(length, 1), &bytes)) {
      fail(file, fmt::format("its header gives the impossible shape {}.", to_string(shape)));
    }
  }
  bytes = elements(shape) * type.bytes;
  if (file.size() - offset != bytes) {
    fail(file, fmt::format("should hold {} values in {} bytes, but has {}. It is {}.",
                           elements(shape), bytes, std::max<std::int64_t>(file.size() - offset, 0),
                           file.size() - offset < bytes ? "cut short" : "damaged"));
  }
  auto name = file.path().string();
  auto const stamp = stamp_of(name);
  return {std::move(name),
          Blob::reading(std::move(file)),
          offset,
          type,
          std::move(shape),
          false,
          stamp};
}

/// What follows `key` in the header's Python dictionary.
std::string_view npy_entry(File const& file, std::string_view header, std::string_view key) {
  auto const at =
      header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
  if (at == std::string_view::npos) fail(file, fmt::format("its header has no '{}'.", key));
  return header.substr(at);
}

ElementType npy_type(File const& file, std::string_view entry) {
  auto const name = entry.substr(0, entry.find_first_of("'\""));
  for (std::string_view const known :
       {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
    if (name.size() == 3 && name.ends_with(known) && name.find_first_of("<>|=") == 0) {
      return {known[0] == 'b' ? 'u' : known[0], known[1] - '0', name[0] == '>'};
    }
  }
  fail(file,
       fmt::format("has the dtype '{:.20}'. Save a plain array of integers or floats.", name));
}

Shape npy_shape(File const& file, std::string_view entry) {
  Shape shape;
  for (std::size_t at = 1; entry.starts_with('(') && shape.size() <= 32;) {
    at = entry.find_first_not_of(", L", at);
    if (at == std::string_view::npos) break;
    if (entry[at] == ')') return shape;
    auto const parsed =
        std::from_chars(&entry[at], entry.data() + entry.size(), shape.emplace_back());
    if (parsed.ec != std::errc()) break;
    at = parsed.ptr - entry.data();
  }
  fail(file, "its header has a malformed shape.");
}

Array open_npy(File file) {
  auto const version = read_number<std::uint8_t>(file, 6);
  if (version < 1 || version > 3)
    fail(file, fmt::format("has the unknown .npy version {}.", version));
  std::int64_t const start = version == 1 ? 10 : 12;
  std::int64_t const length =
      version == 1 ? read_number<std::uint16_t>(file, 8) : read_number<std::uint32_t>(file, 8);
  if (length > max_npy_header) {
    fail(file, fmt::format("has a header of {} bytes; the limit is {}.", length, max_npy_header));
  }
  auto const header = file.read(start, length);
  auto const type = npy_type(file, npy_entry(file, header, "descr"));
  auto const shape = npy_shape(file, npy_entry(file, header, "shape"));
  bool const fortran = npy_entry(file, header, "fortran_order").starts_with("True");
  if (shape.empty()) fail(file, "holds one number, not an array.");
  auto array = make_array(std::move(file), start + length, type, shape);
  array.column_major = fortran && shape.size() > 1;
  return array;
}

Array open_megatron(File file, File const& index) {
  if (index.read(0, 9) != "MMIDIDX\0\0"sv || read_number<std::uint64_t>(index, 9) != 1) {
    fail(index, "is not a Megatron index of version 1.");
  }
  constexpr std::array<ElementType, 8> types = {
      {{'u', 1}, {'i', 1}, {'i', 2}, {'i', 4}, {'i', 8}, {'f', 8}, {'f', 4}, {'u', 2}}};
  auto const code = read_number<std::uint8_t>(index, 17);
  if (code < 1 || code > types.size()) fail(index, fmt::format("has the unknown dtype {}.", code));
  auto const type = types[code - 1];
  auto const sequences = read_number<std::int64_t>(index, 18);
  auto const documents = read_number<std::int64_t>(index, 26);
  auto const room = index.size() - megatron_header;
  if (sequences < 0 || documents < 0 || sequences > room / 12 ||
      documents > (room - sequences * 12) / 8) {
    fail(index, fmt::format("is cut short: it has no room for its {} sequences.", sequences));
  }
  std::int64_t tokens = 0;
  for (std::int64_t first = 0; first < sequences; first += 1 << 16) {
    auto const count = std::min<std::int64_t>(1 << 16, sequences - first);
    std::vector<std::int32_t> lengths(count);
    std::vector<std::int64_t> starts(count);
    index.read(megatron_header + first * 4, lengths.data(), count * 4);
    index.read(megatron_header + sequences * 4 + first * 8, starts.data(), count * 8);
    for (std::int64_t i = 0; i < count; ++i) {
      if (lengths[i] < 0 || starts[i] != tokens * type.bytes) {
        fail(index,
             fmt::format("sequence {} does not start where the one before it ends.", first + i));
      }
      tokens += lengths[i];
    }
  }
  auto array = make_array(std::move(file), 0, type, {tokens});
  array.index_file = index.path().string();
  return array;
}

Array open_bin(File file) {
  auto const magic = file.size() >= 12 ? read_number<std::int32_t>(file, 0) : 0;
  if (magic == 20240520 || magic == 20240801) {
    bool const wide = magic == 20240801;
    auto const version = read_number<std::int32_t>(file, 4);
    if (version != (wide ? 7 : 1))
      fail(file, fmt::format("has the unknown llm.c version {}.", version));
    std::int64_t const tokens = read_number<std::int32_t>(file, 8);
    return make_array(std::move(file), 1024, {'u', wide ? 4 : 2}, {tokens});
  }
  auto const size = file.size();
  if (size % 2 != 0) {
    fail(file,
         fmt::format("has no header and no .idx, so it should hold 16-bit ids, but its {} bytes "
                     "are an odd number.",
                     size));
  }
  return make_array(std::move(file), 0, {'u', 2}, {size / 2});
}

}  // namespace

void Array::read_stored(std::int64_t first, std::span<double> to) const {
  std::vector<char> bytes(to.size() * type.bytes);
  blob.read(offset + first * type.bytes, bytes.data(), std::ssize(bytes));
  for (auto at = bytes.begin(); type.big_endian && at != bytes.end(); at += type.bytes) {
    std::reverse(at, at + type.bytes);
  }
  using namespace std;
  auto const convert = type.kind == 'f'   ? widen_by_size<uint8_t, Float16, float, double>
                       : type.kind == 'u' ? widen_by_size<uint8_t, uint16_t, uint32_t, uint64_t>
                                          : widen_by_size<int8_t, int16_t, int32_t, int64_t>;
  convert(type.bytes, bytes.data(), to);
}

void Array::read(std::int64_t first, std::span<double> to) const {
  if (!column_major) read_stored(first, to);
  for (std::size_t i = 0; column_major && i < to.size(); ++i) {
    auto rest = first + static_cast<std::int64_t>(i);
    std::int64_t stored = 0;
    for (auto length = shape.rbegin(); length != shape.rend(); ++length) {
      stored = stored * *length + rest % *length;
      rest /= *length;
    }
    read_stored(stored, to.subspan(i, 1));
  }
  // A file that has only been moved or removed is still read as it was.
  if (auto const now = stamp ? stamp_of(name) : std::nullopt; now && now != stamp) {
    throw InputError({name},
                     "has changed during the run. Put it back to carry on, or pass "
                     "--resume-changed to train on it as it is now.");
  }
}

std::string Array::describe_index(std::int64_t stored) const {
  Shape index(shape.size());
  for (std::size_t i = 0; i < shape.size(); ++i) {
    auto const dim = column_major ? i : shape.size() - 1 - i;
    index[dim] = stored % shape[dim];
    stored /= shape[dim];
  }
  return to_string(index);
}

Array open_array(std::filesystem::path const& path) {
  auto file = File::open(path);
  if (file.size() >= 6 && file.read(0, 6) == npy_magic) return open_npy(std::move(file));
  if (path.extension() != ".bin") fail(file, "is not a .npy file. Write it with numpy.save.");
  auto const index = std::filesystem::path(path).replace_extension(".idx");
  if (std::filesystem::exists(index)) return open_megatron(std::move(file), File::open(index));
  return open_bin(std::move(file));
}

void for_each_document_start(Array const& array, std::function<void(std::int64_t)> const& visit) {
  constexpr std::int64_t block = 1 << 13;
  auto const index = File::open(array.index_file);
  auto const sequences = read_number<std::int64_t>(index, 18);
  auto const documents = read_number<std::int64_t>(index, 26);
  auto const numbers = [&](std::int64_t table, std::int64_t first, std::int64_t end) {
    std::vector<std::int64_t> values(std::min(block, end - first));
    index.read(megatron_header + table + first * 8, values.data(), std::ssize(values) * 8);
    return values;
  };
  std::vector<std::int64_t> pointers;  // in bytes, of the sequences from `pointed` on
  std::int64_t pointed = 0;
  std::int64_t previous = 0;
  for (std::int64_t first = 0; first < documents; first += block) {
    for (auto const sequence : numbers(sequences * 12, first, documents)) {
      if (sequence < previous || sequence > sequences) {
        fail(index, fmt::format("has a document that starts at sequence {}, after one at {}, and "
                                "has {} sequences. It is damaged.",
                                sequence, previous, sequences));
      }
      previous = sequence;
      if (sequence == sequences) continue;
      if (sequence >= pointed + std::ssize(pointers)) {
        pointed = sequence;
        pointers = numbers(sequences * 4, pointed, sequences);
      }
      visit(pointers[sequence - pointed] / array.type.bytes);
    }
  }
}

std::string pack_ids(std::span<std::int32_t const> ids, int width) {
  std::string bytes(ids.size() * width, '\0');
  auto out = bytes.begin();
  for (auto const id : ids) {
    for (int i = 0; i < width; ++i) *out++ = static_cast<char>(id >> (8 * i));
  }
  return bytes;
}

std::string npy_header(ElementType type, std::int64_t count) {
  constexpr char length = 128 - 10;
  auto const entries = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({},), }}",
                                   type.kind, type.bytes, count);
  return std::string(npy_magic) + std::string{1, 0, length, 0} +
         fmt::format("{:<{}}\n", entries, length - 1);
}

}  // namespace keel
