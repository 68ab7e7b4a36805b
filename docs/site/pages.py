"""MkDocs hooks that gather the site's pages.

The site has the repository's layout, so one relative link works in both. Notebooks are shown with
their stored outputs, and equations become MathML, which browsers typeset without a script.
"""

import html
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.structure.files import File, Files
from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
MODULES = ("diagnostics", "plots", "datasets", "errors")
CHAPTERS = {"files": "Video", "camera": "Video", "video": "Video", "sampling": "PyMC"}


def public_names() -> dict[str, str]:
    """Map each top-level name to its page of the reference."""
    stub = (ROOT / "ldt_ppl/__init__.pyi").read_text()
    found = re.findall(r"^from \.(\w+)\S* import (\w+)", stub, re.MULTILINE)
    return {name: CHAPTERS.get(part, "Fitting") for part, name in found}


def reference() -> dict[str, str]:
    """Write each page of the reference, as directives for mkdocstrings."""
    note = "The examples use the names that the [overview](../docs/api.md#examples) sets up."
    pages = {title: f"# {title}\n\n{note}\n\n" for title in ("Video", "Fitting", "PyMC")}
    for name, title in sorted(public_names().items(), key=lambda x: (x[0].lower(), x[0].istitle())):
        pages[title] += f"::: ldt_ppl.{name}\n\n"
    for name in MODULES:
        options = "    options: {show_root_heading: false, show_root_toc_entry: false}"
        pages[name] = f"# ldt_ppl.{name}\n\n{note}\n\n::: ldt_ppl.{name}\n{options}\n"
        if (stub := ROOT / f"ldt_ppl/{name}/__init__.pyi").exists():  # its names load on first use
            for member in sorted(re.findall(r" as (\w+)", stub.read_text())):
                pages[name] += f"\n::: ldt_ppl.{name}.{member}\n"
    return pages


def on_files(files: Files, config: Any) -> Files:
    """Add every page, and list in the navigation those that mkdocs.yml does not."""
    sections = {title: pages for entry in config.nav for title, pages in entry.items()}

    def add(uri: str, content: str | bytes, section: str = "", title: str = "") -> None:
        files.append(File.generated(config, uri, content=content))
        if section and repr(uri) not in repr(config.nav):
            sections[section].append({title: uri} if title else uri)

    for path in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.*"))]:
        add(path.relative_to(ROOT).as_posix(), path.read_bytes(), "Guides" * (path.suffix == ".md"))
    exporter = MarkdownExporter()
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        text, made = exporter.from_filename(str(path), {"unique_key": path.stem})
        text += f"\n\n[Download this notebook](<{path.name}>).\n"
        add(f"notebooks/{path.stem}.md", text, "Notebooks")
        for name, content in {path.name: path.read_bytes(), **made["outputs"]}.items():
            add(f"notebooks/{name}", content)
    for folder, section in {"models": "Models to copy", "notebooks": "Notebooks"}.items():
        for path in sorted(ROOT.glob(f"{folder}/*.py")):
            text = f"# {folder}/{path.name}\n\n```python\n{path.read_text()}```\n"
            add(f"{folder}/{path.stem}.md", text, section, path.name)
    for title, text in reference().items():
        add(f"reference/{title.lower()}.md", text, "Reference", title)
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point links at the pages of notebooks and model files, and public names at the reference."""
    if page.file.src_uri == "docs/api.md":
        names = "|".join(public_names())
        markdown = re.sub(rf"(?<!\[)`({names})(\([^`]*)?`", r"[\g<0>][ldt_ppl.\1]", markdown)
    markdown = markdown.replace("](notebooks)", "](notebooks/1-segment-a-video.md)")
    return re.sub(r"(\]\((?!http)[^)]*)\.(ipynb|py)\)", r"\1.md)", markdown)


def on_page_content(content: str, page: Any, **_: Any) -> str:
    """Typeset the equations, and link the pages that docstrings name."""
    if page.file.src_uri.startswith("reference/"):
        content = re.sub(r"(docs/[\w-]+)\.md", r'<a href="../\1.html">\g<0></a>', content)

    def typeset(found: re.Match) -> str:
        display = "block" if found["opening"] == "[" else "inline"
        mathml = convert(html.unescape(found["tex"]), display=display)
        if "\\" in mathml:  # the converter passes a command that it doesn't know through
            raise ValueError(f"Cannot typeset {found['tex']}")
        return found["tag"] + mathml.replace("<mi>&#x0007E;</mi>", "<mo>∼</mo>")  # \sim

    equation = r'(?P<tag>class="arithmatex">)\\(?P<opening>[(\[])(?P<tex>.*?)\\[)\]](?=</)'
    return re.sub(equation, typeset, content, flags=re.DOTALL)
