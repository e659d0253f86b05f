#include "client/cli/input/streamed_input.h"

#include <unistd.h>

#include <utility>

#include "client/base/limits.h"

namespace drover::cli {

StreamedInput::StreamedInput(InputBytes beginning)
    : kept_(std::move(beginning)) {
  if (start_) *start_ -= std::ssize(kept_.bytes);
}

v1::InputPiece StreamedInput::PieceAt(int64_t offset, bool is_first) {
  v1::InputPiece piece;
  piece.set_offset(offset);
  const bool must_seek =
      offset < kept_from_ || offset > kept_from_ + std::ssize(kept_.bytes);
  if (must_seek) {
    if (!start_ || lseek(STDIN_FILENO, *start_ + offset, SEEK_SET) < 0) {
      piece.set_problem(
          "an earlier attempt has read from its standard input, which cannot "
          "be replayed, so it is not run again");
      return piece;
    }
    kept_ = {};
    kept_from_ = offset;
  }
  if (offset == kept_from_ + std::ssize(kept_.bytes) && !kept_.ended) {
    absl::StatusOr<InputBytes> more = ReadSomeInput(
        kMaxInputPieceBytes, std::chrono::milliseconds(is_first ? 0 : 250),
        /*until_idle=*/true);
    if (!more.ok()) {
      piece.set_problem(std::string(more.status().message()));
      return piece;
    }
    if (kept_.bytes.size() + more->bytes.size() > kMaxInputPieceBytes) {
      kept_.bytes.clear();
      kept_from_ = offset;
    }
    kept_.bytes += more->bytes;
    kept_.ended = more->ended;
  }
  piece.set_data(kept_.bytes.substr(offset - kept_from_));
  piece.set_end(kept_.ended);
  // A pipe's input cannot be replayed once its beginning has been dropped.
  piece.set_spent(!start_ && kept_from_ > 0);
  return piece;
}

}  // namespace drover::cli
