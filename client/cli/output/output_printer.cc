#include "client/cli/output/output_printer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace drover::cli {

absl::Status OutputPrinter::Read(const client::Client& client,
                                 v1::ReadOutputRequest request,
                                 const std::stop_token& stop) {
  request.set_job_id(id_);
  return client.ReadOutput(
      std::move(request), [this](const auto& piece) { return Write(piece); },
      stop);
}

bool OutputPrinter::Write(const v1::ReadOutputResponse& piece) {
  const bool is_stderr = piece.stream() == v1::ReadOutputResponse::STDERR;
  if (piece.attempt() != attempt_) {
    // `resumed_` has delivered something only if `was_interrupted_` is set.
    if (resumed_.has_delivered()) {
      if (was_interrupted_(attempt_)) {
        resumed_.ExpectRepeat();
      } else {
        resumed_.Reset();
      }
    }
    attempt_ = piece.attempt();
    consumed_ = 0;
  }
  consumed_ += piece.skipped_bytes() + std::ssize(piece.data());
  skipped_ += piece.skipped_bytes();
  if (piece.skipped_bytes() > 0) {
    console_.Say(absl::StrCat("job ", id_, ": ", piece.skipped_bytes(),
                              " bytes of ", is_stderr ? "stderr" : "stdout",
                              " are cut here; the server did not keep them"));
  }
  std::string_view bytes = piece.data();
  if (was_interrupted_ && !is_stderr) bytes = resumed_.Filter(bytes);
  write_failed_ = !(is_stderr ? console_.Err(bytes) : WriteStdout(bytes));
  return !write_failed_;
}

bool OutputPrinter::Finish(const v1::Event& last) {
  const v1::Result& result = last.result();
  // Execute, in commands.cc, reports a failed write when the subcommand ends.
  if (write_failed_ || (!json_ && !WriteStdout(result.payload()))) return false;
  if (resumed_.differs()) {
    WriteStdout(resumed_.withheld_bytes());
    console_.Say(absl::StrCat(
        "the output of job ", id_,
        " is not that of one run: it was interrupted, and wrote something else "
        "when it ran again"));
    return false;
  }
  const int64_t unread = result.stdout_bytes() + result.stderr_bytes() -
                         (attempt_ == last.attempt() ? consumed_ : 0);
  const int64_t missing = skipped_ + std::max<int64_t>(unread, 0);
  if (missing > 0) {
    console_.Say(absl::StrCat("the output of job ", id_, " is incomplete: ",
                              missing, " bytes are missing"));
  }
  return missing == 0;
}

}  // namespace drover::cli
