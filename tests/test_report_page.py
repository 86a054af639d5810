"""`ledger report`, opened in headless Chromium with no network."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from plot_helpers import MARKUP_NAME, TOKEN, launch_walk_study, read_report_json
from project import REPO, Project, wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CORPUS = REPO.parent / "shared" / "corpus"
# The study's source and config contain this user name.
USER_ENVIRONMENT = {"LOGNAME": "marguerite"}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def walk_study(tmp_path_factory):
    """The `walk` study in its second version, with a run outside it, imported scores, and their report.html."""
    project = launch_walk_study(Project(tmp_path_factory.mktemp("report") / "lab"))
    project.edit_file("train.py", new="# the second version\n")
    project.run_runner("freeze", ".", "--reason", "a comment in /srv/notes/today", "--keep", "train")
    project.run_python("import ledger\nwith ledger.start('probe') as run:\n    run.log({'x': 1}); run.log({'x': 2})")
    project.write_files({"docs/atari.csv": "algorithm,task,score\nppo,a,0.25\nppo,b,0.25\nsac,a,0.75\nsac,b,0.75\n"})
    project.run_ledger("import", "docs/atari.csv")
    project.run_ledger("report", "--output", "report.html", env=USER_ENVIRONMENT)
    return project


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM_PATH) as browser:
        yield browser


@pytest.fixture
def page(browser, walk_study):
    """The open report. The test fails if it logs an error, makes a request, or parses `MARKUP_NAME` as HTML."""
    page = browser.new_context(offline=True, viewport={"width": 1280, "height": 900}).new_page()
    request_urls = []
    console_messages = []
    page_errors = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("console", lambda message: console_messages.append(message))
    page.on("pageerror", lambda error: page_errors.append(error))
    report_url = (walk_study.root / "report.html").as_uri()
    page.goto(report_url)
    yield page
    assert page.locator("img").count() == 0
    assert set(request_urls) == {report_url}
    assert [message.text for message in console_messages if message.type == "error"] == []
    assert page_errors == []
    page.context.close()


def find_section(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))


def read_report_text(path):
    """Return the HTML of the report at `path`, followed by its decompressed data."""
    return path.read_text() + read_report_json(path)


def test_page_shows_tables_graph_grid_refusals_and_versions(page, walk_study):
    expect(page.locator(".caveats")).to_contain_text("Deviation: a stand-in model.")
    cli_table = " ".join(walk_study.run_ledger("table", "walk", "main").stdout.split())
    table_elements = page.locator(".paper").first.locator("td, li")
    page_texts = [text.lstrip("✓✗… ") for text in table_elements.all_text_contents()]
    assert MARKUP_NAME in page_texts
    masked_texts = [text for text in page_texts if text not in cli_table]
    assert masked_texts == ["Disclosed: version 2 was opened because: a comment in [withheld]"]
    assert any(text.startswith("Disclosed: train") for text in page_texts)
    assert "main base 1/3 (fail), main ours 2/3 (incomplete)" in cli_table.partition("version 1 had")[2]

    expect(page.locator(".step.gate")).to_contain_text("reload_error <= 1e-53e-7")
    expect(page.locator(".graph path")).to_have_attribute("d", re.compile(r"^M\d"))
    cell_labels = find_section(page, "Planned grid").locator("td.squares a").all_text_contents()
    assert cell_labels == ["✓", "✓ 0", "✗ 1", "✓ 2", "✓", "✓ 0", "✓ 1", "○ 2"]
    expect(find_section(page, "Refusals")).to_contain_text("train needs gate smoke")
    versions = find_section(page, "Versions")
    versions.get_by_text("Source diff").click()
    expect(versions.locator(".added")).to_have_text("+# the second version")


def test_every_table_layout_links_to_runs_checkpoints_and_gates(page, walk_study):
    cells = walk_study.query_rows("from cells where stage = 'train' and run_id is not null")
    short_ids = {(cell["condition"], cell["seed"]): cell["run_id"][:8] for cell in cells}
    query = f"select blake3[:16] from artifacts where name = 'policy' and run_id[:8] = '{short_ids['base', 2]}'"
    [checkpoint_hash] = walk_study.query_column(query)
    dialog_tables = page.locator("dialog table")
    runs_table, checkpoints_table, gates_table = (dialog_tables.nth(index) for index in range(3))

    for table_name, row_index, expected_cells in (
        ("main", 0, [("base", 0), ("base", 1), ("base", 2)]),
        ("per_seed", 5, [("ours", 1)]),
        ("per_seed", 7, [("ours", 0), ("ours", 1)]),
        ("pooled", 1, [("ours", 0), ("ours", 1)]),
        ("custom", 0, list(short_ids)),
    ):
        table = page.locator(".paper").filter(has=page.get_by_role("heading", name=table_name)).first
        table.locator("tbody tr").nth(row_index).locator("a").last.click()
        expect(runs_table.locator("a.id")).to_have_text([short_ids[cell] for cell in expected_cells])
        expect(gates_table).to_contain_text("reload_error <= 1e-53e-71e-5✓ pass")
        if table_name == "main":
            expect(checkpoints_table).to_contain_text(checkpoint_hash)
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()


def test_run_dialog_shows_lineage_config_and_source_diffs(page):
    page.get_by_label("train ours seed 1: completed").click()
    dialog = page.locator("dialog")
    expect(dialog.locator(".added")).to_have_text(["+# uncommitted, by [withheld] <b>", "+# the second version"])
    expect(dialog).to_contain_text("hub.py modified; not shown, since it has a secret")
    dialog.get_by_text("Config").click()
    expect(dialog).to_contain_text(f"note = {json.dumps(MARKUP_NAME)}")
    dialog.get_by_text("Curves").click()
    expect(dialog.locator(".chart svg")).to_have_count(5)
    dialog.locator("a.id").first.click()
    expect(dialog.locator("h2")).to_have_text("walk/smoke ours")
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Other runs").click()
    expect(page.locator(".chart svg")).to_have_count(1)


def test_imported_scores_have_page_with_disclosure(page, walk_study):
    page.get_by_role("link", name="atari").click()
    expect(page.locator(".paper tbody tr").last.locator("td")).to_contain_text(["sac", "2/2", "0.75"])
    expect(page.locator(".disclosed").first).to_contain_text("imported from atari.csv")

    assert '"walk"' in read_report_text(walk_study.root / "report.html")
    walk_study.run_ledger("report", "atari", "--output", "scores.html")
    scores_text = read_report_text(walk_study.root / "scores.html")
    assert '"atari"' in scores_text
    assert '"walk"' not in scores_text


def test_curves_respond_to_filters_hover_and_zoom(page):
    curves = find_section(page, "Curves")
    expect(curves).to_contain_text("(1) Curriculum, step 10: friction 0.05 → 0.02")
    expect(curves.locator("figcaption").first).to_have_text(f"rewardn = 3 (base), 2 of 3 ({MARKUP_NAME})")
    curves.get_by_label("Filter metrics").fill("rew")
    expect(curves.locator(".chart svg")).to_have_count(1)
    curves.get_by_label("base").uncheck()
    expect(curves.locator(".mark-area path")).to_have_count(1)

    curves.locator(".mark-symbol path").nth(20).hover(force=True)
    tooltip_values = page.locator("#vg-tooltip-element td.value")
    expect(tooltip_values.first).to_have_text(MARKUP_NAME)
    step, median, low, high, seed_count, planned_count = map(float, tooltip_values.all_text_contents()[1:])
    assert (median, low, high) == (2 * step + 0.5, 2 * step, 2 * step + 1)
    assert (seed_count, planned_count) == (2, 3)

    axis_labels = curves.locator(".role-axis-label").first
    unzoomed_labels = axis_labels.text_content()
    curves.locator(".chart svg").hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, -500)
    page.keyboard.up("Control")
    expect(axis_labels).not_to_have_text(unzoomed_labels)

    line_count = curves.locator(".mark-line path").count()
    curves.get_by_label("each seed").check()
    expect(curves.locator(".mark-line path")).to_have_count(line_count + 3)


def test_report_contains_no_secret_user_name_absolute_path_or_non_source_diff(walk_study):
    private_texts = [TOKEN, "marguerite", str(walk_study.root), "/srv/notes", "a private thought"]
    commit = walk_study.run_git("rev-parse", "HEAD")[:12]
    identifying_texts = [commit, "second version", '"probe"', '"atari"']
    report_text = read_report_text(walk_study.root / "report.html")
    assert "\\u2026/walk.npz" in report_text
    assert [text for text in private_texts + identifying_texts if text in report_text] == identifying_texts

    walk_study.run_ledger("report", "walk", "--anonymous", "--output", "anonymous.html", env=USER_ENVIRONMENT)
    anonymous_text = read_report_text(walk_study.root / "anonymous.html")
    assert [text for text in private_texts + identifying_texts if text in anonymous_text] == []
    assert "train.py" in anonymous_text


def test_report_works_on_pulled_export_without_source(walk_study, make_project):
    walk_study.run_ledger("export", "../walk.zip", "--study", "walk", "--max-size", "1")
    reviewer = make_project("reviewer", git=False)
    reviewer.run_ledger("pull", walk_study.root.parent / "walk.zip")
    reviewer.run_ledger("report", "--output", "report.html")
    assert "friction 0.05" in read_report_json(reviewer.root / "report.html")


def test_report_works_with_running_run_and_invalid_table(study):
    study.edit_file("study.toml", '["mean(error)"]', '["error"]')
    study.run_runner("launch", ".", "--seed", "0", exit_code=None)
    study.start("runner", "launch", ".", env={"HANG": "1"})
    wait_until(lambda: len(study.read_calls()) == 2)
    assert "cannot tell which value of 'error'" in study.run_ledger("report", "--output", "report.html").stderr
    report_json = read_report_json(study.root / "report.html")
    assert '"status": "running"' in report_json
    assert "cannot tell which value" in report_json


@pytest.mark.skipif(not CORPUS.is_dir(), reason=f"there is no corpus of run directories at {CORPUS}")
def test_anonymous_report_of_corpus_contains_no_commit_or_home_directory(project):
    project.run_ledger("import", CORPUS / "mjlab", CORPUS / "isaaclab-windows-all-lfs", CORPUS / "rlgames-wandb")
    project.run_ledger("report", "--output", "report.html")
    commits = re.findall(r'"commit": "(\w{7})', read_report_json(project.root / "report.html"))
    assert commits
    project.run_ledger("report", "--anonymous", "--output", "anonymous.html")
    anonymous_json = read_report_json(project.root / "anonymous.html")
    assert json.loads(anonymous_json)["runs"]
    assert re.findall("|".join([*commits, "/home/", r"\bUsers\b"]), anonymous_json) == []


def test_report_rejects_bad_input(walk_study, project):
    assert "use .html" in walk_study.run_ledger("report", "--output", "study.toml", exit_code=2).stderr
    stderr = walk_study.run_ledger("report", "--metric", "rewrad", "-o", "a.html", exit_code=2).stderr
    assert "did you mean 'reward'?" in stderr
    assert "there is no ledger" in project.run_ledger("report", "--output", "a.html", exit_code=2).stderr
