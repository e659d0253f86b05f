"""Which figures are compared, what their ratios must reach, and how they are shown."""

import statistics
from dataclasses import dataclass
from html import escape

Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Row:
    label: str
    ours: str
    theirs: str | None = None
    # Of the ratio or, with nothing to compare, of the figure.
    at_least: float | None = None
    at_most: float | None = None


ROWS = [
    Row("Durable jobs/s, batched : beanstalkd", "batched", "beanstalkd", at_least=30),
    Row("The same through a remote worker", "remote", "beanstalkd", at_least=15),
    Row("The same, one job a call, 64 in flight", "one a call", "beanstalkd", at_least=3),
    Row("The same, with a wait for each job too", "one a call and a wait", "beanstalkd"),
    Row("In memory, jobs/s : Gearman", "in memory", "Gearman", at_least=0.7),
    Row("/bin/true a second, map : xargs", "map", "xargs", at_least=0.95),
    Row("MiB/s through run -- cat : a bare cat", "piped", "bare pipe", at_least=0.25),
    Row("One durable job, p50 ms : beanstalkd", "p50", "beanstalkd p50", at_most=3),
    Row("One durable job, p99 ms : beanstalkd", "p99", "beanstalkd p99"),
    Row("The first 1,000 after a start, p50 ms", "fresh p50", "beanstalkd fresh p50"),
    Row("tesseract, speed-up on all cores : xargs", "speed-up", "xargs speed-up", at_least=0.95),
    Row("drover::pool tasks/s : a mutex pool", "pool", "plain pool", at_least=0.9),
    Row("Bytes of memory a queued job", "bytes a job", at_most=300),
    Row("The same : beanstalkd", "bytes a job", "beanstalkd bytes a job"),
    Row("Jobs/s with a backlog and a past : without", "with a backlog", "without a backlog", at_least=0.8),
    Row("Restart with a backlog, s : beanstalkd", "restart", "beanstalkd restart", at_most=2),
    Row("Jobs/s with 10,000 waits : without", "with waits", "without waits", at_least=0.8),
    Row("Threads with 10,000 waits : without", "threads with waits", "threads without waits", at_most=1),
    *(Row(f"Seconds to {verb} 1 million : 100,000", verb, f"{verb} at a tenth") for verb in ("fill", "run", "restart")),
    Row("Start, s: 1 million finished, 2 GiB : a tenth", "start", "start with a tenth", at_most=2),
    Row("The same after a crash", "start after a crash", "start after a crash with a tenth", at_most=2),
    Row("Bytes a job at 1 million : 100,000", "bytes a job", "bytes a job at a tenth"),
    *(Row(f"{name.capitalize()} at 10 million", f"{name} at the limit")
      for name in ("fill", "run", "restart", "bytes a job")),
    *(Row(f"Jobs/s on {count} remote, batched : not", f"{count} batched", f"{count} unbatched", at_least=3)
      for count in (1, 2, 3)),
    *(Row(f"20 ms jobs/s a worker, {count} workers : 1", f"{count} sleeping", "1 sleeping", at_least=0.9)
      for count in (4, 16, 32)),
    Row("Jobs/s on PostgreSQL : bare batches", "on PostgreSQL", "bare PostgreSQL", at_least=0.5),
    Row("Server CPU a job, µs, beside 1,000 idle clients : alone", "batched beside idle clients", "batched alone",
        at_most=1.2),
    Row("The same, one job a call", "single beside idle clients", "single alone", at_most=1.2),
    Row("Seconds for list --json : list", "list as JSON", "list", at_most=3),
    Row("Seconds for wait --all --timeout 1s, 1 million jobs", "wait with a timeout", at_most=1.5),
    Row("% of a core, idle", "idle"),
    Row("% of a core, watching 200 commands", "watching", at_most=2),
    Row("The same with stall_after 30s", "watching closely", at_most=2),
    Row("% of a core, watching 200 mixed programs", "watching programs", at_most=2),
]


@dataclass(frozen=True)
class Result:
    label: str
    ours: list[float]
    theirs: list[float]
    # The median of the rounds' ratios, or of the figure itself.
    value: float
    target: str
    met: bool | None


def results(samples: Samples) -> list[Result]:
    found = []
    for row in ROWS:
        ours, theirs = samples.get(row.ours, []), samples.get(row.theirs or "", [])
        if not ours or (row.theirs and not theirs):
            continue
        value = statistics.median([a / b for a, b in zip(ours, theirs)] or ours)
        target, met = "", None
        if row.at_least is not None:
            target, met = f">= {row.at_least:g}", value >= row.at_least
        if row.at_most is not None:
            target, met = f"<= {row.at_most:g}", value <= row.at_most
        found.append(Result(row.label, ours, theirs, value, target, met))
    return found


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    """The median, and half of the range as a share of it."""
    if not values:
        return ""
    median = statistics.median(values)
    return number(median) + (f" ±{(max(values) - min(values)) / 2 / median:.0%}" if len(values) > 1 and median else "")


def table(found: list[Result]) -> str:
    lines = [["Measure", "Drover", "Against", "Ratio", "Must be"]]
    lines += [[each.label, spread(each.ours), spread(each.theirs), number(each.value) if each.theirs else "",
               each.target + (", missed" if each.met is False else "")] for each in found]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


BARS = {"beanstalkd": "beanstalkd, durable", "one a call": "Drover, durable, one job a call",
        "on PostgreSQL": "Drover, durable, PostgreSQL", "remote": "Drover, durable, remote worker",
        "batched": "Drover, durable", "in memory": "Drover, in memory", "Gearman": "Gearman, in memory"}


def chart(samples: Samples) -> str:
    """Jobs a second, as SVG."""
    rates = sorted((statistics.median(samples[name]), label) for name, label in BARS.items() if name in samples)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{26 * len(rates) + 40}" '
             'font-family="sans-serif" font-size="13">', '<rect width="100%" height="100%" fill="white"/>',
             '<text x="230" y="20" font-weight="bold">No-op jobs a second</text>']
    for place, (rate, label) in enumerate(rates):
        top, width = 32 + 26 * place, round(410 * rate / rates[-1][0])
        colour = "#2b6cb0" if label.startswith("Drover") else "#a0aec0"
        parts.append(f'<text x="222" y="{top + 14}" text-anchor="end">{escape(label)}</text>'
                     f'<rect x="230" y="{top}" width="{width}" height="19" fill="{colour}"/>'
                     f'<text x="{236 + width}" y="{top + 14}">{number(rate)}</text>')
    return "\n".join([*parts, "</svg>\n"])
