"""The manual's code runs, and the names and links in it exist."""

import re
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import ldt_ppl as ldt
from ldt_ppl.files.write import write_video

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in PAGES[p]], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video = ldt.datasets.rings(3, shape=(48, 48), frames=30, random_seed=0)["video"]
    write_video(video, "river.mp4", value_range=(0, 255))
    names = {"__name__": "__main__"}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.DOTALL)), names)
    plt.close("all")
    assert names["ldt"] is ldt


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[target].lower(), re.MULTILINE)
                assert anchor.replace("-", " ") in headings, f"{page.name} links to #{anchor}"


def test_the_reports_table_names_real_functions_and_tests():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    for name in re.findall(r"`([\w.]+)`", PAGES[ROOT / "docs/report.md"]):
        module, _, function = name.rpartition(".")
        assert (
            hasattr(import_module(f"ldt_ppl.{module}"), function)
            if module
            else f"def {name}(" in tests
        )


def test_every_public_name_loads_and_is_in_the_reference():
    names = [*ldt.__all__, *ldt.diagnostics.__all__, *ldt.plots.__all__]
    assert all(getattr(ldt, name).__doc__ for name in ldt.__all__)
    assert [name for name in names if f"`{name}" not in PAGES[ROOT / "docs/api.md"]] == []
