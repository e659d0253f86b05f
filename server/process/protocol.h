// The messages that the server, the zygote and the helpers exchange over Unix
// sockets. What a helper knows about its command is not in messages, but in the
// memory that shared_state.h describes.
//
// A helper can outlive its server, and be taken over by a later release. So the
// protocol has a version, and may only be added to: new types at the end, and
// new fields and descriptors at the end, with zero meaning "as before". A
// receiver ignores what it does not know. kFork, kQuit and kRun are exempt, as
// they pass only between processes of one executable.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "client/base/descriptor.h"

namespace drover::process {

// Raise this with each addition to the messages or the shared state. A server
// takes over helpers of its own version and of every earlier one.
extern const uint32_t kProtocolVersion;

inline constexpr size_t kMaxPayloadBytes = size_t{32} << 10;

// What a descriptor that comes with a message is for.
enum class Passed : uint8_t {
  kSocket,
  kSharedState,
  kStdin,
  // A file with what would be too long for a payload.
  kContents,
  kLease,
  // See Keeping::descriptor.
  kKept,
  kLock,
  kSpoolFile,
};
inline constexpr size_t kPassedKinds = 8;

struct Message {
  enum class Type : int32_t {
    // Server to zygote: fork a helper on kSocket.
    kFork,
    // Server to zygote: the server is stopping, and leaves no command running.
    kQuit,
    // Zygote or helper to server, as the first message on its socket. It has
    // the new process's `pid`, or the `error` that kept it from starting. A
    // helper that is being taken over adds its command's kSharedState, kLease,
    // kKept and kSpoolFile, and its note as kContents.
    kReady,
    // Server to helper: run a command. The payload, or else kContents, is the
    // encoded command, and from `offset` on its note. It may have kStdin,
    // kLease and kKept. `record` says which SharedState to use, and one that
    // is new comes as kSharedState.
    kRun,
    // Server to helper: stop the tree with `signal`, and kill it after
    // `grace_milliseconds`.
    kStop,
    // Server to helper: send the tree SIGSTOP or SIGCONT. A helper that is
    // stopping its tree ignores them.
    kSuspend,
    kContinue,
    // Either way: the shared state has changed.
    kLook,
    // Server to helper: kContents is the piece of standard input at `offset`.
    // With `is_last`, the input ends after it.
    kInput,
    // Server to helper: the rest of the standard input will never come.
    kInputCut,
    // Server to helper, and the answer, which has kSpoolFile.
    kSpoolFile,
    // New server to a waiting helper: go on with me, on kSocket. kLock proves
    // that the sender may open the launcher's lock file.
    kTakeOver,
    // Server to helper: kill the command and exit.
    kGiveUp,
  };

  Type type = Type::kLook;
  // Send fills in these two. `passed` has a bit for each descriptor.
  uint32_t version = 0;
  uint32_t passed = 0;
  pid_t pid = 0;
  int32_t error = 0;
  int32_t signal = 0;
  int64_t grace_milliseconds = 0;
  int64_t offset = 0;
  int32_t is_last = 0;
  int32_t record = 0;
};

// Sends one message, and returns 0 or an errno. It never blocks, and never
// raises SIGPIPE. `descriptors` must be in the order of Passed, and negative
// ones are left out.
int Send(int socket, Message message,
         std::initializer_list<std::pair<Passed, int>> descriptors = {},
         std::string_view payload = {});

struct Received {
  Descriptor Take(Passed kind) {
    return std::move(descriptors.at(static_cast<size_t>(kind)));
  }

  // 0 or an errno. It is EPIPE if the peer has gone, and EAGAIN at the socket's
  // timeout.
  int error = 0;
  // This process had no room for the message's descriptors, and got none.
  bool lacks_descriptors = false;
  Message message;
  std::span<char> payload;  // Points into the buffer given to Receive.
  std::array<Descriptor, kPassedKinds> descriptors;
};

// Blocks for the next message.
Received Receive(int socket, std::span<char> buffer = {});
// The same, but the error is ETIMEDOUT if none comes in time.
Received ReceiveWithin(int socket, int milliseconds);

// Returns the two ends of a new connection. On failure they are invalid, and
// errno is set.
std::pair<Descriptor, Descriptor> NewSocketPair();

// Returns an in-memory file that holds `bytes`, positioned at its start. On
// failure, returns an invalid descriptor and sets errno.
Descriptor MemoryFile(const char* name, std::string_view bytes);
// Returns all of such a file, or nothing on failure.
std::string ReadWhole(const Descriptor& file);

}  // namespace drover::process
