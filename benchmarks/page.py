"""CPU time to write a report, and for Chromium's main thread to open and use it: python -m benchmarks.page"""

import statistics
import tempfile
import time
from pathlib import Path

import mma_sim
from tests.reports.browser import chromium
from tests.reports.networks import deep_network

NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
ACTIONS = {
    "select": "select(layers[selected.index + 1])",
    "sort": "COLUMNS[1].heading.firstChild.click()",
    "zoom": "zoom(1.01)",
}


def browser_times_s(browser, path):
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def clock_s():
        page.evaluate(NEXT_FRAME)
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

    def cost_s(script):
        start_s = clock_s()
        page.evaluate(script)
        return clock_s() - start_s

    page.goto(path.as_uri(), timeout=120_000)
    times_s = {"open": clock_s()}
    times_s |= {name: statistics.median(cost_s(script) for _ in range(7)) for name, script in ACTIONS.items()}
    page.close()
    return times_s


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder) / "report.html"
        mma_sim.report("mmanet", path)  # loads the libraries
        for layers in (200, 2000, 20_000):
            model = deep_network(Path(folder), layers)
            start_s = time.process_time()
            mma_sim.report(model, path)
            times_s = {"write": time.process_time() - start_s} | browser_times_s(browser, path)
            figures = "  ".join(f"{name} {1e3 * time_s:,.0f} ms" for name, time_s in times_s.items())
            print(f"{layers:>6,} layers  {path.stat().st_size / 2**20:.1f} MB  {figures}")


if __name__ == "__main__":
    main()
