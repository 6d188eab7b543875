"""The page, driven in Chromium. No test may cause a console error or a request."""

import gc
import shutil

import pytest

import lazy
from lazy.devices.usage import Usage
from lazy.scheduler.memory.budget import format_size
from tests.optional import missing, required
from tests.oracles import normal
from tests.plans import AWKWARD, awkward_plan, trainer

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    playwright = required("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def visit(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    complaints, requests, visited = [], [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("dialog", complaints.append)
    page.on("request", lambda request: requests.append(request.url))

    def visit(path):
        visited.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert (complaints, requests) == ([], visited)


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """A measured training step, and its page."""
    with lazy.use_device("cpu"):
        take_step = trainer(layers=6)
        loss = take_step()
        plan = lazy.explain(loss)
        with lazy.profile() as profile:
            loss.item()
    plan.save(path := tmp_path_factory.mktemp("page") / "step.html", profile=profile)
    return plan, path


def box(page, title, style="box"):
    return page.locator(f"#scene .{style}").filter(has=page.locator(f".title:text-is('{title}')"))


def test_a_step_opens_folded_and_says_where_the_memory_goes(visit, step):
    plan, path = step
    page = visit(path)
    assert f"{len(plan.kernels)} kernels" in page.inner_text("#totals")
    assert [box(page, "blocks.5", phase).count() for phase in ("forward", "backward")] == [1, 1]
    assert page.locator("#scene .box").count() < 50
    lead = page.inner_text(".lead")
    assert format_size(plan.peak_bytes) in lead
    assert "is saved for backward" in lead
    assert page.locator(".part").first.inner_text().startswith("blocks.*.mlp")
    largest = page.locator(".buffer").first.inner_text()
    assert "blocks.*.mlp" in largest
    assert "self.mlp(self.norm(x))" in largest
    assert "Where the time goes" in page.inner_text("#panel")
    assert "cpu was chosen because it is pinned" in page.inner_text("#panel")


def test_unfolding_and_clicking_lead_to_a_kernels_reasons_and_code(visit, step):
    page = visit(step[1])
    box(page, "blocks.2", "forward").click()
    box(page, "mlp", "forward").click()
    page.locator("#scene .kernel.forward", has_text="matmul").first.locator(".title").click()
    panel = page.inner_text("#panel")
    for expected in ("in blocks.2.mlp", "self.mlp(self.norm(x))", "Not fused: matmul", "GFLOP/s"):
        assert expected in panel
    assert "matmul of float32" in page.inner_text("#source")

    page.locator(".why .link").first.click()
    assert "parallel" in page.inner_text("#source")
    page.click("summary")
    assert "define " in page.inner_text("details pre")
    page.click(".selected .toggle")
    assert page.locator("#scene .op").count() > 1


def test_search_finds_what_is_folded_away(visit, step):
    plan, path = step
    page = visit(path)
    page.fill("#search", "blocks.4 MATMUL backward")
    wanted = [
        each
        for each in plan.kernels
        if each.module[1:3] == ("blocks", "4")
        and "matmul" in each.name
        and "backward" in each.phases
    ]
    assert page.locator(".match").count() == len(wanted) == 4
    assert box(page, "blocks.4", "found").count() == 1
    page.press("#search", "Enter")
    assert "matmul" in page.text_content("#scene .selected .title")
    chosen, window = (page.locator(each).bounding_box() for each in ("#scene .selected", "#graph"))
    assert window["y"] < chosen["y"] < window["y"] + window["height"] - chosen["height"]

    page.click("text=Table")
    assert page.locator("tbody tr").count() == 4
    page.click("text=As built")
    page.fill("#search", "erf blocks.3 forward")
    page.locator(".match").first.click()
    assert "float32[1024, 128]" in page.inner_text("#panel")


def test_the_graph_pans_and_zooms_and_the_chart_picks_a_moment(visit, step):
    page = visit(step[1])
    card = box(page, "blocks.1", "forward")
    start = card.bounding_box()
    page.mouse.move(start["x"] + 10, start["y"] + 10)
    page.mouse.down()
    page.mouse.move(start["x"] + 110, start["y"] + 60, steps=3)
    page.mouse.up()
    assert card.bounding_box() == pytest.approx(
        start | {"x": start["x"] + 100, "y": start["y"] + 50}, abs=2
    )
    page.mouse.wheel(0, -300)
    page.click("#zoom-in")
    assert card.bounding_box()["width"] > 1.5 * start["width"]

    page.click("#chart", position={"x": 2, "y": 60})
    assert page.inner_text("#panel h2") == "Memory during kernel 1"


def test_no_two_boxes_overlap_however_far_it_is_unfolded(visit, step):
    page = visit(step[1])
    for _ in range(4):
        page.click("#unfold")
    closed = "#scene .box:not(.open) .frame"
    frames = page.eval_on_selector_all(
        closed, "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(frames) > 500
    for number, first in enumerate(frames):
        for second in frames[:number]:
            across = min(first["right"], second["right"]) - max(first["left"], second["left"])
            down = min(first["bottom"], second["bottom"]) - max(first["top"], second["top"])
            assert across <= 0 or down <= 0


def test_the_theme_follows_the_system_until_it_is_switched(visit, step):
    page = visit(step[1])

    def brightness():
        return int(
            page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0]
        )

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert visit(step[1]) and brightness() < 50
    page.click("#theme")
    assert brightness() > 200


def test_a_budget_and_its_loop_are_drawn(cpu, visit, tmp_path):
    x = lazy.asarray(normal(2000, 16))
    gc.collect()
    with lazy.memory_budget(Usage.live + 2_000_000):
        lazy.explain(lazy.nn.functional.softmax(x @ x.T) @ x).save(tmp_path / "plan.html")
    page = visit(tmp_path / "plan.html")
    assert "Loop over" in page.text_content("#scene .loop")
    assert "of a budget of" in page.inner_text(".lead")
    assert "repeated for each of" in page.text_content("#chart")


def test_users_text_stays_text(cpu, visit, tmp_path):
    awkward_plan().save(path := tmp_path / "&lt;'$title.html")
    page = visit(path)
    assert page.title() == "&lt;'$title"
    page.locator("#scene .kernel .title").first.click()
    panel = page.text_content("#panel")
    assert AWKWARD in panel
    assert "in <i>&lt;\\" in panel
    assert page.locator("img, i").count() == 0


def test_a_notebook_gets_the_page_in_a_frame(cpu, visit, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text(f'<meta charset="utf-8">{awkward_plan()._repr_html_()}', encoding="utf-8")
    frame = visit(path).frame_locator("iframe")
    frame.locator("#scene .kernel .title").first.click()
    assert AWKWARD in frame.locator("#panel").text_content()


def test_nothing_to_run_is_said_so(visit, tmp_path):
    lazy.explain(lazy.asarray([1.0])).save(tmp_path / "plan.html")
    assert visit(tmp_path / "plan.html").inner_text("#panel h2") == "Nothing to run"
