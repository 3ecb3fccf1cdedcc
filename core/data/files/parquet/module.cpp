// The only file that includes Apache Arrow. It becomes libkeel-parquet.so.

#include <arrow/api.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <fmt/core.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <algorithm>
#include <cmath>

#include "data/files/byte_reader.hpp"
#include "data/files/parquet_reader.hpp"

namespace keel {
namespace {

using Type = arrow::Type;

constexpr std::int64_t rows_in_batch = 128;
constexpr std::int64_t max_memory = std::int64_t{1} << 30;

/// Writes one row as JSON.
class RowWriter {
 public:
  explicit RowWriter(Passage& row) : row_(row), json_(row.text) {}

  void object(arrow::FieldVector const& fields, arrow::ArrayVector const& columns,
              std::int64_t at) {
    json_ += '{';
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (i > 0) json_ += ',';
      append_json_string(json_, fields[i]->name());
      json_ += ':';
      value(*columns[i], at);
    }
    json_ += '}';
  }

 private:
  template <class Array>
  static Array const& as(arrow::Array const& array) {
    return static_cast<Array const&>(array);
  }

  template <class Array>
  void integer(arrow::Array const& array, std::int64_t at) {
    json_ += std::to_string(as<Array>(array).Value(at));
  }

  /// JSON has no NaN, by which pandas means a missing value.
  void number(double value) {
    auto const text = std::isfinite(value) ? fmt::format("{}", value) : "null";
    json_ += text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }

  template <class Array>
  void text(arrow::Array const& array, std::int64_t at) {
    append_json_string(json_, as<Array>(array).GetView(at));
  }

  template <class Array>
  void list(arrow::Array const& array, std::int64_t at) {
    auto const& lists = as<Array>(array);
    json_ += '[';
    for (std::int64_t i = 0; i < lists.value_length(at); ++i) {
      if (i > 0) json_ += ',';
      value(*lists.values(), lists.value_offset(at) + i);
    }
    json_ += ']';
  }

  void extension(arrow::ExtensionArray const& array, std::int64_t at) {
    auto const& stored = *array.storage();
    if (array.extension_type()->extension_name() != "arrow.json" ||
        stored.type_id() != Type::STRING) {
      return value(stored, at);
    }
    json_ += as<arrow::StringArray>(stored).GetView(at);
  }

  void value(arrow::Array const& array, std::int64_t at) {
    check_row_size(json_.size(), row_.where);
    if (array.IsNull(at)) {
      json_ += "null";
      return;
    }
    switch (array.type_id()) {
      case Type::BOOL: json_ += as<arrow::BooleanArray>(array).Value(at) ? "true" : "false"; return;
      case Type::INT8: return integer<arrow::Int8Array>(array, at);
      case Type::INT16: return integer<arrow::Int16Array>(array, at);
      case Type::INT32: return integer<arrow::Int32Array>(array, at);
      case Type::INT64: return integer<arrow::Int64Array>(array, at);
      case Type::UINT8: return integer<arrow::UInt8Array>(array, at);
      case Type::UINT16: return integer<arrow::UInt16Array>(array, at);
      case Type::UINT32: return integer<arrow::UInt32Array>(array, at);
      case Type::UINT64: return integer<arrow::UInt64Array>(array, at);
      case Type::FLOAT: return number(as<arrow::FloatArray>(array).Value(at));
      case Type::DOUBLE: return number(as<arrow::DoubleArray>(array).Value(at));
      case Type::STRING: return text<arrow::StringArray>(array, at);
      case Type::LARGE_STRING: return text<arrow::LargeStringArray>(array, at);
      case Type::STRING_VIEW: return text<arrow::StringViewArray>(array, at);
      case Type::LIST: return list<arrow::ListArray>(array, at);
      case Type::LARGE_LIST: return list<arrow::LargeListArray>(array, at);
      case Type::FIXED_SIZE_LIST: return list<arrow::FixedSizeListArray>(array, at);
      case Type::EXTENSION: return extension(as<arrow::ExtensionArray>(array), at);
      case Type::STRUCT:
        return object(array.type()->fields(), as<arrow::StructArray>(array).fields(), at);
      case Type::DICTIONARY: {
        auto const& codes = as<arrow::DictionaryArray>(array);
        return value(*codes.dictionary(), codes.GetValueIndex(at));
      }
      default:
        // A column of dates or bytes does no harm until it is used, and then this fits no field.
        json_ += R"({"unsupported Parquet type":)";
        append_json_string(json_, array.type()->name());
        json_ += '}';
    }
  }

  Passage const& row_;
  std::string& json_;
};

class ParquetReader : public RowReader {
 public:
  explicit ParquetReader(std::string const& path)
      : where_{path}, file_bytes_(File::open(path).size()) {
    guarded([&] {
      // Without a buffered stream, each column of a whole row group would be in memory.
      parquet::ReaderProperties properties(&pool_);
      properties.enable_buffered_stream();
      properties.set_page_checksum_verification(true);
      parquet::ArrowReaderProperties conversion;
      conversion.set_batch_size(rows_in_batch);
      conversion.set_pre_buffer(false);
      parquet::arrow::FileReaderBuilder builder;
      PARQUET_THROW_NOT_OK(builder.OpenFile(path, false, properties));
      PARQUET_ASSIGN_OR_THROW(file_, builder.memory_pool(&pool_)->properties(conversion)->Build());
      PARQUET_ASSIGN_OR_THROW(batches_, file_->GetRecordBatchReader());
    });
  }

  std::optional<Passage> next() override {
    while (!batch_ || at_ == batch_->num_rows()) {
      guarded([&] {
        PARQUET_ASSIGN_OR_THROW(batch_, batches_->Next());
        // The reader passes on whatever offsets and codes a damaged file holds.
        if (batch_) PARQUET_THROW_NOT_OK(batch_->ValidateFull());
      });
      if (!batch_) return std::nullopt;
      at_ = 0;
    }
    where_.line = std::min(where_.line + 1, 2'000'000'000);
    Passage row{"", where_};
    RowWriter(row).object(batch_->schema()->fields(), batch_->columns(), at_++);
    check_row_size(row.text.size(), where_);
    written_ += std::ssize(row.text);
    check_expansion(where_.file, file_bytes_, written_);
    return row;
  }

 private:
  template <class Read>
  void guarded(Read const& read) const {
    try {
      read();
    } catch (parquet::ParquetException const& error) {
      throw InputError({where_.file},
                       fmt::format("cannot be read as Parquet: {:.300}", error.what()));
    }
  }

  Position where_;
  std::int64_t file_bytes_;
  std::int64_t written_ = 0;
  arrow::CappedMemoryPool pool_{arrow::system_memory_pool(), max_memory};
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::int64_t at_ = 0;
};

}  // namespace
}  // namespace keel

keel::RowReader* keel_open_parquet(char const* path) { return new keel::ParquetReader(path); }
