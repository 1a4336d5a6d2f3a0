"""The page as Chromium shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from mi_fast.report.page import write_report

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--virtual-time-budget=5000",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]  # fmt: skip
AWKWARD = "_</script><img src=x onerror=\"document.title='ran'\"> $\\frac{$ '" + "long" * 40

# The report's own policy admits no other script, so it is inspected from a page around it.
INSPECTOR = """<iframe src="report.html" style="width: 360px; height: 800px"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  const shown = () => all(".example").filter((example) => example.offsetHeight);
  const choose = (name, value) => {
    const field = page.querySelector(`[name=${name}]`);
    field.value = value;
    field.dispatchEvent(new Event("input", {bubbles: true}));
    return shown().length;
  };
  const found = {title: page.title, first: shown().length, answer: shown()[0].querySelector(".answered").textContent};
  found.prompt = shown()[0].querySelector(".asked").innerText;
  found.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  found.charts = all("img").map((image) => image.naturalWidth > 0);
  found.links = all("[src], [href]").map((own) => (own.getAttribute("src") ?? own.getAttribute("href")).slice(0, 5));
  page.querySelector(".more button").click();
  found.more = shown().length;
  found.searched = choose("text", "SECOND");
  choose("text", "");
  found.filtered = choose("task", "where");
  const place = (query) => shown()[0].querySelector(query).getBoundingClientRect();
  const whole = place("use"), box = place("rect.reference");
  found.box = [(box.x + box.width / 2 - whole.x) / whole.width, (box.y + box.height / 2 - whole.y) / whole.height];
  found.otherModel = choose("model", "0");
  document.querySelector("pre").textContent = JSON.stringify(found);
};
</script>"""


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_the_page_works_on_a_phone_and_shows_users_text_as_text(tmp_path, write_evaluation, write_study):
    rows = [(AWKWARD, "a", [AWKWARD, "first"])] * 6 + [(AWKWARD, "a", ["a", "second"])]
    located = ("where", [500, 50, 700, 150], [[500, 50, 700, 150]] * 2)
    folders = write_evaluation("a", rows), write_evaluation("b", [*rows, located], prompt=f"{AWKWARD}\nnext line")
    arms = [
        {"label": f"{AWKWARD}{number}", "point": f"{AWKWARD}{number}", "series": AWKWARD, "folders": folder}
        for number, folder in enumerate(folders)
    ]
    study = write_study(arms, title=AWKWARD, axis=AWKWARD[:60], notes=[AWKWARD], command=AWKWARD)
    write_report([study], tmp_path / "report.html")
    (inspector := tmp_path / "inspector.html").write_text(INSPECTOR)

    command = [CHROMIUM, *FLAGS, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", inspector.as_uri()]
    dumped = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout
    found = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dumped, re.S)[1]))

    assert found["title"].startswith(AWKWARD)
    assert AWKWARD in found["answer"]
    assert found["prompt"].endswith("\nnext line")
    assert found["charts"] == [True, True]
    assert set(found["links"]) == {"data:", "#pict"}
    assert found["overflow"] == 0
    assert [found[key] for key in ("first", "more", "searched", "filtered", "otherModel")] == [5, 8, 1, 1, 0]
    assert found["box"] == pytest.approx([600 / 800, 100 / 400], abs=0.01)
