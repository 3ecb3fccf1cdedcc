#include "data/sources/blob.hpp"

#include <atomic>
#include <utility>

namespace keel {
namespace {

constexpr std::int64_t most_blob_bytes = std::int64_t{6} << 20;
constexpr std::int64_t most_blob_descriptors = 64;

std::atomic<std::int64_t> blob_bytes = 0;
std::atomic<std::int64_t> blob_descriptors = 0;

bool take_from(std::atomic<std::int64_t>& taken, std::int64_t most, std::int64_t amount,
               std::int64_t& own) {
  if (taken.fetch_add(amount) + amount > most) {
    taken -= amount;
    return false;
  }
  own += amount;
  return true;
}

}  // namespace

Blob::Share::Share(Share&& other) noexcept { *this = std::move(other); }

Blob::Share& Blob::Share::operator=(Share&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  std::swap(descriptors_, other.descriptors_);
  return *this;
}

Blob::Share::~Share() {
  blob_bytes -= bytes_;
  blob_descriptors -= descriptors_;
}

bool Blob::Share::take_bytes(std::int64_t bytes) {
  return take_from(blob_bytes, most_blob_bytes, bytes, bytes_);
}

bool Blob::Share::take_descriptor() {
  return take_from(blob_descriptors, most_blob_descriptors, 1, descriptors_);
}

std::int64_t Blob::room_in_memory() { return most_blob_bytes - blob_bytes; }

Blob Blob::reading(File file, std::shared_ptr<void const> claim) {
  auto blob = writing(std::move(file));
  if (blob.size_ == 0 || !blob.share_.take_descriptor()) blob.file_.reset();
  blob.claim_ = std::move(claim);
  return blob;
}

Blob Blob::writing(File file) {
  Blob blob;
  blob.size_ = file.size();
  blob.path_ = file.path().string();
  blob.file_ = std::make_unique<File>(std::move(file));
  return blob;
}

void Blob::read(std::int64_t offset, void* to, std::int64_t bytes) const {
  if (path_.empty()) {
    memory_.copy(static_cast<char*>(to), bytes, offset);
  } else if (file_) {
    file_->read(offset, to, bytes);
  } else if (bytes > 0) {
    File::open(path_).read(offset, to, bytes);
  }
}

void Blob::append(void const* from, std::int64_t bytes) {
  if (file_) {
    file_->write(size_, from, bytes);
  } else if (bytes > 0) {
    if (!share_.take_bytes(bytes)) throw OutOfRoom();
    memory_.append(static_cast<char const*>(from), bytes);
  }
  size_ += bytes;
}

void Blob::finish() {
  if (file_ && size_ > 0) file_->sync();
  memory_.shrink_to_fit();
}

}  // namespace keel
