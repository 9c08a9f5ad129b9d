import re
from pathlib import Path

from tests.support.option_reference import option_reference

CHECKOUT = Path(__file__).parent.parent


def test_the_option_reference_is_current():
    assert (CHECKOUT / "docs/options.md").read_text() == option_reference(), "run `make docs`"


def test_links_between_pages_lead_somewhere():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), CHECKOUT / "models/README.md"]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https:|#)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
