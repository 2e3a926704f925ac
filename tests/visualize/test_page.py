"""The page, in a real browser that has no network."""

import time
from dataclasses import replace

import numpy as np
import pytest
from browser_samples import get_lane_point, get_stage_point, launch_chromium, launch_firefox
from PIL import Image
from samples import make_random_graph

from td2_d2.io.video.sources import open_video
from td2_d2.structures import VideoSceneGraph, compute_box_iou
from td2_d2.visualize import page as page_module
from td2_d2.visualize.page import write_page

GRAPH = make_random_graph(0, frames=30, presence=1)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser, tmp_path):
    context = browser.new_context(offline=True, viewport={"width": 1400, "height": 900})
    page, errors = context.new_page(), []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or errors.append(r.url))

    def open_page(*args, **kwargs):
        write_page(tmp_path / "page.html", *args, **kwargs)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_page
    context.close()
    assert not errors


def click_timeline(page, fraction):
    lane = page.locator("#rows .lane").first.bounding_box()
    page.mouse.click(lane["x"] + fraction * lane["width"], lane["y"] + 10)


def wait_for_frame(page, number):
    page.get_by_text(f"frame {number}", exact=True).wait_for(timeout=10_000)


def test_timeline_click_seeks(open_page, black_clip, monkeypatch):
    monkeypatch.setattr(page_module, "_MEDIA_CHUNK_BYTES", 300)
    page = open_page(black_clip, GRAPH, start=1)
    click_timeline(page, 0.51)
    wait_for_frame(page, 20)
    video = page.locator("video")
    assert video.evaluate("video => video.currentTime") == pytest.approx(1.02, abs=0.01)
    assert page.locator("#graph .pill").count() == (GRAPH.relation_frame == 20).sum()

    stage, box = video.bounding_box(), page.locator(".box").first.evaluate("box => box.getBBox().y")
    top = GRAPH.boxes[GRAPH.object_frame == 20][0, 1]
    assert box == pytest.approx(top * stage["height"] / 240, abs=2)
    page.keyboard.press("ArrowRight")
    wait_for_frame(page, 21)
    page.click("#play")
    wait_for_frame(page, 29)
    assert video.evaluate("video => [video.videoWidth, video.duration]") == [320, 2]


def test_page_without_video_plays_and_filters(open_page):
    page = open_page(None, replace(GRAPH, fps=None))
    click_timeline(page, 0.94)
    wait_for_frame(page, 28)
    page.click("#play")
    wait_for_frame(page, 29)
    page.fill("#filter", "Looking_at")
    assert set(page.locator("#rows b").all_inner_texts()) == {"looking at"}
    page.fill("#filter", "")
    page.click("#predicates >> text='not looking at'")
    assert set(page.locator("#rows b").all_inner_texts()) == {"not looking at"}


def test_comparison_shows_hits_and_misses(open_page):
    kept = np.arange(len(GRAPH.relation_score)) % 3 > 0
    page = open_page(None, GRAPH.select_relations(kept), GRAPH)
    counts = page.locator("#legend b").all_inner_texts()
    assert counts == [str(kept.sum()), str((~kept).sum()), "0"]
    assert page.locator("#graph .pill.miss").count() == (~kept & (GRAPH.relation_frame == 0)).sum()
    page.click("#layers >> text=Labels")
    assert page.locator(".miss").count() == 0 < page.locator(".bar").count()


def test_labels_are_escaped_on_single_image(open_page, tmp_path):
    names = ("<script>", "</script><img src=x>", "{{media}}", "<!-- 杯子")
    graph = replace(make_random_graph(0, frames=1, presence=1), labels=names, video_id=names[1])
    graph = replace(graph, object_label=np.arange(4), predicates=names * 2)
    Image.new("RGB", (320, 240)).save(tmp_path / "a.png")
    page = open_page(open_video(tmp_path / "a.png"), graph)
    assert page.title() == page.inner_text("h1") == names[1]
    assert set(page.locator("#boxes .node").all_text_contents()) == set(names)
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)") == [320]


def test_empty_graph_shows_no_relations(open_page, black_clip):
    page = open_page(black_clip, GRAPH.select_objects(np.zeros(len(GRAPH.boxes), bool)))
    assert page.inner_text("#rows") == "No relations"


def build_scene(tracks, spans, frames=30, step=1, fps=10.0):
    """Return a graph with ``tracks`` (id, class) side by side.

    A span is (subject, predicate, object, first, stop).
    """
    ids, classes = zip(*tracks)
    labels, predicates = tuple(dict.fromkeys(classes)), tuple(dict.fromkeys(s[1] for s in spans))
    left = np.arange(len(ids)) * 300 / len(ids)
    relations = np.array(
        [
            (row * len(ids) + ids.index(a), predicates.index(name), row * len(ids) + ids.index(b))
            for a, name, b, first, stop in spans
            for row in range(first // step, stop // step)
        ]
    )
    rows = frames // step
    return VideoSceneGraph(
        "scene",
        320,
        240,
        fps,
        labels,
        predicates,
        frames=step * np.arange(rows),
        object_frame=np.repeat(np.arange(rows), len(ids)),
        object_id=np.tile(ids, rows),
        object_label=np.tile(list(map(labels.index, classes)), rows),
        boxes=np.tile(np.c_[left, left * 0 + 80, left + 250 / len(ids), left * 0 + 200], (rows, 1)),
        object_score=np.ones(rows * len(ids)),
        relation_subject=relations[:, 0],
        relation_predicate=relations[:, 1],
        relation_object=relations[:, 2],
        relation_score=np.ones(len(relations)),
    )


TRACKS = [(1, "person"), (2, "person"), (10, "tie"), (11, "tie"), (3, "cell phone")]
SPANS = [(1, "holding", 3, 0, 20), (2, "not_holding", 3, 0, 30), (2, "wearing", 10, 10, 30)]


def get_row_titles(page):
    return page.locator("#rows .triplet").evaluate_all("all => all.map(row => row.title)")


def test_keyboard_shortcuts_work_after_click(open_page):
    page = open_page(None, build_scene(TRACKS, SPANS))
    page.type("#filter", "holding")
    click_timeline(page, 0.51)
    page.keyboard.press("ArrowLeft")
    wait_for_frame(page, 15)
    page.click("#predicates >> text='holding'")
    page.keyboard.press("Space")
    wait_for_frame(page, 29)
    assert page.input_value("#filter") == "holding"
    assert page.locator("#predicates [aria-pressed=true]").count() == 1


def test_short_spans_in_long_video_can_be_clicked_zoomed_and_stepped(open_page):
    starts = np.arange(5) * 2300 + 570
    page = open_page(
        None,
        build_scene(TRACKS, [(1, "holding", 3, begin, begin + 20) for begin in starts], 12_000, 2),
    )
    rng, lane = np.random.default_rng(0), page.locator("#rows .lane")
    for start in starts:
        x, y = get_lane_point(lane, (start + 10) / 12_000)
        for offset in rng.uniform(-5, 5, 3):
            page.mouse.click(x + offset, y)
            assert page.locator("#graph .pill").count() == 1
    for key, start in zip("ppn", starts[[3, 2, 3]]):
        page.keyboard.press(key)
        assert abs(int(page.inner_text("#frame").split()[-1]) - start) <= 2
    for _ in range(6):
        page.keyboard.press("+")
    width = lane.bounding_box()["width"] * 64 / 600
    assert page.locator("#rows .bar").bounding_box()["width"] == pytest.approx(width, abs=2)


def test_filter_matches_whole_names_and_reports_hidden_count(open_page):
    page = open_page(None, build_scene(TRACKS, SPANS))
    holding, not_holding, wearing = rows = [
        "person 1 holding cell phone",
        "person 2 not holding cell phone",
        "person 2 wearing tie 10",
    ]
    for text, expected in {
        "": rows,
        "person 1": [holding],
        "Holding": [holding],
        "not holding": [not_holding],
        "phone person 2": [not_holding],
        "is person 1 holding a phone?": [holding],
        "tie 1": [],
        "wear": [],
        "tie 10": [wearing],
    }.items():
        page.fill("#filter", text)
        assert sorted(get_row_titles(page)) == expected, text
    assert page.text_content("#graph .note") == "2 relations here, hidden by the filter"


def test_box_click_selects_object_in_every_layer(open_page):
    swapped = {1: 2, 2: 1, 10: 7, 11: 10, 3: 3}
    predictions = build_scene(
        [(swapped[i], name) for i, name in TRACKS], [(1, "wearing", 7, 0, 30)]
    )
    page = open_page(None, predictions, build_scene(TRACKS, SPANS))
    page.mouse.click(*get_stage_point(page, 85, 150, (320, 240)))
    selected_markup = set()
    for title in ("Compared", "Predictions", "Labels"):
        page.click(f"#layers >> text={title}")
        selected_markup.add(page.locator(".box.selected").evaluate("b => b.outerHTML"))
        assert "wearing" in get_row_titles(page)[-1] + get_row_titles(page)[0]
    assert len(selected_markup) == 1 and all("person 2" in row for row in get_row_titles(page))
    page.keyboard.press("Escape")
    assert page.locator(".selected").count() == 0 and len(get_row_titles(page)) == 3


def test_layout_fits_narrow_viewport_with_long_names(open_page):
    long_name = "a remarkably long name of a class of things"
    tracks = [*TRACKS, (120, long_name), (121, long_name)]
    page = open_page(
        None, build_scene(tracks, [*SPANS, (120, "standing_a_long_way_in_front_of", 121, 0, 30)])
    )
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("document.querySelector('#ticks').clientWidth < 390")
    page.keyboard.press("ArrowRight")
    assert page.locator("#ticks").bounding_box()["width"] > 300
    assert page.locator("#predicates button").first.is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    get_truncated_names = (
        "all => all.filter(n => n.scrollWidth > n.clientWidth).map(n => n.textContent)"
    )
    assert set(page.locator("#rows .track > span").evaluate_all(get_truncated_names)) == {long_name}
    names = page.locator("#graph .node").all_text_contents()
    assert {"120", "121"} <= {name.split()[-1] for name in names}
    boxes = [element.bounding_box() for element in page.locator("#graph .node, #graph .pill").all()]
    corners = np.array([[b["x"], b["y"], b["x"] + b["width"], b["y"] + b["height"]] for b in boxes])
    assert ((compute_box_iou(corners[:, None], corners) > 0) == np.eye(len(corners))).all()


def test_sampled_video_shows_displayed_frame_number(open_page, black_clip):
    page = open_page(black_clip, build_scene(TRACKS, SPANS, step=5))
    assert "sampled as 1 in 5" in page.inner_text("#summary")
    page.mouse.click(*get_lane_point(page.locator("#ticks"), 12.5 / 30))
    assert page.inner_text("#frame") == "frame 12 · nearest sample: 10"


def test_notice_explains_missing_video(open_page, black_clip, tmp_path):
    assert "has no video" in open_page(None, GRAPH).inner_text("#notice")
    page = open_page(black_clip, GRAPH)
    assert not page.locator("#notice").is_visible()
    path = tmp_path / "page.html"
    path.write_text(
        path.read_text("utf-8").replace('class="media">', 'class="media">AAAB'), "utf-8"
    )
    page.reload()
    page.get_by_text("cannot decode the video").wait_for()
    page.keyboard.press("Space")
    wait_for_frame(page, 29)


def test_miss_filter_and_span_score_are_consistent(open_page):
    predictions = build_scene(TRACKS, [SPANS[0], (1, "wearing", 11, 0, 30)])
    scores = np.linspace(0.5, 1, len(predictions.relation_score))
    predictions = replace(
        predictions, relation_score=scores, object_score=predictions.object_score * 0.9
    )
    page = open_page(None, predictions, build_scene(TRACKS, SPANS))
    page.click("#legend >> text=missed")
    assert page.locator("#rows .bar").count() == page.locator("#rows .miss").count() == 2
    assert page.locator("#graph .pill").count() == 1
    page.click("#legend >> text=missed")
    page.fill("#filter", "holding")
    score = f"{0.81 * scores[:20].mean():.2f}"
    for title in ("Compared", "Predictions"):
        page.click(f"#layers >> text={title}")
        assert page.text_content("#graph .pill").endswith(score)
        assert f"score {score}" in page.locator("#rows .bar").get_attribute("title")
    assert "mean over its span" in page.inner_text("#scores")


def test_rows_are_virtualized_and_reachable(open_page):
    tracks = [(number, "person") for number in range(30)]
    page = open_page(
        None, build_scene(tracks, [(a, "near", b, 0, 3) for a in range(30) for b in range(a)], 3)
    )
    assert len(get_row_titles(page)) < 100
    page.locator("#scroller").evaluate("scroller => scroller.scrollTo(0, 1e9)")
    page.get_by_title("person 29 near person 28", exact=True).wait_for()


def test_firefox_plays_and_seeks(black_clip, tmp_path):
    write_page(tmp_path / "page.html", black_clip, GRAPH)
    with launch_firefox(tmp_path) as browser:
        browser.navigate((tmp_path / "page.html").as_uri())
        state = "const v = document.querySelector('video'); return [v.currentTime, v.readyState]"

        def wait_until(is_reached):
            deadline = time.monotonic() + 20
            while not is_reached(*browser.execute_script(state)):
                assert time.monotonic() < deadline
                time.sleep(0.1)

        browser.find_element("css selector", "#ticks").click()
        wait_until(lambda seconds, ready: abs(seconds - 1.5) < 0.1 and ready >= 2)
        assert browser.find_element("id", "frame").text in ("frame 14", "frame 15")
        browser.find_element("id", "play").click()
        wait_until(lambda *_: browser.find_element("id", "frame").text == "frame 29")
        assert browser.execute_script(state)[0] > 2.8
