#include "client/cli/output/map_output.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "client/base/descriptor.h"
#include "client/cli/output/output_printer.h"
#include "google/protobuf/util/delimited_message_util.h"

namespace drover::cli {
namespace {

using google::protobuf::util::ParseDelimitedFromZeroCopyStream;
using google::protobuf::util::SerializeDelimitedToFileDescriptor;

// Saves the pieces of one job's output in an unnamed temporary file.
class PieceFile {
 public:
  // Saves a piece. The first piece of a new attempt discards the earlier
  // attempt's. Returns false if the piece cannot be saved, as when the disk is
  // nearly full. Nothing may be appended after that.
  bool Append(const v1::ReadOutputResponse& piece) {
    if (piece.attempt() != std::exchange(attempt_, piece.attempt())) {
      std::error_code missing;
      file_ =
          Descriptor(open(std::filesystem::temp_directory_path(missing).c_str(),
                          O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
      count_ = 0;
    }
    if (!HasRoom() || !SerializeDelimitedToFileDescriptor(piece, file_.get()))
      return false;
    ++count_;
    return true;
  }

  // Prints the saved pieces and closes the file. It stops at a piece that
  // cannot be read back, and OutputPrinter::Finish then reports the loss.
  void Replay(OutputPrinter& output) {
    if (count_ == 0 || lseek(file_.get(), 0, SEEK_SET) != 0) return;
    constexpr int kBlockBytes = 1 << 20;
    google::protobuf::io::FileInputStream in(file_.get(), kBlockBytes);
    for (; count_ > 0; --count_) {
      v1::ReadOutputResponse piece;
      if (!ParseDelimitedFromZeroCopyStream(&piece, &in, nullptr) ||
          !output.Write(piece)) {
        break;
      }
    }
    count_ = 0;
    file_ = Descriptor();
  }

  int32_t attempt() const { return attempt_; }

 private:
  // Leaves other programs a tenth of the disk, or 1 GiB if that is less.
  bool HasRoom() const {
    struct statvfs disk{};
    if (fstatvfs(file_.get(), &disk) != 0) return false;
    const uint64_t reserve = std::min<uint64_t>(
        disk.f_blocks * disk.f_frsize / 10, uint64_t{1} << 30);
    return disk.f_bavail * disk.f_frsize >= reserve;
  }

  Descriptor file_;
  int32_t attempt_ = 0;
  int64_t count_ = 0;
};

}  // namespace

// Reads the output of one running job, on its own thread, until the job has
// finished.
class MapOutput::EarlyReader {
 public:
  EarlyReader(MapOutput& owner, const v1::AttachmentNotice& notice,
              const std::string& attachment)
      : owner_(owner), output_(notice.job_id(), owner.console_, owner.json_) {
    request_.set_job_id(notice.job_id());
    request_.set_attempt(notice.attempt());
    request_.set_follow(true);
    request_.set_attachment(attachment);
    thread_ = std::jthread([this](const std::stop_token& stop) { Read(stop); });
  }

  void Join(const std::stop_token& stop) {
    const std::stop_callback forward(stop, [this] { thread_.request_stop(); });
    thread_.join();
  }

  // The next three methods may be called only after Join.
  bool has_attempt(int32_t attempt) const {
    return printing_ || file_.attempt() == attempt;
  }
  const absl::Status& status() const { return status_; }
  // Prints what is still in the file, and returns the printer to finish with.
  OutputPrinter& PrintRest() {
    file_.Replay(output_);
    return output_;
  }

 private:
  void Read(const std::stop_token& stop) {
    const auto take = [&](const v1::ReadOutputResponse& piece) {
      if (!printing_) {
        if (file_.Append(piece)) return true;
        printing_ = owner_.AcquireConsole(request_.job_id(), stop);
        if (!printing_) return false;
        file_.Replay(output_);
      }
      return output_.Write(piece);
    };
    status_ = owner_.client_.ReadOutput(request_, take, stop);
    if (printing_) owner_.ReleaseConsole();
  }

  MapOutput& owner_;
  v1::ReadOutputRequest request_;
  PieceFile file_;
  OutputPrinter output_;
  // Whether the file had no room, so that the output now goes straight to the
  // console.
  bool printing_ = false;
  absl::Status status_;
  std::jthread thread_;
};

MapOutput::MapOutput(client::Client client, Console& console, bool json,
                     bool keep_order,
                     std::function<bool(client::JobId)> is_unfinished)
    : client_(std::move(client)),
      console_(console),
      json_(json),
      keep_order_(keep_order),
      is_unfinished_(std::move(is_unfinished)) {
  // Each long output that waits to be printed keeps a file open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

MapOutput::~MapOutput() = default;

void MapOutput::set_attachment(std::string name) {
  const MutexLock lock(mutex_);
  attachment_ = std::move(name);
}

void MapOutput::OnNotice(const v1::AttachmentNotice& notice) {
  if (notice.kind() != v1::AttachmentNotice::OUTPUT_WAITING) return;
  const MutexLock lock(mutex_);
  const client::JobId id = notice.job_id();
  if (stopped_ || !is_unfinished_(id) || readers_.contains(id)) return;
  readers_[id] = std::make_unique<EarlyReader>(*this, notice, attachment_);
}

void MapOutput::StopReadingUnfinished() {
  // Declared before the lock, so that the readers are stopped and joined after
  // the lock has been released.
  std::vector<std::unique_ptr<EarlyReader>> unwanted;
  const MutexLock lock(mutex_);
  stopped_ = true;
  for (auto& [id, reader] : readers_) {
    if (is_unfinished_(id)) unwanted.push_back(std::move(reader));
  }
  std::erase_if(readers_, [](const auto& entry) { return !entry.second; });
}

void MapOutput::SetNext(client::JobId id) {
  const MutexLock lock(mutex_);
  if (std::exchange(next_to_print_, id) != id && !readers_.empty())
    changed_.notify_all();
}

bool MapOutput::AcquireConsole(std::optional<client::JobId> ordered_job,
                               const std::stop_token& stop) {
  MutexLock lock(mutex_);
  const bool taken = changed_.wait(lock, stop, [&]() DROVER_REQUIRES(mutex_) {
    return !console_taken_ &&
           (!keep_order_ || !ordered_job || *ordered_job <= next_to_print_);
  });
  if (taken) console_taken_ = true;
  return taken;
}

void MapOutput::ReleaseConsole() {
  const MutexLock lock(mutex_);
  console_taken_ = false;
  changed_.notify_all();
}

bool MapOutput::Print(const v1::Event& last, const std::stop_token& stop) {
  SetNext(last.job_id());
  MutexLock lock(mutex_);
  const auto entry = readers_.extract(last.job_id());
  lock.unlock();
  EarlyReader* const reader = entry ? entry.mapped().get() : nullptr;
  if (reader != nullptr) reader->Join(stop);
  if (!AcquireConsole(std::nullopt, stop)) return false;

  OutputPrinter stored(last.job_id(), console_, json_);
  OutputPrinter* output = &stored;
  absl::Status status;
  if (reader != nullptr && reader->has_attempt(last.attempt())) {
    output = &reader->PrintRest();
    status = reader->status();
  } else if (last.result().stdout_bytes() + last.result().stderr_bytes() > 0) {
    v1::ReadOutputRequest request;
    request.set_attempt(last.attempt());
    status = stored.Read(client_, request, stop);
  }
  if (!status.ok()) console_.Say(std::string(status.message()));
  const bool complete = output->Finish(last);
  ReleaseConsole();
  return complete;
}

}  // namespace drover::cli
