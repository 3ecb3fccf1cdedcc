#pragma once

#include <keel/format.hpp>
#include <map>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "store/tensor_source.hpp"

namespace keel {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string dtype;  // as the format spells it, such as "BF16"
  Shape shape;
  std::int64_t offset = 0;  // from the start of the file
  std::int64_t bytes = 0;
};

std::string safetensors_dtype(DType dtype);

/// Reads parts of a safetensors file. A malformed or cut file is an InputError on opening.
class SafetensorsReader : public TensorSource {
 public:
  explicit SafetensorsReader(std::filesystem::path const& path);

  std::map<std::string, StoredTensor> const& tensors() const { return tensors_; }
  Metadata const& metadata() const { return metadata_; }
  File const& file() const { return file_; }

  std::optional<Shape> shape(std::string const& name) const override;
  /// Converts from F32, BF16, F16 or F64.
  void read(std::string const& name, std::int64_t first, std::span<float> to) const override;
  /// A tensor's bytes as they are, from `offset` within it.
  void read_bytes(std::string const& name, std::int64_t offset, void* to, std::int64_t bytes) const;

 private:
  File file_;
  std::map<std::string, StoredTensor> tensors_;
  Metadata metadata_;
};

struct TensorEntry {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
};

/// All that precedes the data in a file of these tensors.
std::string safetensors_header(std::vector<TensorEntry> const& tensors,
                               Metadata const& metadata = {});

/// Writes a safetensors file front to back: the tensors' data follows in the order declared, in
/// parts of any size. A failed write throws a std::system_error that names the file.
class SafetensorsWriter {
 public:
  SafetensorsWriter(std::filesystem::path const& path, std::vector<TensorEntry> const& tensors,
                    Metadata const& metadata = {});

  void append(void const* data, std::int64_t bytes);
  /// Converts on the way.
  void append(std::span<float const> values, Format format);

  /// Checks that all data came, and syncs.
  void finish();

 private:
  File file_;
  std::int64_t written_ = 0;
  std::int64_t size_ = 0;
};

}  // namespace keel
