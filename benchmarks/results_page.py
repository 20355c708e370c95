"""Write the tables and charts of docs/results.md again, from the JSON files in docs/results/.

python benchmarks/results_page.py
"""

import json
from collections.abc import Iterator
from pathlib import Path

from annserve.bench import curve, document, paper, results, standings
from annserve.report import Block, Chart, Heading, Items, Table, Text, charts, markdown

DOCS = Path(__file__).parents[1] / "docs"
SETS = ("photo-sift", "wordnet-minilm", "fashion-mnist")
MARK = "<!-- benchmarks/results_page.py writes everything below this line. -->"


def one_set(name: str) -> Iterator[Block]:
    found = results.load(results.Results, DOCS / "results" / f"{name}.json")
    data = found.data
    yield Heading(name)
    yield Text(
        f"{data.rows:,} rows of {data.dim} dimensions, {data.metric}; {data.queries:,} reported queries."
    )
    yield Items(document.findings(found))
    yield standings.speed_chart(found.runs, 10, f"{name}, recall@10")
    yield document.speed_table(found, 10)
    yield paper.table(found.runs)
    yield Items(paper.orderings(found.runs))
    yield document.memory_table(found)
    yield document.build_table(found)
    if found.http:
        yield document.http_table(found)


def services() -> Iterator[Block]:
    found, recalls = json.loads((DOCS / "results/services.json").read_text()), (0.95, 0.99)
    calls = {f"{found['connections']} connections": "qps", "1 connection": "single_qps"}

    def speed(runs: list[dict], key: str, recall: float) -> str:
        reading = curve.cost_at([(run["recall"], 1 / run[key]) for run in runs], recall)
        return standings.Standing(*reading, rough=False).speed() if reading else standings.NOT_REACHED

    yield Heading("Beside Chroma and pgvector")
    yield Table(
        ["Service", "Version", *(f"{call}, {recall}" for call in calls for recall in recalls), "Load, s"],
        [
            [
                name,
                service["version"],
                *(speed(service["runs"], key, recall) for key in calls.values() for recall in recalls),
                standings.number(service["load_seconds"]),
            ]
            for name, service in found["services"].items()
        ],
        f"Single queries answered a second at equal recall@{found['k']}, on the first {found['rows']:,} rows "
        f"of {found['data']}. The server has one core and the load generator the other.",
        labels=2,
    )


def rendered(block: Block) -> str:
    text = markdown.render(block)
    if isinstance(block, Chart):
        file = markdown.chart_file(block)
        (DOCS / "results" / file).write_text(charts.svg(block), encoding="utf-8")
        return text.replace(f"({file})", f"(results/{file})")
    return text


if __name__ == "__main__":
    page = DOCS / "results.md"
    blocks = [*(block for name in SETS for block in one_set(name)), *services()]
    prose = page.read_text(encoding="utf-8").partition(MARK)[0]
    page.write_text("\n\n".join([prose + MARK, *map(rendered, blocks)]) + "\n", encoding="utf-8")
