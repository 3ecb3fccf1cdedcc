// The only file that includes Apache Arrow. It becomes libkeel-parquet.so.

#include <arrow/api.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/util/float16.h>
#include <fmt/core.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/number.hpp"
#include "base/values.hpp"
#include "data/files/parquet_reader.hpp"
#include "data/files/row_builder.hpp"
#include "data/files/text_reader.hpp"
#include "data/unicode.hpp"

namespace keel {
namespace {

using Kind = Value::Kind;
using Type = arrow::Type;

constexpr std::int64_t rows_in_batch = 128;
constexpr std::int64_t max_memory = std::int64_t{1} << 30;

using ClassList = std::shared_ptr<std::vector<std::string> const>;

/// For each column the names of its classes, or null. Hugging Face stores a class as its number.
std::vector<ClassList> classes_of(arrow::Schema const& schema, Position const& where) {
  std::vector<ClassList> classes(schema.num_fields());
  int const key = schema.metadata() ? schema.metadata()->FindKey("huggingface") : -1;
  if (key < 0) return classes;
  auto const entry = [](Value const& map, std::string const& name) {
    return map.kind() == Kind::map ? map[name] : Value();
  };
  auto const features =
      entry(entry(json_value(schema.metadata()->value(key), where), "info"), "features");
  for (std::size_t i = 0; i < classes.size(); ++i) {
    auto feature = entry(features, schema.field(i)->name());
    if (auto const item = entry(feature, "feature"); !item.is_null()) feature = item;  // of a list
    if (entry(feature, "_type") != "ClassLabel") continue;
    std::vector<std::string> names;
    for (auto const& name : items_of(feature["names"])) names.push_back(unquoted_text(name));
    classes[i] = std::make_shared<std::vector<std::string> const>(std::move(names));
  }
  return classes;
}

/// Gives a builder the items that one row would have in JSON.
class RowWalker {
 public:
  explicit RowWalker(Position const& where) : where_(where), builder_(where) {}

  RawRow row(arrow::RecordBatch const& batch, std::int64_t at,
             std::vector<ClassList> const& classes) && {
    add({Kind::map});
    for (int i = 0; i < batch.num_columns(); ++i) {
      name(batch.column_name(i));
      value(*batch.column(i), at);
      if (classes[i]) name_class(classes[i]);
    }
    builder_.end();
    return {.where = where_, .fields = std::move(builder_).fields(), .bytes = bytes_};
  }

 private:
  template <class Array>
  static Array const& as(arrow::Array const& array) {
    return static_cast<Array const&>(array);
  }

  /// Counts what the shortest JSON would take.
  void count(std::size_t bytes) {
    bytes_ += bytes + 2;
    check_row_size(bytes_, where_);
  }

  void add(JsonItem const& item) {
    count(item.text.size());
    builder_.add(item);
  }

  void name(std::string const& key) {
    count(key.size());
    check_utf8({key, where_});
    builder_.name(key);
  }

  void name_class(ClassList const& classes) {
    auto& field = builder_.field();
    if (field.kind == Kind::list) field.classes = classes;
    if (field.kind != Kind::integer) return;
    auto const number = field.tree.integer();
    if (number < 0 || number >= std::ssize(*classes)) return;
    field.kind = Kind::text;
    field.text = (*classes)[number];
    field.classes = classes;
  }

  template <class Array>
  void integer(arrow::Array const& array, std::int64_t at) {
    auto const whole = as<Array>(array).Value(at);
    auto const kind = std::in_range<std::int64_t>(+whole) ? Kind::integer : Kind::number;
    add({kind, static_cast<std::int64_t>(+whole), static_cast<double>(whole)});
  }

  /// JSON has no NaN, by which pandas means a missing value.
  void number(double real) { add({std::isnan(real) ? Kind::null : Kind::number, 0, real}); }

  void decimal(std::string const& digits) {
    auto const parsed = parse_number(digits);
    if (parsed.kind() != Kind::integer) return number(parsed.is_null() ? NAN : parsed.number());
    add({Kind::integer, parsed.integer(), parsed.number()});
  }

  /// By way of its digits, so that 0.1 does not become 0.10000000149.
  void narrow_number(float real) {
    auto const digits = fmt::format("{}", real);
    double wide = real;
    std::from_chars(digits.data(), digits.data() + digits.size(), wide);
    number(wide);
  }

  void text(std::string_view characters) { add({Kind::text, 0, 0, characters}); }

  /// A column of such values does no harm until it is used.
  void unreadable(arrow::Array const& array) {
    add({});
    builder_.field().unreadable = array.type()->name();
  }

  /// Older writers store strings as bytes.
  template <class Array>
  void bytes(arrow::Array const& array, std::int64_t at) {
    auto const stored = as<Array>(array).GetView(at);
    find_invalid_utf8(stored) == std::string_view::npos ? text(stored) : unreadable(array);
  }

  static std::string spelling(arrow::Array const& array, std::int64_t at) {
    PARQUET_ASSIGN_OR_THROW(auto const scalar, array.GetScalar(at));
    return scalar->ToString();
  }

  /// In ISO 8601, with no fraction of a second that only the column's unit adds.
  void date_or_time(arrow::Array const& array, std::int64_t at) {
    auto iso = spelling(array, at);
    std::replace(iso.begin(), iso.end(), ' ', 'T');
    if (auto const point = iso.find('.'); point != std::string::npos) {
      auto const end = std::min(iso.find_first_not_of("0123456789", point + 1), iso.size());
      auto const last = iso.find_last_not_of('0', end - 1);
      auto const kept = last == point ? point : last + 1;
      iso.erase(kept, end - kept);
    }
    text(iso);
  }

  template <class Array>
  void list(arrow::Array const& array, std::int64_t at) {
    auto const& lists = as<Array>(array);
    add({Kind::list});
    for (std::int64_t i = 0; i < lists.value_length(at); ++i) {
      value(*lists.values(), lists.value_offset(at) + i);
    }
    builder_.end();
  }

  /// A struct has the keys of all rows, so its nulls are those that this row never had.
  void object(arrow::StructArray const& array, std::int64_t at) {
    add({Kind::map});
    for (int i = 0; i < array.num_fields(); ++i) {
      if (array.field(i)->IsNull(at)) continue;
      name(array.type()->field(i)->name());
      value(*array.field(i), at);
    }
    builder_.end();
  }

  void map(arrow::MapArray const& array, std::int64_t at) {
    add({Kind::map});
    for (std::int64_t i = array.value_offset(at); i < array.value_offset(at + 1); ++i) {
      name(spelling(*array.keys(), i));
      value(*array.items(), i);
    }
    builder_.end();
  }

  void extension(arrow::ExtensionArray const& array, std::int64_t at) {
    auto const& stored = *array.storage();
    auto const type = array.extension_type()->extension_name();
    if (type == "arrow.json") {
      auto const json = spelling(stored, at);
      count(json.size());
      return walk_json(json, where_, builder_);
    }
    if (type != "arrow.uuid") return value(stored, at);
    std::string uuid;
    for (unsigned char const byte : as<arrow::FixedSizeBinaryArray>(stored).GetView(at)) {
      bool const ends_group = uuid.size() >= 8 && uuid.size() <= 23 && uuid.size() % 5 == 3;
      uuid += fmt::format("{}{:02x}", ends_group ? "-" : "", byte);
    }
    text(uuid);
  }

  void value(arrow::Array const& array, std::int64_t at) {
    if (array.IsNull(at)) return add({});
    switch (array.type_id()) {
      case Type::BOOL: {
        bool const flag = as<arrow::BooleanArray>(array).Value(at);
        return add({Kind::boolean, flag, flag ? 1.0 : 0.0});
      }
      case Type::INT8: return integer<arrow::Int8Array>(array, at);
      case Type::INT16: return integer<arrow::Int16Array>(array, at);
      case Type::INT32: return integer<arrow::Int32Array>(array, at);
      case Type::INT64: return integer<arrow::Int64Array>(array, at);
      case Type::UINT8: return integer<arrow::UInt8Array>(array, at);
      case Type::UINT16: return integer<arrow::UInt16Array>(array, at);
      case Type::UINT32: return integer<arrow::UInt32Array>(array, at);
      case Type::UINT64: return integer<arrow::UInt64Array>(array, at);
      case Type::HALF_FLOAT:
        return narrow_number(
            arrow::util::Float16::FromBits(as<arrow::HalfFloatArray>(array).Value(at)).ToFloat());
      case Type::FLOAT: return narrow_number(as<arrow::FloatArray>(array).Value(at));
      case Type::DOUBLE: return number(as<arrow::DoubleArray>(array).Value(at));
      case Type::DECIMAL32:
      case Type::DECIMAL64:
      case Type::DECIMAL128:
      case Type::DECIMAL256: return decimal(spelling(array, at));
      case Type::DATE32:
      case Type::DATE64:
      case Type::TIME32:
      case Type::TIME64:
      case Type::TIMESTAMP: return date_or_time(array, at);
      case Type::STRING: return text(as<arrow::StringArray>(array).GetView(at));
      case Type::LARGE_STRING: return text(as<arrow::LargeStringArray>(array).GetView(at));
      case Type::STRING_VIEW: return text(as<arrow::StringViewArray>(array).GetView(at));
      case Type::BINARY: return bytes<arrow::BinaryArray>(array, at);
      case Type::LARGE_BINARY: return bytes<arrow::LargeBinaryArray>(array, at);
      case Type::BINARY_VIEW: return bytes<arrow::BinaryViewArray>(array, at);
      case Type::LIST: return list<arrow::ListArray>(array, at);
      case Type::LARGE_LIST: return list<arrow::LargeListArray>(array, at);
      case Type::LIST_VIEW: return list<arrow::ListViewArray>(array, at);
      case Type::LARGE_LIST_VIEW: return list<arrow::LargeListViewArray>(array, at);
      case Type::FIXED_SIZE_LIST: return list<arrow::FixedSizeListArray>(array, at);
      case Type::STRUCT: return object(as<arrow::StructArray>(array), at);
      case Type::MAP: return map(as<arrow::MapArray>(array), at);
      case Type::EXTENSION: return extension(as<arrow::ExtensionArray>(array), at);
      case Type::DICTIONARY: {
        auto const& codes = as<arrow::DictionaryArray>(array);
        return value(*codes.dictionary(), codes.GetValueIndex(at));
      }
      default: return unreadable(array);
    }
  }

  Position const& where_;
  RowBuilder builder_;
  std::size_t bytes_ = 0;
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
      std::shared_ptr<arrow::Schema> schema;
      PARQUET_THROW_NOT_OK(file_->GetSchema(&schema));
      classes_ = classes_of(*schema, where_);
    });
  }

  std::optional<RawRow> next() override {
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
    RawRow row;
    guarded([&] { row = RowWalker(where_).row(*batch_, at_++, classes_); });
    unpacked_ += static_cast<std::int64_t>(row.bytes);
    check_expansion(where_.file, file_bytes_, unpacked_);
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
  std::int64_t unpacked_ = 0;
  arrow::CappedMemoryPool pool_{arrow::system_memory_pool(), max_memory};
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  std::int64_t at_ = 0;
  std::vector<ClassList> classes_;
};

}  // namespace
}  // namespace keel

keel::RowReader* keel_open_parquet(char const* path) { return new keel::ParquetReader(path); }
