#include "store/safetensors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "data/files/json_walk.hpp"
#include "store/elements.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;

constexpr std::int64_t max_header_bytes = 100'000'000;
constexpr std::size_t max_rank = 32;

/// 0 for a dtype that the format does not have.
int bits_of_dtype(std::string const& dtype) {
  static std::map<std::string, int> const bits = {
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},
      {"I8", 8},      {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
      {"F8_E8M0", 8}, {"U16", 16},    {"I16", 16},    {"F16", 16},        {"BF16", 16},
      {"U32", 32},    {"I32", 32},    {"F32", 32},    {"U64", 64},        {"I64", 64},
      {"F64", 64},    {"C64", 64}};
  return bits.contains(dtype) ? bits.at(dtype) : 0;
}

/// Offsets come out counted from the start of the data.
class HeaderReader : public JsonVisitor {
 public:
  HeaderReader(Position where, std::map<std::string, StoredTensor>& tensors, Metadata& metadata)
      : where_(std::move(where)), tensors_(tensors), metadata_(metadata) {}

  void item(JsonPath path, JsonItem const& item) override {
    if (path.empty()) return;
    name_ = path[0].key;
    if (name_ == "__metadata__") return add_metadata(path, item);
    if (path.size() == 1) {
      require(item.kind == Kind::map, "is not an object");
      tensor_ = {};
      keys_.clear();
      range_.clear();
      return;
    }
    auto const& key = path[1].key;
    if (path.size() == 2) require(keys_.insert(key).second, "has a key twice");
    if (key == "dtype") {
      require(item.kind == Kind::text, "has a malformed dtype");
      tensor_.dtype = item.text;
    } else if (key == "shape" || key == "data_offsets") {
      auto& numbers = key == "shape" ? tensor_.shape : range_;
      require(path.size() == 2
                  ? item.kind == Kind::list
                  : item.kind == Kind::integer && item.integer >= 0 && numbers.size() < max_rank,
              "has a malformed " + key);
      if (path.size() > 2) numbers.push_back(item.integer);
    }
  }

  void close(JsonPath path) override {
    if (path.size() != 1 || name_ == "__metadata__") return;
    require(keys_.contains("shape") && range_.size() == 2, "lacks its shape or its two offsets");
    std::int64_t bits = bits_of_dtype(tensor_.dtype);
    require(bits > 0, fmt::format("has the unknown dtype '{:.20}'", tensor_.dtype));
    for (auto const length : tensor_.shape) {
      require(!__builtin_mul_overflow(bits, std::max<std::int64_t>(length, 1), &bits),
              "is impossibly large");
    }
    bits = elements(tensor_.shape) * bits_of_dtype(tensor_.dtype);
    tensor_.offset = range_[0];
    tensor_.bytes = range_[1] - range_[0];
    require(bits % 8 == 0 && bits / 8 == tensor_.bytes,
            fmt::format("has {} bytes, but {} of shape {} takes {}", tensor_.bytes, tensor_.dtype,
                        to_string(tensor_.shape), bits / 8));
    require(tensors_.emplace(name_, tensor_).second, "is there twice");
  }

 private:
  void add_metadata(JsonPath path, JsonItem const& item) {
    if (path.size() == 1)
      return require(item.kind == Kind::map || item.kind == Kind::null, "is not an object");
    require(item.kind == Kind::text, "holds something other than strings");
    require(metadata_.emplace(path[1].key, item.text).second, "has a key twice");
  }

  void require(bool condition, std::string const& fault) const {
    if (!condition)
      throw InputError(where_, fmt::format("in its header, '{:.200}' {}.", name_, fault));
  }

  Position where_;
  std::map<std::string, StoredTensor>& tensors_;
  Metadata& metadata_;
  std::string name_;
  StoredTensor tensor_;
  std::set<std::string> keys_;
  Shape range_;
};

void check_coverage(Position const& where, std::map<std::string, StoredTensor> const& tensors,
                    std::int64_t data_bytes) {
  std::vector<std::pair<std::int64_t, std::int64_t>> ranges;
  for (auto const& entry : tensors) ranges.emplace_back(entry.second.offset, entry.second.bytes);
  std::sort(ranges.begin(), ranges.end());
  std::int64_t end = 0;
  for (auto const& [offset, bytes] : ranges) {
    if (offset != end) {
      throw InputError(
          where, fmt::format("its tensors {} at byte {} of the data.",
                             offset < end ? "overlap" : "leave a gap", std::min(offset, end)));
    }
    end += bytes;
  }
  if (end == data_bytes) return;
  std::string cut;
  for (auto const& [name, tensor] : tensors) {
    if (tensor.offset <= data_bytes && data_bytes < tensor.offset + tensor.bytes)
      cut = fmt::format(" It ends within {:.200}.", name);
  }
  throw InputError(
      where, fmt::format("{}: its tensors take {} bytes, and it has {}.{}",
                         end > data_bytes ? "is cut short" : "is too long", end, data_bytes, cut));
}

std::string json_string(std::string const& text) { return to_string(Value(text)); }

}  // namespace

std::string safetensors_dtype(DType dtype) {
  switch (dtype) {
    case DType::f32: return "F32";
    case DType::bf16: return "BF16";
    case DType::f16: return "F16";
    case DType::i32: return "I32";
    case DType::f64: break;
  }
  return "F64";
}

SafetensorsReader::SafetensorsReader(std::filesystem::path const& path) : file_(File::open(path)) {
  Position const where{path.string()};
  auto const start = file_.read(0, 9);
  if (start.starts_with("version ")) {
    throw InputError(where, "is a Git LFS pointer, not the weights. Run `git lfs pull`.");
  }
  std::int64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (start[8] != '{' || length < 2) throw InputError(where, "is not a safetensors file.");
  if (length > max_header_bytes) {
    throw InputError(where, fmt::format("claims a header of {} bytes; the limit is {}.", length,
                                        max_header_bytes));
  }
  if (8 + length > file_.size()) throw InputError(where, "is cut short inside its header.");
  HeaderReader reader(where, tensors_, metadata_);
  walk_json(file_.read(8, length), where, reader);
  check_coverage(where, tensors_, file_.size() - 8 - length);
  for (auto& entry : tensors_) entry.second.offset += 8 + length;
}

std::optional<Shape> SafetensorsReader::shape(std::string const& name) const {
  auto const found = tensors_.find(name);
  return found != tensors_.end() ? std::optional(found->second.shape) : std::nullopt;
}

void SafetensorsReader::read(std::string const& name, std::int64_t first,
                             std::span<float> to) const {
  auto const found = tensors_.find(name);
  auto const dtype = found != tensors_.end() ? found->second.dtype : "F32";
  for (auto const known : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
    if (dtype != safetensors_dtype(known)) continue;
    return read_as_floats(known, first, to, [&](std::int64_t at, auto bytes) {
      read_bytes(name, at * size_of(known), bytes.data(), std::ssize(bytes));
    });
  }
  throw InputError(
      {file_.path().string()},
      fmt::format("the tensor {} is {}. Keel reads weights in fp32, bf16 and fp16.", name, dtype));
}

void SafetensorsReader::read_bytes(std::string const& name, std::int64_t offset, void* to,
                                   std::int64_t bytes) const {
  auto const found = tensors_.find(name);
  if (found == tensors_.end())
    throw InputError({file_.path().string()}, fmt::format("has no tensor {}.", name));
  if (offset < 0 || bytes < 0 || offset > found->second.bytes - bytes) {
    throw InputError({file_.path().string()},
                     fmt::format("the tensor {} has {} bytes, too few to read {} from {} on.", name,
                                 found->second.bytes, bytes, offset));
  }
  file_.read(found->second.offset + offset, to, bytes);
}

std::string safetensors_header(std::vector<TensorEntry> const& tensors, Metadata const& metadata) {
  auto labelled = metadata;
  labelled.try_emplace("format", "pt");  // older Transformers refuse a file without it
  std::string json = R"({"__metadata__":{)";
  for (auto const& [key, value] : labelled)
    json += json_string(key) + ":" + json_string(value) + ",";
  json.back() = '}';
  std::int64_t begin = 0;
  for (auto const& tensor : tensors) {
    auto const end = begin + elements(tensor.shape) * size_of(tensor.dtype);
    json += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                        json_string(tensor.name), safetensors_dtype(tensor.dtype),
                        to_string(tensor.shape), begin, end);
    begin = end;
  }
  json += '}';
  json.resize((json.size() + 7) / 8 * 8, ' ');
  if (std::ssize(json) > max_header_bytes) {
    throw InputError(
        fmt::format("{} tensors are too many for one safetensors file.", tensors.size()));
  }
  std::uint64_t const length = json.size();
  return std::string(reinterpret_cast<char const*>(&length), sizeof length) + json;
}

SafetensorsWriter::SafetensorsWriter(std::filesystem::path const& path,
                                     std::vector<TensorEntry> const& tensors,
                                     Metadata const& metadata)
    : file_(File::create(path)) {
  auto const header = safetensors_header(tensors, metadata);
  size_ = std::ssize(header);
  for (auto const& tensor : tensors) size_ += elements(tensor.shape) * size_of(tensor.dtype);
  append(header.data(), std::ssize(header));
}

void SafetensorsWriter::append(void const* data, std::int64_t bytes) {
  file_.write(written_, data, bytes);
  written_ += bytes;
}

void SafetensorsWriter::append(std::span<float const> values, Format format) {
  write_floats_as(format, values,
                  [&](std::int64_t, auto bytes) { append(bytes.data(), std::ssize(bytes)); });
}

void SafetensorsWriter::finish() {
  if (written_ != size_) {
    throw std::logic_error(
        fmt::format("{} got {} of its {} bytes", file_.path().string(), written_, size_));
  }
  file_.sync();
}

}  // namespace keel
