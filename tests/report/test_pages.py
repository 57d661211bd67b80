"""The pages, as a reader uses them in Chromium."""

import pytest
from playwright.sync_api import expect

from raylog_otel.report import document
from tests.support.browser import LAPTOP, PHONE

expect.set_options(timeout=30_000)

CURRENT = "#log [aria-current]"
MARKUP = "</script><script>alert(1)</script><!--<script><img src=x onerror=alert(2)>&amp;$data"

# The contrast of each text with what lies behind it, as WCAG defines it.
FAINT_TEXTS = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const luminance = (colour) => channels(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  return [...document.querySelectorAll("#page *")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.data?.trim()))
    .filter((e) => {
      const pair = [getComputedStyle(e).color, behind(e)].map((c) => luminance(c) + 0.05);
      return Math.max(...pair) / Math.min(...pair) < 4.5;
    })
    .map((e) => e.outerHTML);
}"""


def texts(page):
    return page.locator(".record .text").all_inner_texts()


def track(page, name):
    return page.get_by_role("slider", name=f"Timeline of {name} ")


@pytest.fixture
def job_page(scene, training, report):
    return report("train", *scene.flags)


@pytest.fixture
def period_page(scene, report):
    scene.submit("old", at=1).die_of(2, "KeyError: 'seen before'")
    for at in (600, 700):
        scene.submit(f"etl-{at}", at).die_of(at + 5, "KeyError: 'seen before'")
    scene.submit("fresh", 800).die_of(805, "ModuleNotFoundError: No module named 'tokenizers'")
    scene.submit("well", 900).exit(905, 0)
    return report(*scene.flags, "--since", scene.head.stamp(300))


def test_the_diagnosis_comes_first_and_leads_to_its_whole_traceback(job_page, browse):
    page = browse(job_page)
    expect(page.locator(".summary")).to_contain_text("TimeoutError: no answer from rank 1")
    expect(page.locator(".evidence-list")).to_be_in_viewport()
    folded = page.locator(".record", has_text="Traceback")
    expect(folded).to_contain_text("no answer from rank 1")
    expect(folded).not_to_contain_text("train.py")

    page.get_by_role("link", name="Show in logs").click()

    expect(page.locator(CURRENT)).to_be_in_viewport()
    expect(page.locator(CURRENT)).to_contain_text('File "/srv/app/train.py"')


def test_the_jobs_own_output_is_shown_until_filters_say_otherwise(job_page, browse):
    page = browse(job_page)
    assert "my own line" in texts(page)
    assert "inner workings" not in texts(page)

    page.get_by_label("Origin").select_option("ray")
    assert "my own line" not in texts(page)
    assert "inner workings" in texts(page)

    page.get_by_role("button", name="Reset filters").click()
    page.get_by_label("Rank, trial or replica").select_option("rank 1")
    assert texts(page) == [f"rank 1 step {step}" for step in range(6)]
    page.get_by_label("Level", exact=True).select_option("WARN")
    assert texts(page) == ["rank 1 step 3"]
    assert texts(browse(job_page, "#" + page.url.partition("#")[2])) == ["rank 1 step 3"]
    page.get_by_label("Node", exact=True).select_option("ray-head/aaaaaa")
    expect(page.locator("#log")).to_contain_text("No record fits")


def test_a_search_is_for_plain_text_and_looks_into_folded_lines(job_page, browse):
    page = browse(job_page)
    page.get_by_role("searchbox").fill("STEP()")

    expect(page.locator(".record")).to_have_count(1)
    expect(page.locator(".record mark")).to_have_text("step()")
    expect(page.locator("#count")).to_contain_text("1 of ")


def test_a_click_on_the_timeline_leads_to_those_lines_past_any_filter(job_page, browse):
    page = browse(job_page)
    page.get_by_role("button", name="rank 0", exact=True).click()
    assert texts(page) == [f"rank 0 step {step}" for step in range(10)]

    for mark, line in ((".silence", "rank 1 step 5"), (".output.warn", "rank 1 step 3")):
        track(page, "rank 1").locator(mark).click(force=True)
        expect(page.locator(CURRENT)).to_contain_text(line)
        expect(page.locator(CURRENT)).to_be_in_viewport()

    page.go_back()
    expect(page.locator(CURRENT)).to_contain_text("rank 1 step 5")


def test_the_keyboard_does_it_all(job_page, browse):
    page = browse(job_page, permissions=["clipboard-read", "clipboard-write"])

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    for _ in range(20):
        press("Tab")
        if page.evaluate("document.activeElement.ariaLabel ?? ''").startswith("Timeline of rank 1"):
            break
    press("ArrowRight", "ArrowRight", "Enter")
    expect(page.locator(CURRENT)).to_contain_text("rank 1 step 2")
    press("j", "j", "k")
    expect(page.locator(CURRENT)).to_contain_text("rank 0 step 3")
    press("e", "Enter")
    expect(page.locator(CURRENT)).to_contain_text("train.py")
    press("c")
    expect(page.get_by_text("Copied")).to_be_visible()
    link = page.evaluate("navigator.clipboard.readText()")
    press("/", "o", "w", "n", "Enter")
    assert texts(page) == ["my own line"]
    expect(page.locator("#log")).to_be_focused()

    linked = browse(job_page, link.removeprefix(job_page.as_uri()))
    expect(linked.locator(CURRENT)).to_contain_text("TimeoutError")


def test_log_text_stays_text(scene, report, browse):
    job = scene.submit("train")
    job.driver(2, MARKUP)
    job.driver(2, "bell\x07 reversed\u202e \x1b[31mred\x1b[0m")
    job.driver(2, "long " * 30_000)
    job.die_of(3, f"ValueError: {MARKUP}")

    page = browse(report("train", *scene.flags))

    own, controls, long = texts(page)[2:5]
    assert (own, controls) == (MARKUP, r"bell\x07 reversed\u202e red")
    assert len(long) < 500
    expect(page.locator(".summary")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    page.get_by_role("button", name="characters").click()
    assert texts(page)[4].count("long") == 30_000

    page = browse(report(*scene.flags))
    expect(page.locator(".group summary")).to_contain_text(MARKUP)
    expect(page.locator("img, script")).to_have_count(2)

    page = browse(report("train", *scene.flags), java_script_enabled=False)
    assert MARKUP in page.locator("body").inner_text()


@pytest.fixture
def job_data(scene, training, cli):
    return cli("report", "train", *scene.flags, "--json").json


def page_of(data, folder):
    (folder / "data.html").write_bytes(document.render("job", "title", "summary", data))
    return folder / "data.html"


@pytest.mark.parametrize(("url", "links"), [("https://wiki.test/a", 1), ("javascript:alert(1)", 0)])
def test_only_a_web_address_is_a_link(job_data, browse, tmp_path, url, links):
    job_data["why"] |= {"runbook": url, "advice": [f"Runbook: {url}"]}
    page = browse(page_of(job_data, tmp_path))
    expect(page.locator(".advice")).to_have_text(f"Runbook: {url}")
    expect(page.locator(".advice a")).to_have_count(links)


def test_of_many_lanes_the_one_that_stopped_first_is_shown_at_once(scene, report, browse):
    job = scene.submit("train")
    for rank in range(30):
        at = 5 if rank == 27 else 50
        job.task(at, 11 + rank, f"[rank{rank}]: {scene.worker.stamp(at)} INFO step")
    job.exit(60, 1)

    page = browse(report("train", *scene.flags))

    expect(track(page, "rank 27")).to_contain_text("Silent for 56 s")
    expect(track(page, "rank 26")).to_have_count(0)
    page.get_by_role("button", name="Show all").click()
    expect(track(page, "rank 26")).to_have_count(1)


def test_the_logs_open_at_the_failure(scene, report, browse):
    job = scene.submit("train")
    job.driver(2, "\n".join(f"step {step}" for step in range(500)))
    job.die_of(3, "KeyError: 1")

    page = browse(report("train", *scene.flags))

    assert page.evaluate("scrollY") == 0
    page.get_by_role("link", name="Logs", exact=True).click()
    expect(page.locator(".record", has_text="KeyError")).to_be_in_viewport()


def test_the_policy_would_stop_a_script_that_got_in(job_page, chromium):
    job_page.write_text(job_page.read_text().replace("<body>", "<body><script>ran = 1</script>"))
    page = chromium.new_page()
    page.goto(job_page.as_uri())
    assert page.evaluate("typeof ran") == "undefined"
    page.close()


def test_100_000_records_need_only_a_screenful_of_elements(job_data, browse, tmp_path):
    start = job_data["timeline"]["start"]
    writer = next(at for at, each in enumerate(job_data["writers"]) if each["lane"] == "rank 0")
    numbers = [*range(1, 70_001), *range(90_001, 120_001)]
    job_data["records"] = [
        [n, start + n, writer, f"step {n} " + "word " * (n % 70)] for n in numbers
    ]
    job_data["left_out"] = [{"first": 70_001, "count": 20_000, "since": start, "until": start}]
    job_data["unread"] = [{"since": start + 119_998, "until": start + 119_999}]

    page = browse(page_of(job_data, tmp_path), "#L54321")

    expect(page.locator(CURRENT)).to_contain_text("step 54321 ")
    expect(page.locator(CURRENT)).to_be_in_viewport(ratio=1)
    # Upward, through rows whose heights were only estimated, nothing may jump.
    moves = page.evaluate("""async () => {
      const [log, moves] = [document.getElementById("log"), new Set()];
      for (let step = 0; step < 15; step++) {
        const { left, top } = log.getBoundingClientRect();
        const row = document.elementFromPoint(left + 200, top + 20).closest(".record");
        const before = row.getBoundingClientRect().top;
        log.scrollTop -= 300;
        await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
        moves.add(Math.round(row.getBoundingClientRect().top - before));
      }
      return [...moves];
    }""")
    assert moves == [300]
    page.keyboard.press("End")
    expect(page.locator(CURRENT)).to_contain_text("step 120000 ")
    expect(page.locator(CURRENT)).to_be_in_viewport()
    expect(page.locator("#log [data-line]").nth(-3)).to_contain_text("Not read")
    assert page.locator(".record").count() <= 200

    expect(page.locator("#left-out")).to_contain_text("20,000 records of 120,000 are left out")
    page.evaluate("location.hash = '#L80000'")
    expect(page.locator(CURRENT)).to_contain_text("20,000 records left out")
    expect(page.locator(CURRENT)).to_be_in_viewport()


def test_what_changed_since_another_run_is_shown(scene, report, browse):
    scene.submit("good").exit(3, 0)
    bad = scene.submit("bad", at=10)
    bad.driver(11, "/srv/app/train.py:3: FutureWarning: `f1` is now `f1_macro`")
    bad.die_of(12, "KeyError: 'f1'")

    page = browse(report("bad", "--against", "good", *scene.flags))

    expect(page.locator(".verdict")).to_contain_text("Changed since good: 1 new warning")
    expect(page.locator("#changes dd")).to_contain_text("`f1` is now `f1_macro`")


def test_a_period_shows_its_groups_with_their_diagnoses_and_its_jobs(period_page, browse):
    page = browse(period_page)
    groups = page.locator(".group")

    expect(page.locator("#totals dd")).to_have_text(["4", "3", "0", "2", "1"])
    expect(groups.locator(".times")).to_have_text(["2\u00d7", "1\u00d7"])
    expect(groups.filter(has=page.locator(".badge"))).to_contain_text("tokenizers")
    expect(page.locator("#chart .bar")).to_have_count(4)
    expect(page.locator("#job-list b")).to_have_text(["well", "fresh", "etl-700", "etl-600"])
    expect(groups.last.locator(".advice")).to_be_hidden()

    page.locator("#job-list a", has_text="tokenizers").click()
    expect(groups.last.locator(".advice")).to_be_in_viewport()
    expect(groups.last).to_contain_text("raylog-otel report fresh -o")

    page.keyboard.press("/")
    page.keyboard.type("ETL-6")
    expect(groups.locator(".times")).to_have_text(["1\u00d7"])
    expect(page.locator("#job-list b")).to_have_text(["etl-600"])


def test_a_group_does_not_name_the_head_for_running_its_driver(scene, report, browse):
    job = scene.submit("etl")
    job.task(2, 700, "reading")
    job.die_of(5, "KeyError: 'user'")

    about = browse(report(*scene.flags)).locator(".group .about span")

    expect(about.last).to_have_text("on ray-worker")


def test_a_period_with_no_jobs_says_so(scene, report, browse):
    expect(browse(report(*scene.flags)).locator("#job-list")).to_have_text("No job was found.")


@pytest.mark.parametrize("name", ["job_page", "period_page"])
def test_a_page_fits_a_phone_and_can_be_read_in_light_and_dark(name, request, browse):
    page, backgrounds = browse(request.getfixturevalue(name)), set()
    for scheme, size in (("light", LAPTOP), ("dark", PHONE)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(FAINT_TEXTS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert len(backgrounds) == 2
