import re
from pathlib import Path

from tests.support.option_reference import option_reference

CHECKOUT = Path(__file__).parent.parent


def test_the_option_reference_is_current():
    assert (CHECKOUT / "docs/options.md").read_text() == option_reference(), "run `make docs`"


def test_the_manual_is_short():
    words = sum(len(page.read_text().split()) for page in CHECKOUT.glob("docs/*.md"))
    assert 0 < words < 20_000


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_a_page_and_a_heading():
    places = "*.md", "docs/*.md", "[!.]*/README.md", "tests/*/README.md"
    pages = [page for place in places for page in CHECKOUT.glob(place)]
    assert {"CHANGELOG.md", "CONTRIBUTING.md"} <= {page.name for page in pages}
    links = [
        (page.parent / file if file else page, anchor)
        for page in pages
        for file, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", prose(page))
    ]
    assert links
    assert [page for page, _ in links if not page.exists()] == []
    assert [
        (page, anchor) for page, anchor in links if anchor and anchor not in anchors(page)
    ] == []


def test_pages_that_the_source_names_exist():
    source = "".join(file.read_text() for file in CHECKOUT.glob("yolo_rocm/**/*.py"))
    pages = set(re.findall(r"docs/\w+\.md", source))
    assert pages
    assert [page for page in pages if not (CHECKOUT / page).exists()] == []


def test_files_that_the_architecture_names_exist():
    files = re.findall(r"`([\w/]+\.py)`", (CHECKOUT / "docs/architecture.md").read_text())
    assert files
    assert [file for file in files if not (CHECKOUT / "yolo_rocm" / file).exists()] == []
