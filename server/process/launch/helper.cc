#include "server/process/launch/helper.h"

#include <utility>

#include "server/process/protocol.h"

namespace drover::process {

Helper::~Helper() {
  if (state().kept) return;
  const bool is_small = has_small_spool();
  state().phase = SharedState::Phase::kIdle;
  // The process frees a large spool when it is woken.
  if (!is_small) Send(socket(), {.type = Message::Type::kLook});
  process_->ReturnRecord(std::move(record_));
}

bool Helper::has_small_spool() const {
  const SpoolSizes sizes = spool_.Sizes();
  return sizes[0] + sizes[1] + sizes[2] <= kSmallSpoolBytes;
}

void Helper::SetNeededFrom(SpoolStream stream, int64_t offset) const {
  if (spool_.StateOf(stream).needed_from.exchange(offset) != offset)
    WakeIfWaitingForRoom();
}

void Helper::SetAway(bool away) const {
  if (state().away.exchange(away) != away) WakeIfWaitingForRoom();
}

void Helper::WakeIfWaitingForRoom() const {
  if (state().waits_for_room) Send(socket(), {.type = Message::Type::kLook});
}

void Helper::SendInput(int64_t offset, std::string_view bytes,
                       bool is_last) const {
  // If this fails, the helper goes on asking for the piece.
  const Descriptor contents = MemoryFile("stdin", bytes);
  if (!contents.valid()) return;
  Send(socket(),
       {.type = Message::Type::kInput,
        .offset = offset,
        .is_last = is_last ? 1 : 0},
       {{Passed::kContents, contents.get()}});
}

void Helper::CutInput() const {
  Send(socket(), {.type = Message::Type::kInputCut});
}

}  // namespace drover::process
