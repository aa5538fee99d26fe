"""The results as Markdown."""

from .results import OURS, Results, mean_ratio

MISSING = "–"


def rounded(number: float) -> str:
    """To three significant digits, which is more than the runs agree on."""
    kept = float(f"{number:.3g}")
    return f"{kept:,.0f}" if kept >= 100 else f"{kept:#.3g}"


def table(title: str, headings: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
             for row in [headings, *rows]]
    lines.insert(1, "|---|" + "--:|" * (len(headings) - 1))
    return "\n".join([title, "", *lines])


def speed_table(results: Results) -> str:
    programs = [OURS, *results.peers()]
    standings = {standing.model: standing for standing in results.standings()}
    rows = []
    for model in results.cases:
        cells = {name: rounded(run.samples_per_s) for name, run in results.best(model).items()}
        standing = standings.get(model)
        if standing:
            cells[standing.peer] = f"**{cells[standing.peer]}**"
        rows.append([f"`{model}`", *(cells.get(name, MISSING) for name in programs),
                     f"{standing.ratio:.2f}" if standing else MISSING])
    if standings:
        rows.append([f"Geometric mean of {len(standings)}", *("" for _ in programs),
                     f"**{mean_ratio(list(standings.values())):.2f}**"])
    return table(f"Samples a second on {results.machine}. The ratio is to the peer in bold.",
                 ["Model", *programs, "Ratio"], rows)


def cost_table(results: Results) -> str:
    programs = [OURS, *results.peers()]
    rows = []
    for model in results.cases:
        cells = {name: f"{run.startup_s:.2f} / {run.peak_pss_mb:,.0f}"
                 for name, run in results.best(model).items()}
        rows.append([f"`{model}`", *(cells.get(name, MISSING) for name in programs)])
    return table("Seconds to the end of the first step / peak memory in MiB.",
                 ["Model", *programs], rows)


def all_reduce_table(results: Results) -> str:
    rows = []
    for kib in sorted({entry.kib for entry in results.all_reduces}):
        rounds = [entry for entry in results.all_reduces if entry.kib == kib]
        ours, theirs = min(r.tutti_us for r in rounds), min(r.mpi_us for r in rounds)
        size = f"{kib // 1024} MiB" if kib % 1024 == 0 else f"{kib} KiB"
        rows.append([size, rounded(ours), rounded(theirs), f"{theirs / ours:.2f}"])
    return table("Microseconds for an all-reduce.", ["Size", OURS, "MPI", "Ratio"], rows)


def failure_notes(results: Results) -> list[str]:
    models: dict[tuple[str, str], list[str]] = {}
    for program, reasons in results.failures.items():
        for model, reason in reasons.items():
            models.setdefault((program, reason), []).append(f"`{model}`")
    return [f"{program} did not run {', '.join(names)}: {reason}"
            for (program, reason), names in models.items()]


def markdown(results: Results) -> str:
    parts = [speed_table(results), *failure_notes(results), cost_table(results)]
    if results.all_reduces:
        parts.append(all_reduce_table(results))
    return "\n\n".join(parts)
