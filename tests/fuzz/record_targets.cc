// Fuzz targets for Drover's own binary formats.

#include <algorithm>

#include "client/cli/output/text.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/model/cursor.h"
#include "server/model/environment.h"
#include "server/model/packed.h"
#include "server/model/schedule_request.h"
#include "server/process/launch/spawn_request.h"
#include "tests/fuzz/targets.h"

namespace drover::fuzz {

// Reads the input as a packed row of the store, and as a command for a helper.
void PackedRecords(std::string_view input) {
  const std::vector<std::string> pieces = Pieces(input, '\0');
  std::string packed;
  for (const std::string& piece : pieces) Pack(piece, packed);
  DROVER_PROMISE(std::ranges::equal(Unpack(packed).value(), pieces));

  const auto records = Unpack(input);
  DROVER_PROMISE(records.ok() || absl::IsDataLoss(records.status()));
  if (records.ok()) {
    // Two packed rows, concatenated, must be a packed row too.
    const std::string joined = std::string(input) + packed;
    std::vector<std::string_view> both = *records;
    both.insert(both.end(), pieces.begin(), pieces.end());
    DROVER_PROMISE(Unpack(joined).value() == both);
  }

  for (const char* word : process::DecodeCommand(input).argv)
    DROVER_PROMISE(input.find(word) != std::string_view::npos);
  process::Command command;
  command.cwd = pieces.back();
  command.argv = command.env = pieces;
  const std::string encoded = process::EncodeCommand(command);
  const process::DecodedCommand decoded = process::DecodeCommand(encoded);
  DROVER_PROMISE(decoded.cwd == command.cwd &&
                 std::ranges::equal(decoded.argv, pieces, std::equal_to()) &&
                 std::ranges::equal(decoded.env, pieces, std::equal_to()));
}

void Cursors(std::string_view input) {
  const StoreHead head{.store_id = 0xabc,
                       .last_change = ChangeId(0xffff),
                       .horizon = ChangeId(0x10)};
  const std::string text(input);
  const auto place = ParseCursor(head, text);
  if (!place.ok()) {
    DROVER_PROMISE(absl::IsInvalidArgument(place.status()) ||
                   absl::IsOutOfRange(place.status()));
    return;
  }
  DROVER_PROMISE(*place >= head.horizon && *place <= head.last_change);
  DROVER_PROMISE(ParseCursor(head, FormatCursor(head, *place)).value() ==
                 *place);
  StoreHead other = head;
  ++other.store_id;
  DROVER_PROMISE(absl::IsOutOfRange(ParseCursor(other, text).status()));
}

// What ParseSchedule accepts, it must read as Protobuf does; and what it stores
// must be readable.
void ScheduleRequests(std::string_view input) {
  const Catalog catalog{
      .keys = Keyring::Parse(std::string(64, 'a'), "keys").value()};
  const auto read = ParseSchedule(input, catalog);
  v1::ScheduleRequest request;
  const bool parsed = ParseStored(input, request).ok();
  if (!read.ok()) {
    DROVER_PROMISE(IsUtf8(std::string(read.status().message())));
    DROVER_PROMISE(!parsed ||
                   !ParseSchedule(request.SerializeAsString(), catalog).ok());
    return;
  }
  const Submission& submission = **read;
  DROVER_PROMISE(parsed && std::ssize(submission.jobs) == request.jobs_size());
  DROVER_PROMISE(submission.request_id == request.request_id());
  v1::JobSpec defaults;
  DROVER_PROMISE(ParseStored(submission.defaults, defaults).ok());
  int place = 0;
  for (const Submission::Chunk& chunk : submission.chunks) {
    const std::vector<std::string_view> specs = Unpack(chunk.specs).value();
    for (const std::string_view bytes : specs) {
      v1::JobSpec stored;
      DROVER_PROMISE(ParseStored(bytes, stored).ok());
      DROVER_PROMISE(
          submission.job_classes.at(submission.jobs[place].job_class) ==
          JobClassOf(stored, defaults));
      DROVER_PROMISE(DecryptEnvironment(catalog.keys, stored).ok());
      for (int32_t& other : *stored.mutable_depends_on_index()) other += place;
      DROVER_PROMISE(google::protobuf::util::MessageDifferencer::Equals(
          stored, request.jobs(place)));
      ++place;
    }
  }
  DROVER_PROMISE(place == request.jobs_size());
}

}  // namespace drover::fuzz
