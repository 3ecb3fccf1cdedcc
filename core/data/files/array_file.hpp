#pragma once

#include <functional>
#include <keel/tensor.hpp>
#include <span>
#include <string>

#include "base/file_stamp.hpp"
#include "data/sources/blob.hpp"

namespace keel {

/// As NumPy describes it.
struct ElementType {
  char kind = 'i';  // 'i' signed, 'u' unsigned or 'f' floating
  int bytes = 4;
  bool big_endian = false;
};

/// Numbers on disk, or ids that were tokenized into a blob.
struct Array {
  std::string name;
  Blob blob;
  std::int64_t offset = 0;
  ElementType type = {};
  Shape shape = {};
  bool column_major = false;
  std::optional<FileStamp> stamp = {};  // of a user's file, when it was opened
  std::string index_file = {};          // the path of its Megatron .idx, if it has one

  /// Elements from `first` on, in row-major order. It is an InputError if the file has changed.
  void read(std::int64_t first, std::span<double> to) const;
  /// The same in the order stored, which is quick for either.
  void read_stored(std::int64_t first, std::span<double> to) const;
  /// "[3, 17]", for the element stored at that place.
  std::string describe_index(std::int64_t stored) const;
};

/// Opens a .npy, or a .bin: Megatron's if an .idx lies beside it, else llm.c's if it has that
/// header, else nanoGPT's bare 16-bit ids.
Array open_array(std::filesystem::path const& path);

/// The token at which each document of an array with an index starts, in order.
void for_each_document_start(Array const& array, std::function<void(std::int64_t)> const& visit);

/// Ids as unsigned numbers of `width` bytes.
std::string pack_ids(std::span<std::int32_t const> ids, int width);

/// The start of a one-dimensional .npy file. Its length does not depend on `count`.
std::string npy_header(ElementType type, std::int64_t count);

}  // namespace keel
