#include "client/cli/command_line.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "client/base/limits.h"
#include "client/cli/commands/commands.h"
#include "client/cli/option_binder.h"

namespace drover::cli {
namespace {

constexpr int32_t kMaxInt32 = std::numeric_limits<int32_t>::max();

void AddGlobalOptions(const OptionBinder& options, Invocation& invocation) {
  options.Text(
      "--server", "ADDR", invocation.server,
      "unix:PATH or HOST:PORT [$DROVER_SERVER, else the local socket]");
  options.Flag("--json", invocation.json,
               "Print the API's messages as JSON Lines");
  const OptionBinder tcp =
      options.Group("Over TCP (each also as $DROVER_TOKEN_FILE and so on)");
  Credentials& credentials = invocation.credentials;
  tcp.Text("--token-file", "FILE", credentials.token_file,
           "The token [$DROVER_TOKEN]");
  tcp.Flag("--tls", credentials.tls, "Use TLS; each flag below implies it");
  tcp.Text("--tls-ca", "FILE", credentials.tls_ca,
           "Trust this authority [the system's]");
  tcp.Text("--tls-cert", "FILE", credentials.tls_cert, "A client certificate");
  tcp.Text("--tls-key", "FILE", credentials.tls_key, "Its key");
  tcp.Text("--tls-server-name", "NAME", credentials.tls_server_name,
           "The name in the server's certificate");
}

void AddJobOptions(const OptionBinder& options, JobFlags& flags) {
  const OptionBinder what = options.Group("What to run");
  what.Text("--task", "NAME", flags.task,
            "A named task; the words after -- are its args");
  what.Flag("--shell", flags.shell,
            "Run the words as a script, with bash or else sh");
  what.Repeated("--env", "K[=V]", flags.env,
                "Set a variable, or pass yours on");
  what.Flag("--clean-env", flags.clean_env, "Send no variables but --env");
  what.Text("--cwd", "DIR", flags.cwd, "The working folder");

  const OptionBinder output = options.Group("Output");
  output.Path("--stdout", "FILE", flags.stdout_file,
              "Have the worker write it whole to FILE");
  output.Path("--stderr", "FILE", flags.stderr_file, "The same");
  output.Text("--keep-output", "SIZE", flags.keep_output,
              "How much of each stream the server keeps [16MiB]");

  const OptionBinder size = options.Group("What it needs of its worker");
  size.Text("--cpus", "N", flags.cpus,
            "CPUs to reserve, such as 4 or 0.1; a slot is one [1]");
  size.Text("--memory", "SIZE", flags.memory,
            "Memory to reserve and not exceed, such as 512M or 1.5G");
  size.Number("--gpus", flags.gpus, 0, kMaxGpus, "Whole GPUs to reserve [0]");

  const OptionBinder hangs =
      options.Group("If it hangs (D is like 500ms, 1h30m or 7d)");
  hangs.Text("--stall-after", "D", flags.stall_after,
             "STUCK after D without progress [5m; 0 is off]");
  hangs.Text("--stuck-after", "D|auto", flags.stuck_after,
             "STUCK after running for D, or once overdue");
  hangs.Repeated("--on-stuck", "ACTION", flags.on_stuck,
                 "detach [default], kill, or a task to run; repeatable");
  hangs.Text("--timeout", "D", flags.timeout, "Stop an attempt after D");
  hangs.Repeated("--resource", "NAME", flags.resources,
                 "What it depends on, such as nfs:/mnt/scans");

  const OptionBinder when = options.Group("When and where");
  when.Text("--queue", "Q", flags.queue, "The queue [default]");
  when.Number("--priority", flags.priority, -kMaxInt32 - 1, kMaxInt32,
              "Higher runs first within the queue [0]");
  when.Text("--delay", "D", flags.delay, "Wait for D before the first run");
  when.Text("--run-at", "TIME", flags.run_at,
            "Wait until TIME, such as 2030-01-31T18:00:00Z");
  when.Text("--repeat-after", "D", flags.repeat_after,
            "Run again D after each run, until cancelled");
  when.Repeated("--after", "ID", flags.after,
                "Wait until these jobs have completed; ID[,ID...]");
  when.Text("--unique-key", "K", flags.unique_key,
            "Make no job while one with this key has not ended");
  when.Number("--max-attempts", flags.max_attempts, 1, kMaxInt32,
              "How often it may fail [1]");
  when.Text("--retry-backoff", "D", flags.retry_backoff,
            "The first pause between attempts; it doubles [1s]");
  when.Flag("--at-most-once", flags.at_most_once,
            "Never run twice, even after a crash");
  when.Repeated("--worker-label", "K=V", flags.worker_labels,
                "Run only on a worker with this label");
  when.Repeated("--label", "K=V", flags.labels, "A label to find it by");
}

void AddFilterOptions(const OptionBinder& options, FilterFlags& flags) {
  const OptionBinder filter = options.Group("Filter");
  filter.Repeated("--state", "S", flags.states,
                  "accepted, started, stuck, completed, failed, cancelled");
  filter.Text("--queue", "Q", flags.queue, "Only this queue");
  filter.Repeated("--label", "K=V", flags.labels, "Only with this label");
}

bool TakesWords(Command* command) {
  return command == Submit || command == Run || command == Map;
}

// Declares every subcommand to CLI11. Parsing fills in `invocation_` and
// chooses `command_`.
class CommandLine {
 public:
  CommandLine();

  int Run(std::vector<std::string> arguments);

 private:
  OptionBinder Add(const char* name, Command& command, const char* summary,
                   const char* footer);
  void AddMap();
  void AddSubmitting();
  void AddInspecting();
  void AddOperating();

  CLI::App app_{"Runs jobs that can hang, and says which is stuck and why.",
                "drover"};
  Invocation invocation_;
  Command* command_ = nullptr;
};

CommandLine::CommandLine() {
  app_.set_version_flag("--version", "drover " DROVER_VERSION);
  app_.require_subcommand(0, 1);
  app_.get_formatter()->column_width(26);
  AddGlobalOptions(OptionBinder(app_), invocation_);
  AddSubmitting();
  AddInspecting();
  AddOperating();
  app_.footer(R"(Start a server with `droverd`, then:
  drover run -- echo hello
  ls *.tif | drover map --stall-after 30s -- tesseract {} {.} pdf
  drover why 42

`drover SUBCOMMAND --help` has the options and more examples.)");
}

OptionBinder CommandLine::Add(const char* name, Command& command,
                              const char* summary, const char* footer) {
  CLI::App& app = *app_.add_subcommand(name, summary)->footer(footer);
  app.preparse_callback([this, &command](size_t) { command_ = &command; });
  AddGlobalOptions(OptionBinder(app), invocation_);
  return OptionBinder(app);
}

void CommandLine::AddMap() {
  const OptionBinder map = Add(
      "map", Map, "Run a job for each line of standard input, or each argument",
      R"(For the item in/a.tif, {} is in/a.tif, {.} in/a, {/} a.tif, {//} in, {/.} a,
and {#} its number. Without any of them, the item is the last argument.
Ctrl-C cancels the jobs. Exits 0 if all completed, and 1 if not.

Examples:
  drover map -- gzip ::: *.log
  find . -name '*.tif' -print0 | drover map -0 -j2 -- tesseract {} {.} pdf
  ls *.txt | drover map -k --shell -- 'sort {} | head -1'
  drover map --detach -- ping -c1 {} < hosts | drover wait -)");
  MapFlags& flags = invocation_.map;
  map.Flag("-0,--null", flags.null, "Items end with a NUL, not a newline");
  map.Flag("--dry-run", flags.dry_run, "Print the commands and run nothing");
  CLI::Option* detach =
      map.Flag("--detach", flags.detach, "Print the ids and return");
  for (CLI::Option* attached :
       {map.Number("-j,--jobs", flags.jobs, 0, kMaxInt32,
                   "Run at most N at once [0: as many as fit]"),
        map.Flag("-k,--keep-order", flags.keep_order,
                 "Print output in the order of the input"),
        map.Flag("--halt-on-failure", flags.halt_on_failure,
                 "Start no more jobs once one has failed"),
        map.Flag("--return-on-stuck", invocation_.return_on_stuck,
                 "Exit 3 when a job is stuck, and leave the jobs")}) {
    attached->excludes(detach);
  }
  AddJobOptions(map, invocation_.job);
}

void CommandLine::AddSubmitting() {
  const OptionBinder submit =
      Add("submit", Submit, "Schedule a job, and print its id", R"(Examples:
  drover submit --stall-after 30s -- convert /mnt/scans/a.tif a.png
  drover submit --task sleep -- 2s
  echo '{"command":{"argv":["echo","hi"]}}' | drover submit --file -)");
  submit.Path("--file", "FILE", invocation_.file,
              "A JobSpec as JSON on each line; - is stdin");

  const OptionBinder run = Add(
      "run", cli::Run, "Run a job, show its output, exit with its status",
      R"(The job gets piped or redirected input. Ctrl-C cancels it, and Ctrl-Z suspends
it. Exits with the command's status: 128 + a signal, 127 if it cannot start,
124 after --timeout, 137 if it runs out of memory.

Examples:
  drover run --cpus 4 --memory 2G -- make -j4
  drover run --timeout 10m --shell -- 'pg_dump app | gzip > app.sql.gz')");
  submit.Flag("--stdin", invocation_.send_stdin,
              "Give the job your standard input, under 1 MiB of it");
  run.Flag("--stdin", invocation_.send_stdin,
           "Send your standard input, even to another machine");
  AddJobOptions(submit, invocation_.job);
  AddJobOptions(run, invocation_.job);
  AddMap();

  const OptionBinder wait =
      Add("wait", Wait, "Wait for jobs to finish, by id or by filter",
          R"(Exits 0 if all completed, and 1 if one failed or was cancelled.

Examples:
  drover wait 41 42 43
  drover wait --queue ocr
  drover wait --any --timeout 5m - < ids)");
  wait.Ids(invocation_.ids);
  wait.Flag("--any", invocation_.any, "Return when the first has finished");
  wait.Text("--timeout", "D", invocation_.timeout,
            "Exit 124 after D, such as 90s");
  wait.Flag("--return-on-stuck", invocation_.return_on_stuck,
            "Exit 3 when a job is stuck");
  AddFilterOptions(wait, invocation_.filter);
  wait.Group("Filter").Flag("--all", invocation_.all, "Every job");
}

void CommandLine::AddInspecting() {
  Add("show", Show, "Describe jobs",
      "Example:\n  drover show 42 --json | jq .state")
      .Ids(invocation_.ids)
      ->required();

  const OptionBinder list = Add("list", List, "List jobs", R"(Examples:
  drover list --state stuck,failed
  drover list --newest-first --limit 20)");
  list.Number("--limit", invocation_.limit, 1, kMaxInt32, "Stop after N jobs");
  list.Flag("--newest-first", invocation_.newest_first, "List by falling id");
  AddFilterOptions(list, invocation_.filter);

  const OptionBinder logs = Add("logs", Logs, "Print what a job wrote",
                                "Example:\n  drover logs -f 42");
  logs.Id(invocation_.ids);
  logs.Flag("-f,--follow", invocation_.follow,
            "Go on until the job has finished");
  logs.Number("--attempt", invocation_.attempt, 1, kMaxInt32,
              "Which attempt [the latest]");

  const OptionBinder watch =
      Add("watch", Watch, "Print changes of state as they happen",
          R"(With ids, begins with their past and ends when they have finished.

Examples:
  drover watch 42
  drover watch --state stuck --json)");
  watch.Ids(invocation_.ids);
  watch.Text("--cursor", "CURSOR", invocation_.cursor,
             "Go on after the event with this cursor");
  AddFilterOptions(watch, invocation_.filter);

  Add("why", Why, "Say what a job hangs on, or waits for",
      "Example:\n  drover why 42")
      .Id(invocation_.ids);
  Add("top", Top, "Show stuck jobs, quarantines, queues and slots, live",
      "q quits. When not on a terminal, it prints one snapshot.");
  Add("workers", Workers, "Show what each worker has, and every slot does",
      "Example:\n  drover workers --json | jq .limbo");
  Add("queues", Queues, "List queues, with their limits and pauses",
      "One is listed while it has unfinished jobs, a limit or a pause.");
  Add("feeds", Feeds, "List watched folders and cron schedules",
      "Example, for the jobs of one:\n  drover list --label drover.feed=scans");
  Add("resources", Resources, "List resources and their quarantines",
      "Jobs name resources with --resource.");
}

void CommandLine::AddOperating() {
  for (const OptionBinder& options :
       {Add("cancel", Cancel, "Cancel jobs, by id or by filter", R"(Examples:
  drover cancel 41 42
  drover cancel --queue ocr --state accepted)"),
        Add("reschedule", Reschedule, "Run finished or stuck jobs again",
            R"(Examples:
  drover reschedule 42
  drover reschedule --state failed --label batch=7)")}) {
    options.Ids(invocation_.ids);
    AddFilterOptions(options, invocation_.filter);
    options.Group("Filter").Flag("--all", invocation_.all, "Every job");
  }

  const OptionBinder pause =
      Add("pause", Pause, "Start no more of a queue's jobs; running ones go on",
          "It lasts across restarts.\n\nExample:\n  drover pause default");
  pause.Text("QUEUE", "", invocation_.name, "The queue")->required();
  pause.Flag("--force", invocation_.force,
             "Pause a new queue that is named like a feed or a worker");
  Add("resume", Resume, "Undo a pause", "Example:\n  drover resume default")
      .Text("QUEUE", "", invocation_.name, "The queue")
      ->required();

  Add("release", Release, "Lift a resource's quarantine",
      "Example:\n  drover release nfs:/mnt/scans")
      .Text("NAME", "", invocation_.name, "The resource")
      ->required();

  const OptionBinder drain = Add(
      "drain", Drain, "Have a worker finish its jobs and exit",
      R"(The server's own worker cannot exit, and is resized to 0 slots instead.

Example:
  drover drain --wait --grace 10m scanner-3)");
  drain.Text("WORKER", "", invocation_.name, "Its name or instance")
      ->required();
  drain.Text("--grace", "D", invocation_.grace,
             "Run elsewhere what still runs after D [no limit]");
  drain.Flag("--wait", invocation_.wait, "Return when it runs nothing more");

  const OptionBinder resize =
      Add("resize", Resize, "Change a worker's number of slots",
          "A surplus slot goes when its job ends.\n\nExample:\n  drover resize "
          "scanner-3 8");
  resize.Text("WORKER", "", invocation_.name, "Its name or instance")
      ->required();
  resize
      .Number("SLOTS", invocation_.slots, 0, kMaxSlots,
              "How many it shall have")
      ->required();

  Add("restart", Restart, "Put a new droverd in place under running jobs",
      R"(The server, or that worker, starts the program that is now on disk, with the
same arguments. Running commands go on. Nothing changes if the new program
rejects the configuration. SIGUSR2 to a droverd does the same.

Examples:
  drover restart
  drover restart scanner-3)")
      .Text("WORKER", "", invocation_.worker,
            "Its name or instance [the server]");

  const OptionBinder backup = Add(
      "backup", Backup, "Copy the server's store to a file, while it runs",
      R"(The file has mode 0600, and appears whole or not at all. To restore it, stop
the server, remove DATA_DIR/drover.db-wal, and copy it to DATA_DIR/drover.db.

Examples:
  drover backup jobs.db
  drover backup - | gzip > jobs.db.gz)");
  backup.Path("FILE", "", invocation_.file, "Where to write it; - is stdout")
      ->required();
  backup.Flag("--force", invocation_.force, "Replace FILE if it exists");

  const OptionBinder bench =
      Add("bench", Bench, "Measure the server with jobs that do nothing",
          R"(The jobs are real, and stay in the server's store.

Examples:
  drover bench
  drover bench --jobs 2000 --batch 1 --in-flight 1)");
  BenchFlags& flags = invocation_.bench;
  bench.Number("--jobs", flags.jobs, 1, 100'000'000,
               "How many in all [200000]");
  bench.Number("--batch", flags.batch, 1, 10'000, "Jobs in a call [1000]");
  bench.Number("--in-flight", flags.in_flight, 1, 1'024,
               "Batches at a time [4]");
  bench.Number("--payload-bytes", flags.payload_bytes, 0, 1'000'000,
               "Of each job [100]");
  bench.Flag("--watch", flags.watch,
             "See jobs finish by one Watch, not by waits");
  bench.Text("--sleep", "D", flags.sleep, "Have each job sleep for D");
}

int CommandLine::Run(std::vector<std::string> arguments) {
  Console console;
  // `drover help X` means `drover X --help`.
  if (!arguments.empty() && arguments.front() == "help") {
    arguments.resize(std::min<size_t>(arguments.size(), 2));
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  // The words after "--" are the job's, so CLI11 must not see them. ":::"
  // starts the words too, so that `map --task T ::: a b` needs no "--".
  const auto words = std::ranges::find_if(arguments, [](const auto& word) {
    return word == "--" || word == ":::";
  });
  if (words != arguments.end()) {
    invocation_.words.assign(*words == "--" ? words + 1 : words,
                             arguments.end());
    arguments.erase(words, arguments.end());
  }
  const auto misuse = [&](const std::string& message) {
    const auto chosen = app_.get_subcommands();
    console.Say(message);
    console.Say(absl::StrCat("see `drover ",
                             chosen.empty() ? "" : chosen[0]->get_name() + " ",
                             "--help`"));
    return kExitMisuse;
  };
  try {
    // CLI11 expects a vector of arguments in reverse order.
    std::ranges::reverse(arguments);
    app_.parse(arguments);
  } catch (const CLI::Success& help) {
    return app_.exit(help);
  } catch (const CLI::ExtrasError&) {
    const std::string extra = app_.remaining(/*recurse=*/true).front();
    if (extra.starts_with('-')) return misuse("unknown option " + extra);
    if (command_ == nullptr) return misuse("unknown subcommand " + extra);
    return misuse("unexpected argument " + extra +
                  (TakesWords(command_) ? "; put -- before the command" : ""));
  } catch (const CLI::ParseError& error) {
    return misuse(error.what());
  }
  if (command_ == nullptr) {
    console.Err(app_.help());
    return kExitMisuse;
  }
  if (!TakesWords(command_) && !invocation_.words.empty()) {
    return misuse("only submit, run and map take words after --");
  }
  return Execute(*command_, invocation_, console);
}

}  // namespace

int RunCommandLine(std::vector<std::string> arguments) {
  return CommandLine().Run(std::move(arguments));
}

}  // namespace drover::cli
