"""MkDocs' hook: the pages link to examples and guides outside `docs/`, which the site gets too."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, InclusionLevel

_ROOT = Path(__file__).resolve().parent.parent


def on_files(files: Any, config: Any) -> Any:
    def add(name: str, text: str) -> None:
        files.append(
            File.generated(config, name, content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )

    for folder in sorted(_ROOT.glob("examples/*/")):
        sources = sorted(path for path in folder.glob("*.*"))
        for path in sources:
            text = f"# {path.name}\n\n```{path.suffix[1:]}\n{path.read_text()}```\n"
            add(f"examples/{folder.name}/{path.name}.md", text)
        links = "".join(f"- [{path.name}]({folder.name}/{path.name}.md)\n" for path in sources)
        add(f"examples/{folder.name}.md", f"# examples/{folder.name}\n\n{links}")
    add(
        "benchmarks/README.md",
        (_ROOT / "benchmarks/README.md").read_text().replace("../docs/", "../"),
    )
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return re.sub(r"\]\(\.\./((?:examples|benchmarks)/[^)]*?)(?:\.md)?\)", r"](\1.md)", markdown)
