#include "server/process/launch/helper.h"

#include <utility>

#include "server/process/protocol.h"

namespace drover::process {

Helper::Helper(pid_t pid, Descriptor socket,
               std::unique_ptr<SharedMemory> memory,
               std::optional<uint64_t> generation)
    : pid_(pid),
      socket_(std::move(socket)),
      memory_(std::move(memory)),
      generation_(generation) {}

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

void Helper::Release() {
  constexpr int64_t kLittleOutputBytes = int64_t{16} << 10;
  const SpoolSizes sizes = spool_.Sizes();
  spool_.SetFile(Descriptor());
  state().phase = SharedState::Phase::kIdle;
  // A helper frees its last command's spool at its next message. That is worth
  // a wake-up only if the spool is large.
  if (sizes[0] + sizes[1] > kLittleOutputBytes)
    Send(socket(), {.type = Message::Type::kLook});
}

}  // namespace drover::process
