"""The page, driven in Chromium. No test may cause a console error or a request."""

import gc
import re

import pytest

import lazy
from lazy import nn
from lazy.devices.usage import Usage
from lazy.scheduler.memory.budget import format_size
from tests.browser import chromium
from tests.optional import required
from tests.oracles import normal
from tests.plans import AWKWARD, awkward_plan, trainer


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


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


def topic(page, name):
    return page.inner_text(f"[data-topic='{name}']")


def scale(page):
    return float(re.search(r"scale\((.*)\)", page.get_attribute("#scene", "transform"))[1])


def is_in_sight(page, selector):
    """Whether the left end of a box's title is inside the graph's window."""
    at, window = (page.locator(each).bounding_box() for each in (f"{selector} .title", "#graph"))
    return (
        0 <= at["x"] - window["x"] < window["width"]
        and 0 <= at["y"] - window["y"] < window["height"]
    )


def found(page, query):
    """The numbers of the kernels that a search finds."""
    return page.evaluate("query => search(query, 'planned').matches.map(box => box.ref + 1)", query)


@pytest.fixture
def show(visit, tmp_path):
    def show(plan):
        plan.save(tmp_path / "plan.html")
        return visit(tmp_path / "plan.html")

    return show


def test_a_step_opens_folded_and_says_where_the_memory_goes(visit, step):
    plan, path = step
    page = visit(path)
    assert f"{len(plan.kernels)} kernels" in page.inner_text("#totals")
    assert [box(page, "blocks.5", phase).count() for phase in ("forward", "backward")] == [1, 1]
    assert page.locator("#scene .box").count() < 50
    lead = topic(page, "Memory")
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
    for expected in (
        "in blocks.2.mlp",
        "self.mlp(self.norm(x))",
        "Not fused: a matmul in this kernel reads it many times",
        "GFLOP/s",
    ):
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
    page.click("#fit")
    assert page.locator("#scene .kernel").count() == len(step[0].kernels)
    frames = page.evaluate(
        """shownIn(currentDiagram().root).filter(box => !box.is_open)
            .map(box => [box.y, box.y + box.height, box.x, box.x + box.width])"""
    )
    assert len(frames) > 500
    above = []
    for top, bottom, left, right in sorted(frames):
        above = [each for each in above if each[0] > top]
        assert not any(left < end and start < right for _, start, end in above)
        above.append((bottom, left, right))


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


def test_every_link_in_the_summary_leads_somewhere(visit, step):
    page = visit(step[1])
    assert "The kernels took" in topic(page, "Time")
    assert "lazy.memory_budget" in topic(page, "What would help most")
    links = page.locator("#summary a")
    assert links.count() >= 5
    for number, text in enumerate(links.all_inner_texts()):
        links.nth(number).dispatch_event("click")
        title = page.inner_text("#panel h2")
        if text.startswith("kernel "):
            assert title.startswith(f"{text.capitalize()}.") and is_in_sight(page, ".selected")
        elif text != "saved for backward":
            assert re.fullmatch(r"[1-9]\d* kernels? found", title)
        page.keyboard.press("Escape")


def test_a_budget_says_what_it_cut_and_a_tiled_kernel_has_the_shapes_of_a_block(cpu, show):
    x, w = lazy.asarray(normal(2000, 16)), lazy.asarray(normal(16, 1500))
    y = lazy.exp(x @ w).cumsum(axis=1).max(axis=1)
    free = lazy.explain(y)
    gc.collect()
    with lazy.memory_budget(Usage.live + 3_000_000):
        plan = lazy.explain(y)
    page, blocks = show(plan), plan.kernels[0].launches
    rows = 2000 // blocks
    said = topic(page, "The budget")
    assert re.search(rf"Axis 0 of float32\[2000, 16\] at .* blocks of {rows}, ", said)
    assert f"for each of {blocks} blocks" in said
    assert f"With no budget the peak would be {format_size(free.peak_bytes)}" in said
    assert f"{plan.launches} launches instead of {free.launches}" in said
    assert "of a budget of" in topic(page, "Memory")
    assert "repeated for each of" in page.text_content("#chart")
    assert f"float32[{rows}, 1500]" in box(page, "exp").text_content()
    page.click("#unfold")
    assert "a block of float32[2000, 16]" in page.text_content("#scene")
    assert "[2000, 1500]" not in page.text_content("#scene")
    page.click("#summary >> text=for each of")
    assert page.inner_text("#panel h2") == f"Loop over {blocks} blocks"


def test_fused_attention_says_what_it_never_stores_and_what_it_recomputes(cpu, show):
    q, k, v = (lazy.asarray(normal(4, 1024, 16) + n) for n in range(3))
    gradient = lazy.grad(lambda q: ((nn.functional.softmax(q @ k.mT) @ v).sum(1) ** 2).sum())(q)
    page = show(lazy.explain(gradient))
    assert "never store" in topic(page, "Fused matmuls")
    page.click("#summary >> text=recomputed in")
    page.locator(".match").first.click()
    panel = page.inner_text("#panel")
    assert re.search(r"It computes matmul, .*exp.* again, for 1\d\d MFLOP", panel)  # 2·4·1024²·16.
    assert "never stored whole" in panel


def test_a_scan_is_named_and_reads_an_entry_at_a_time(cpu, show):
    w, xs = lazy.asarray(normal(90, 90)), lazy.asarray(normal(50, 90, 90))
    page = show(lazy.explain(lazy.scan(lambda h, x: (lazy.tanh(h @ w + x), None), w, xs)[0]))
    assert "an entry of float32[50, 90, 90]" in page.text_content("#scene")
    page.click("#summary >> text=Scan of 50 turns at test_page.py")
    assert "Every turn runs these kernels" in page.inner_text("#panel")


def test_weights_that_stay_in_a_file_are_said_to(cpu, show, tmp_path):
    model = nn.Linear(1000, 1000, bias=False)
    lazy.save(tmp_path / "w.safetensors", model.state_dict())
    model = nn.Linear(1000, 1000, bias=False)
    gc.collect()
    with lazy.memory_budget(Usage.live + 3_000_000), lazy.no_grad():
        model.load_state_dict(lazy.load(tmp_path / "w.safetensors"))
        page = show(lazy.explain(model(lazy.asarray(normal(8, 1000)))))
    assert "4.0 MB of weights stays in w.safetensors" in topic(page, "Files")
    page.click("#summary >> text=w.safetensors")
    page.click(".match")
    assert f"Read from {tmp_path / 'w.safetensors'}" in page.inner_text("#panel")


@pytest.mark.parametrize("device", ["webgpu"], indirect=True)
def test_several_devices_and_their_copies_are_named(device, show):
    there = lazy.exp(lazy.asarray(normal(500, 500)))
    with lazy.use_device("cpu"):
        page = show(lazy.explain(there.sum(axis=1)))
    assert "webgpu runs 1 kernel, and cpu runs 1 kernel" in topic(page, "Devices")
    assert "only copies 1.0 MB to cpu" in topic(page, "What would help most")


def test_a_pytorch_model_has_its_modules_and_their_classes(cpu, show):
    torch = required("torch")
    layers = torch.nn.Linear(40, 50), torch.nn.Tanh(), torch.nn.Softmax(1)
    model = lazy.torch.to_lazy(torch.nn.Sequential(*layers))
    page = show(lazy.explain(model(torch.ones(300, 40))))
    page.click("text=As built")
    page.fill("#search", "Softmax exp")
    page.locator(".match").first.click()
    assert "in Sequential.2 (Softmax)" in page.inner_text("#panel")


def test_search_finds_the_names_that_the_page_prints(visit, step):
    plan, path = step
    page, kernels = visit(path), dict(enumerate(plan.kernels, 1))
    with_gelu = [number for number, each in kernels.items() if "erf" in each.name]
    assert with_gelu and set(with_gelu) <= set(found(page, "blocks.*.mlp.1"))
    assert set(found(page, "GELU")) == set(found(page, "blocks.*.mlp.1"))
    assert found(page, "kernel 3") == [3]
    assert found(page, "Kernel 38. " + kernels[38].name) == [38]
    spellings = ["(1024, 128)", "[1024,128]", "1024x128", "float32[1024, 128]"]
    first, *others = (sorted(found(page, each)) for each in spellings)
    assert set(with_gelu) <= set(first) and others == [first] * 3
    assert found(page, "(128,)") and not found(page, "(1024, 12)")

    line = kernels[with_gelu[0]].line.line
    on_line = {number for number, each in kernels.items() if line in [x.line for x in each.lines]}
    assert on_line <= set(found(page, f"plans.py:{line}")) == set(found(page, f"line {line}"))
    assert not found(page, f"plans.py:{line // 10}")

    page.click("#unfold")
    printed = "#scene .title, .part a, .buffer code, .buffer .pair > :first-child"
    names = {each.replace(" in ", " ") for each in page.locator(printed).all_text_contents()}
    assert len(names) > 30
    missed = "names => names.filter(name => !search(name, 'planned').matches.length)"
    assert page.evaluate(missed, sorted(names)) == []


def test_switching_views_keeps_the_selection_and_the_zoom(visit, step):
    page = visit(step[1])
    page.fill("#search", "blocks.3.mlp.2 matmul forward")
    page.press("#search", "Enter")
    page.click("#zoom-in")
    kernel, camera = page.inner_text("#panel h2"), page.get_attribute("#scene", "transform")
    zoom = scale(page)

    page.click("text=As built")
    assert page.inner_text("#panel h2") == "matmul"
    assert "in blocks.3.mlp.2 (Linear)" in page.inner_text("#panel")
    assert scale(page) == zoom and is_in_sight(page, ".selected")
    page.click("text=As planned")
    assert (page.inner_text("#panel h2"), page.get_attribute("#scene", "transform")) == (
        kernel,
        camera,
    )
    page.click("text=As built")
    page.click("text=Table")
    assert page.inner_text("tr.selected td") == kernel.removeprefix("Kernel ")


def test_unfolding_stays_legible_and_draws_only_what_is_near(visit, step):
    page = visit(step[1])
    page.focus("#graph")
    page.keyboard.press("ArrowDown")
    zoom, chosen = scale(page), page.inner_text("#panel h2")
    for _ in range(4):
        page.click("#unfold")
        assert scale(page) == zoom >= 0.8 and is_in_sight(page, ".selected")
    assert page.inner_text("#panel h2") == chosen
    assert page.locator("#scene .kernel").count() < len(step[0].kernels) / 3


def test_an_op_deep_in_a_long_kernel_can_be_shown(cpu, show):
    x = lazy.asarray(normal(5000))
    for number in range(25):
        x = abs(x - (number + 2))
    page = show(lazy.explain(x))
    for _ in range(3):
        page.click("#unfold")
    page.click("#fit")
    box(page, "subtract(·, 24)", "op").click()
    page.click("text=As built")
    assert page.inner_text("#panel h2") == "subtract(·, 24)" and is_in_sight(page, ".selected")


def test_the_keyboard_selects_folds_pans_and_zooms_and_stays_in_sight(visit, step):
    page = visit(step[1])
    press = page.keyboard.press
    page.focus("#fit")
    press("Tab")
    assert page.evaluate("document.activeElement.id") == "graph"
    for _ in range(5):
        press("+")
    assert scale(page) > 2
    titles = set()
    for key in ["ArrowDown"] * 8 + ["ArrowRight", "ArrowUp", "ArrowLeft"]:
        press(key)
        titles.add(page.inner_text("#panel h2"))
        assert is_in_sight(page, ".selected")
    assert len(titles) >= 9
    was_open = page.get_attribute(".selected", "aria-expanded")
    press("Enter")
    assert page.get_attribute(".selected", "aria-expanded") != was_open
    before = page.locator(".selected").bounding_box()
    press("Shift+ArrowRight")
    assert page.locator(".selected").bounding_box()["x"] == pytest.approx(before["x"] - 80, abs=1)
    press("Tab")  # Not to a box that is off the screen.
    assert page.evaluate("document.activeElement.id") == "chart"

    page.click("text=Table")
    page.focus("#table")
    press("ArrowDown")
    press("ArrowDown")
    assert page.locator("tbody tr").nth(1).get_attribute("class") == "selected"


def test_a_narrow_page_gives_each_part_its_whole_width(visit, step):
    page = visit(step[1])
    page.set_viewport_size({"width": 800, "height": 800})
    graph, panel = (page.locator(each).bounding_box() for each in ("#graph", "#panel"))
    assert graph["width"] == panel["width"] == 800
    assert min(graph["height"], panel["height"]) > 280
    assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [800, 800]
    assert not page.is_visible("#chart")
    page.click("#show-chart")
    page.click("#chart", position={"x": 2, "y": 60})
    assert page.inner_text("#panel h2") == "Memory during kernel 1"


def test_users_text_stays_text(cpu, visit, tmp_path):
    awkward_plan().save(path := tmp_path / "&lt;'$title.html")
    page = visit(path)
    assert page.title() == "&lt;'$title"
    page.locator("#scene .kernel .title").first.click()
    panel = page.text_content("#panel")
    assert AWKWARD in panel
    assert "in <i>&lt;\\" in panel
    assert page.locator("img, i").count() == 0


def test_a_notebook_gets_the_page_in_a_frame_that_lets_it_scroll(cpu, visit, tmp_path):
    path = tmp_path / "notebook.html"
    cells = f'{awkward_plan()._repr_html_()}<div style="height: 3000px"></div>'
    path.write_text(f'<meta charset="utf-8">{cells}', encoding="utf-8")
    page = visit(path)
    frame = page.frame_locator("iframe")
    frame.locator("#scene .kernel .title").first.click()
    assert AWKWARD in frame.locator("#panel").text_content()

    camera = frame.locator("#scene").get_attribute("transform")
    page.mouse.wheel(0, 50)
    page.wait_for_function("scrollY > 0", timeout=10_000)
    assert frame.locator("#scene").get_attribute("transform") == camera
    page.keyboard.down("Control")
    page.mouse.wheel(0, 100)
    frame.locator(f"#scene:not([transform='{camera}'])").wait_for(timeout=10_000)


def test_nothing_to_run_is_said_so(visit, tmp_path):
    lazy.explain(lazy.asarray([1.0])).save(tmp_path / "plan.html")
    assert visit(tmp_path / "plan.html").inner_text("#panel h2") == "Nothing to run"
