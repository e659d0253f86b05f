#include "client/base/hang_cause.h"

#include <cstddef>

#include "client/base/text.h"

namespace drover {
namespace {

constexpr size_t kMaxPhraseBytes = 1024;

const char* WordsBeforeName(v1::HangCause::Kind kind) {
  switch (kind) {
    case v1::HangCause::MOUNT:
      return "the mount ";
    case v1::HangCause::PEER:
      return "the peer ";
    case v1::HangCause::LOCK:
      return "the lock ";
    case v1::HangCause::FILE:
      return "the file ";
    case v1::HangCause::STACK_FRAME:
      return "the code in ";
    default:
      return "";
  }
}

}  // namespace

std::string DescribeHangCause(const v1::Diagnosis& diagnosis) {
  const v1::HangCause& cause = diagnosis.hang_cause();
  if (cause.name().empty()) return "";
  return Printable(WordsBeforeName(cause.kind()) + cause.name(),
                   kMaxPhraseBytes);
}

const v1::Diagnosis::Wait* LastWaitInJob(const v1::Diagnosis& diagnosis) {
  const v1::Diagnosis::Wait* last = nullptr;
  for (const v1::Diagnosis::Wait& wait : diagnosis.chain()) {
    if (!wait.outside_job()) last = &wait;
  }
  return last;
}

std::string HungProcessName(const v1::Diagnosis& diagnosis) {
  const v1::Diagnosis::Wait* const wait = LastWaitInJob(diagnosis);
  std::string name;
  for (const v1::Diagnosis::Process& process : diagnosis.processes()) {
    name = process.name();
    if (wait != nullptr && process.pid() == wait->pid()) break;
  }
  return Printable(name, kMaxPhraseBytes);
}

}  // namespace drover
