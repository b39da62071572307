"""Opening a page from disk in the browser, and reading what its figures show."""

import re

READ_FIGURES = """() => ({
    controls: [...document.querySelectorAll('.vast-view :is(select, input)')].map((c) => [c.value, c.checked]),
    traces: [...document.querySelectorAll('.js-plotly-plot')].map((p) => p.data.map((t) => [t.meta, t.x, t.y, t.text])),
})"""


def open_page(browser, path, **options):
    """Return the page at `path`, and a list that collects its errors and its blocked network requests."""
    page, errors = browser.new_page(**options), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.route(re.compile("^https?:"), lambda route: (errors.append(route.request.url), route.abort()))
    page.goto(path.as_uri())
    return page, errors


def assert_controls_match_plots_after(navigation, page):
    """Change every control. After `navigation`, controls and plots must be both reset or both kept."""
    initial = page.evaluate(READ_FIGURES)
    for select in page.locator(".vast-view select").all():
        select.select_option(index=0 if select.evaluate("select => select.selectedIndex") else 1)
    for checkbox in page.locator(".vast-view [type=checkbox]").all():
        checkbox.click()
    for slider in page.locator(".vast-view [type=range]").all():
        slider.fill("0" if slider.input_value() != "0" else "1")
    changed = page.evaluate(READ_FIGURES)
    assert all(before != after for before, after in zip(initial["controls"], changed["controls"], strict=True))
    assert changed["traces"] != initial["traces"]

    if navigation == "back":
        page.goto(page.url.rpartition("/")[0] + "/index.html")
        page.go_back()
    else:
        page.reload()
    page.evaluate("new Promise(requestAnimationFrame)")  # form values are restored after the load event
    assert page.evaluate(READ_FIGURES) in (initial, changed)
