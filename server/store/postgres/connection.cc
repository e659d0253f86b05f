#include "server/store/postgres/connection.h"

#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/base/status_macros.h"
#include "client/base/text.h"
#include "client/base/time.h"
#include "server/store/errors.h"

namespace drover::postgres {
namespace {

// These are the ids of types in PostgreSQL's table pg_type.
constexpr Oid kBytea = 17;
constexpr Oid kBigint = 20;
constexpr Oid kByteaArray = 1001;
constexpr Oid kBigintArray = 1016;
// libpq's code for the binary format of parameters and results.
constexpr int kBinary = 1;

constexpr std::chrono::milliseconds kCancelCheckInterval{50};

// libpq's connection keywords and their values. A later value overrides an
// earlier one, and an empty value is ignored.
using Keywords = std::vector<std::pair<const char*, const char*>>;

// The last four make the kernel close a connection to a host that has gone, and
// keep a firewall from forgetting an idle connection.
constexpr auto kDefaultKeywords = std::to_array<Keywords::value_type>({
    {"connect_timeout", "2"},
    {"target_session_attrs", "read-write"},
    {"fallback_application_name", "droverd"},
    {"keepalives_idle", "5"},
    {"keepalives_interval", "1"},
    {"keepalives_count", "5"},
    {"tcp_user_timeout", "10000"},
});

PGconn* ConnectWith(const Keywords& keywords) {
  std::vector<const char*> keys, values;
  for (const auto& [key, value] : keywords) {
    keys.push_back(key);
    values.push_back(value);
  }
  keys.push_back(nullptr);
  values.push_back(nullptr);
  return PQconnectdbParams(keys.data(), values.data(), /*expand_dbname=*/1);
}

// Returns the default keywords that the user has not set in the URI, a service
// file or an environment variable. Passing a default regardless would override
// the service file and the variables.
Keywords DefaultsNotSetBy(const std::string& uri) {
  // libpq merges those three sources and then rejects the invalid value before
  // it connects, which leaves the merged options to be read.
  PGconn* const refused =
      ConnectWith({{"dbname", uri.c_str()}, {"channel_binding", "invalid"}});
  PQconninfoOption* const options = PQconninfo(refused);
  Keywords left(kDefaultKeywords.begin(), kDefaultKeywords.end());
  for (const auto* option = options;
       option != nullptr && option->keyword != nullptr; ++option) {
    if (option->val == nullptr || *option->val == '\0') continue;
    const bool is_libpq_default =
        option->compiled != nullptr &&
        std::strcmp(option->val, option->compiled) == 0 &&
        (option->envvar == nullptr || std::getenv(option->envvar) == nullptr);
    if (is_libpq_default) continue;
    std::erase_if(left, [option](const auto& keyword) {
      return std::strcmp(keyword.first, option->keyword) == 0;
    });
  }
  PQconninfoFree(options);
  PQfinish(refused);
  return left;
}

// Receives the server's notices, and sets Connection::unreplicated_ if one
// comes from PostgreSQL's function that waits for a synchronous standby.
void NoteCancelledWait(void* unreplicated, const PGresult* notice) {
  const char* source = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
  if (source != nullptr && std::string_view(source) == "SyncRepWaitForLSN")
    *static_cast<bool*>(unreplicated) = true;
}

void Append32(size_t number, std::string& out) {
  const uint32_t wire = htobe32(static_cast<uint32_t>(number));
  out.append(reinterpret_cast<const char*>(&wire), sizeof wire);
}

void Append64(int64_t number, std::string& out) {
  const uint64_t wire = htobe64(static_cast<uint64_t>(number));
  out.append(reinterpret_cast<const char*>(&wire), sizeof wire);
}

// Returns the binary header of a one-dimensional array that has no NULLs and is
// indexed from 1.
std::string ArrayHeader(Oid element, size_t count) {
  std::string header;
  for (const size_t field : std::array<size_t, 5>{1, 0, element, count, 1})
    Append32(field, header);
  return header;
}

std::string ErrorMessage(const char* message) {
  std::string text = message == nullptr ? "no reason given" : message;
  absl::RemoveExtraAsciiWhitespace(&text);
  return "PostgreSQL: " + Printable(text, kMaxFailureMessageBytes);
}

absl::Status ErrorOf(const PGresult* result) {
  const char* field = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const std::string_view state = field == nullptr ? "" : field;
  // Only the primary message is used, because the detail may quote a row.
  const std::string message = ErrorMessage(
      field == nullptr ? PQresultErrorMessage(result)
                       : PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
  // The codes are not_null_violation, disk_full, data_corrupted and
  // index_corrupted.
  if (state == "23502") return StaleEpochError();
  if (state == "53100") return absl::ResourceExhaustedError(message);
  if (state == "XX001" || state == "XX002") return absl::DataLossError(message);
  return absl::UnavailableError(message);
}

}  // namespace

bool IsValidUri(const std::string& uri) {
  // If the password has an unescaped @ or /, libpq takes part of it for the
  // host, the port or the database, and quotes that part in its errors.
  const size_t path = uri.find('/', uri.find("//") + 2);
  if (std::ranges::count(uri.substr(0, path), '@') > 1) return false;
  if (uri.find('@', path) < uri.find('=', path)) return false;
  PQconninfoOption* const options = PQconninfoParse(uri.c_str(), nullptr);
  PQconninfoFree(options);
  return options != nullptr;
}

Parameter::Parameter(int64_t number) : type_(kBigint) {
  Append64(number, bytes_);
}

Parameter::Parameter(std::string_view bytes) : type_(kBytea), bytes_(bytes) {}

Parameter::Parameter(const std::vector<int64_t>& numbers)
    : type_(kBigintArray), bytes_(ArrayHeader(kBigint, numbers.size())) {
  for (const int64_t number : numbers) {
    Append32(sizeof number, bytes_);
    Append64(number, bytes_);
  }
}

Parameter::Parameter(const std::vector<std::string_view>& blobs)
    : type_(kByteaArray), bytes_(ArrayHeader(kBytea, blobs.size())) {
  for (const std::string_view blob : blobs) {
    Append32(blob.size(), bytes_);
    bytes_ += blob;
  }
}

QueryResult::QueryResult(pg_result* result) : result_(result, PQclear) {}

int QueryResult::size() const { return PQntuples(result_.get()); }

int64_t QueryResult::Integer(int row, int column) const {
  uint64_t wire = 0;
  if (PQgetlength(result_.get(), row, column) == sizeof wire)
    std::memcpy(&wire, PQgetvalue(result_.get(), row, column), sizeof wire);
  return static_cast<int64_t>(be64toh(wire));
}

std::string QueryResult::Bytes(int row, int column) const {
  return {PQgetvalue(result_.get(), row, column),
          static_cast<size_t>(PQgetlength(result_.get(), row, column))};
}

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(
    const Target& target) {
  // libpq's own error message would quote the URI, including any password.
  if (!IsValidUri(target.uri))
    return absl::InvalidArgumentError("the PostgreSQL URI is malformed");
  std::string password;
  if (target.password) {
    DROVER_ASSIGN_OR_RETURN(password, target.password());
  }
  Keywords keywords = DefaultsNotSetBy(target.uri);
  keywords.emplace_back("dbname", target.uri.c_str());
  keywords.emplace_back("password", password.c_str());
  std::unique_ptr<Connection> opened(new Connection(ConnectWith(keywords)));
  PGconn* const connection = opened->connection_;
  if (PQstatus(connection) != CONNECTION_OK ||
      PQsetnonblocking(connection, 1) != 0 ||
      PQenterPipelineMode(connection) != 1) {
    return opened->ConnectionError();
  }
  PQsetNoticeReceiver(connection, NoteCancelledWait, &opened->unreplicated_);
  return opened;
}

// Only libpq's blocking connect moves on to the next host after a timeout, and
// it cannot be interrupted. So it runs on a detached thread, which is left to
// finish by itself if the wait is cancelled.
absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(
    const Target& target, CancelCheck check_cancelled) {
  constexpr int kMaxAtOnce = 32;
  static std::atomic<int> opening = 0;
  DROVER_RETURN_IF_ERROR(check_cancelled());
  if (opening >= kMaxAtOnce) {
    return absl::UnavailableError(
        absl::StrCat(kMaxAtOnce, " attempts to connect to PostgreSQL hang"));
  }
  std::packaged_task<absl::StatusOr<std::unique_ptr<Connection>>()> task(
      [target] {
        ++opening;
        auto opened = Open(target);
        --opening;
        return opened;
      });
  auto result = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot start a thread: ", error.what()));
  }
  while (result.wait_for(kCancelCheckInterval) != std::future_status::ready)
    DROVER_RETURN_IF_ERROR(check_cancelled());
  return result.get();
}

bool Connection::WasClosed() const {
  // An idle server sends nothing except the reason for closing the connection.
  pollfd event{PQsocket(connection_), POLLIN};
  return poll(&event, 1, 0) > 0;
}

Connection::~Connection() { PQfinish(connection_); }

absl::Status Connection::ConnectionError() const {
  return absl::UnavailableError(ErrorMessage(PQerrorMessage(connection_)));
}

bool Connection::Send(const Statement& statement) {
  std::vector<Oid> types;
  std::vector<const char*> values;
  std::vector<int> lengths;
  for (const Parameter& parameter : statement.parameters) {
    types.push_back(parameter.type_);
    values.push_back(parameter.bytes_.data());
    lengths.push_back(static_cast<int>(parameter.bytes_.size()));
  }
  const std::vector<int> formats(types.size(), kBinary);
  return PQsendQueryParams(connection_, statement.sql.c_str(),
                           static_cast<int>(types.size()), types.data(),
                           values.data(), lengths.data(), formats.data(),
                           kBinary) == 1;
}

absl::Status Connection::WaitForResult(CancelCheck check_cancelled) {
  while (PQisBusy(connection_) != 0) {
    const int unsent = PQflush(connection_);
    if (unsent < 0) return ConnectionError();
    // PQflush also reads, so the result may have arrived.
    if (PQisBusy(connection_) == 0) break;
    DROVER_RETURN_IF_ERROR(check_cancelled());
    pollfd event{PQsocket(connection_),
                 static_cast<short>(unsent == 0 ? POLLIN : POLLIN | POLLOUT)};
    poll(&event, 1, static_cast<int>(kCancelCheckInterval.count()));
    if (PQconsumeInput(connection_) == 0) return ConnectionError();
  }
  return absl::OkStatus();
}

absl::StatusOr<QueryResult> Connection::Run(
    const std::vector<Statement>& statements, std::chrono::milliseconds limit,
    CancelCheck check_cancelled,
    std::optional<std::chrono::milliseconds> first_answer_limit) {
  const auto keep_waiting = [&, check_time = TimeLimit(limit)] {
    DROVER_RETURN_IF_ERROR(check_time());
    return check_cancelled();
  };
  DROVER_RETURN_IF_ERROR(keep_waiting());
  for (const Statement& statement : statements) {
    if (!Send(statement)) return ConnectionError();
    if (first_answer_limit && &statement == &statements.front() &&
        PQsendFlushRequest(connection_) != 1) {
      return ConnectionError();
    }
  }
  if (PQpipelineSync(connection_) != 1) return ConnectionError();
  if (first_answer_limit) {
    const auto check_first_time = TimeLimit(*first_answer_limit);
    const auto keep_waiting_for_first = [&] {
      DROVER_RETURN_IF_ERROR(keep_waiting());
      return check_first_time();
    };
    DROVER_RETURN_IF_ERROR(WaitForResult(keep_waiting_for_first));
  }
  QueryResult last(nullptr);
  while (true) {
    DROVER_RETURN_IF_ERROR(WaitForResult(keep_waiting));
    PGresult* const result = PQgetResult(connection_);
    if (result == nullptr) {  // Between two statements.
      if (PQstatus(connection_) != CONNECTION_OK) return ConnectionError();
      continue;
    }
    QueryResult owner(result);
    switch (PQresultStatus(result)) {
      case PGRES_PIPELINE_SYNC:
        if (!unreplicated_) return last;
        return absl::UnavailableError(
            "PostgreSQL: the wait for the synchronous standby was cancelled");
      case PGRES_TUPLES_OK:
        last = std::move(owner);
        break;
      case PGRES_COMMAND_OK:
        break;
      default:
        return ErrorOf(result);
    }
  }
}

std::function<absl::Status()> TimeLimit(std::chrono::milliseconds limit) {
  return [limit, end = std::chrono::steady_clock::now() + limit] {
    if (std::chrono::steady_clock::now() < end) return absl::OkStatus();
    return absl::UnavailableError("PostgreSQL does not answer within " +
                                  FormatDuration(limit));
  };
}

}  // namespace drover::postgres
