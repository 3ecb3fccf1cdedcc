#include "run/train/tensorboard.hpp"

#include <fmt/core.h>

#include <bit>
#include <chrono>

namespace keel {
namespace {

// The field numbers of TensorBoard's Event, Summary and SessionLog messages.
enum EventField { wall_time = 1, step_number = 2, file_version = 3, summary = 5, session_log = 7 };
constexpr int summary_value = 1;
constexpr int value_tag = 1;
constexpr int simple_value = 2;
constexpr int session_status = 1;
constexpr int session_start = 1;

template <class T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<char const*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int number, std::int64_t value) {
  return varint(number << 3) + varint(value);
}
std::string field(int number, double value) { return varint(number << 3 | 1) + bytes_of(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + bytes_of(value); }
std::string field(int number, std::string const& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string masked_crc32c(std::string const& bytes) {
  std::uint32_t crc = ~0U;
  for (char const byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1U) * 0x82f63b78U);
  }
  return bytes_of(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string record(std::string const& event) {
  auto const length = bytes_of(std::uint64_t{event.size()});
  return length + masked_crc32c(length) + event + masked_crc32c(event);
}

double now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

std::string scalar_record(double unix_seconds, std::int64_t step, Figures const& scalars) {
  std::string values;
  for (auto const& [name, value] : scalars) {
    values += field(summary_value,
                    field(value_tag, name) + field(simple_value, static_cast<float>(value)));
  }
  return record(field(wall_time, unix_seconds) + integer_field(step_number, step) +
                field(summary, values));
}

// Readers take a folder's files in the order of their names.
EventFile::EventFile(std::filesystem::path const& folder, std::int64_t first_step)
    : file_(folder / fmt::format("events.out.tfevents.{:.6f}.keel", now())) {
  file_.add(record(field(wall_time, now()) + field(file_version, "brain.Event:2")));
  file_.add(record(field(wall_time, now()) + integer_field(step_number, first_step) +
                   field(session_log, integer_field(session_status, session_start))));
}

void EventFile::add(std::int64_t step, Figures const& scalars) {
  file_.add(scalar_record(now(), step, scalars));
}

}  // namespace keel
