"""Redraw the picture in docs/report.md: python -m benchmarks.report_screenshot"""

import tempfile
from pathlib import Path

import mma_sim
from tests.reports.browser import chromium

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder) / "report.html"
        mma_sim.report("mmanet", path, mma_sim.Budget(fps=100))
        page = browser.new_page(viewport={"width": 1366, "height": 1760})
        page.goto(path.as_uri())
        page.get_by_role("button", name="Time µs").click()
        page.locator("#table-rows > *", has_text="dilation").first.click()
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
