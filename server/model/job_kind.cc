#include "server/model/job_kind.h"

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/text.h"

namespace drover {
namespace {

constexpr char kTaskKindPrefix[] = "task:";
constexpr char kProgramKindPrefix[] = "program:";

}  // namespace

std::string KindOf(const JobClass& job_class) {
  return Printable(job_class.task.empty()
                       ? absl::StrCat(kProgramKindPrefix, job_class.queue, "/",
                                      job_class.program)
                       : absl::StrCat(kTaskKindPrefix, job_class.task),
                   kMaxNameBytes);
}

bool IsKind(std::string_view resource) {
  return resource.starts_with(kTaskKindPrefix) ||
         resource.starts_with(kProgramKindPrefix);
}

}  // namespace drover
