#include "client/base/local_zone.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/base/descriptor.h"

namespace drover {
namespace {

std::string BigEndian(uint32_t number) {
  return {static_cast<char>(number >> 24U), static_cast<char>(number >> 16U),
          static_cast<char>(number >> 8U), static_cast<char>(number)};
}

// Returns the contents of a zone file (RFC 8536) that changes to standard time
// in 1970, and follows `rule` from then on.
std::string ZoneFile(const std::string& rule, int32_t standard_offset,
                     const std::string& standard_name) {
  const auto zeros = [](size_t count) { return std::string(count, '\0'); };
  // The header's last three counts are of transitions, types and name bytes.
  const std::string header = "TZif2" + zeros(27) + BigEndian(1) + BigEndian(1) +
                             BigEndian(standard_name.size() + 1);
  const std::string type = zeros(1) + BigEndian(standard_offset) + zeros(2) +
                           standard_name + zeros(1);
  // The data appears twice, with a 32-bit and then a 64-bit transition time.
  return header + zeros(4) + type + header + zeros(8) + type + "\n" + rule +
         "\n";
}

// Loads `rule`, which must be the value of $TZ. Abseil reads a POSIX rule only
// as the last line of a zone file, so this makes such a file in memory.
bool LoadRuleOfProcess(const std::string& rule, absl::TimeZone& zone) {
  tzset();
  const std::string file =
      ZoneFile(rule, static_cast<int32_t>(-timezone), tzname[0]);
  const Descriptor fd(memfd_create("zone", MFD_CLOEXEC));
  return fd.valid() &&
         write(fd.get(), file.data(), file.size()) == std::ssize(file) &&
         absl::LoadTimeZone(absl::StrCat("/proc/self/fd/", fd.get()), &zone);
}

absl::StatusOr<NamedZone> FindLocalZone() {
  const char* const variable = std::getenv("TZ");
  const std::string name(
      absl::StripPrefix(variable == nullptr ? "" : variable, ":"));
  if (name.empty() || name == "localtime") {
    return NamedZone{absl::LocalTimeZone()};
  }
  absl::TimeZone zone;
  if (absl::LoadTimeZone(name, &zone)) return NamedZone{zone};
  if (LoadRuleOfProcess(name, zone)) return NamedZone{zone, name};
  return absl::InvalidArgumentError(absl::StrCat(
      "TZ=", name,
      " is neither a zone in this machine's tzdata nor a whole POSIX rule"));
}

}  // namespace

const absl::StatusOr<NamedZone>& LocalZone() {
  static const auto* const zone = new auto(FindLocalZone());
  return *zone;
}

}  // namespace drover
