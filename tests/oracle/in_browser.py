#!/usr/bin/env python3
"""Open HTML files in Chromium at a desk's, a phone's and a page's width, and print what is wrong with each."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

# The width in CSS pixels, the medium and the colour scheme. A4 with margins is 718 wide.
VIEWS = [(1200, "screen", "light"), (360, "screen", "dark"), (718, "print", "light")]

INSPECT = """(isPrint) => {
  const problems = [], all = [...document.querySelectorAll('body *')];
  const name = (e) => `${e.tagName}.${e.getAttribute('class')} "${e.textContent.slice(0, 30)}"`;
  const hasText = (e) => [...e.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (e) => {
    const colour = e && getComputedStyle(e).backgroundColor;
    return !e ? 'rgb(255, 255, 255)' : channels(colour)[3] === 0 ? behind(e.parentElement) : colour;
  };

  if (document.querySelector('.planted, script')) problems.push('markup became elements');
  for (const details of document.querySelectorAll('details')) {
    if (!isPrint) details.open = true;
    else if (details.offsetHeight <= details.querySelector('summary').offsetHeight + 16) {
      problems.push(`not printed: ${name(details)}`);
    }
  }
  if (document.documentElement.scrollWidth > innerWidth) problems.push('too wide: the page');
  for (const e of all.filter((e) => e instanceof HTMLElement)) {
    const style = getComputedStyle(e), isCut = e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1;
    if (isPrint && isCut && style.overflowX !== 'visible') problems.push(`not printed whole: ${name(e)}`);
    const worded = e.matches('i') ? e.parentElement : e;
    if (e.matches('.good, .warning, .bad') && !worded.textContent.trim()) problems.push(`colour alone: ${name(e)}`);
    if (!hasText(e)) continue;
    if (parseFloat(style.fontSize) < 10) problems.push(`too small: ${name(e)}`);
    const [front, back] = [light(style.color), light(behind(e))];
    if (Math.max(front / back, back / front) < 4.5) problems.push(`too faint: ${name(e)}`);
  }
  const keys = [...document.querySelectorAll('.legend')].map((legend) => [...legend.querySelectorAll('svg')]);
  const shape = (key) => key.innerHTML.replace(/#[0-9A-F]{6}/gi, '');
  if (keys.some((own) => new Set(own.map(shape)).size < own.length)) problems.push('colour alone: a legend');
  return problems;
}"""


def problems_of(browser: Browser, path: Path) -> list[str]:
    url, problems = path.resolve().as_uri(), []
    page: Page = browser.new_page()
    page.on("console", lambda message: problems.append(f"console {message.type}: {message.text}"))
    page.on("pageerror", lambda error: problems.append(f"error: {error}"))
    page.on("request", lambda request: problems.extend([f"request: {request.url}"] * (request.url != url)))
    for width, media, scheme in VIEWS:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media, color_scheme=scheme)
        page.goto(url)
        problems.extend(f"{media} at {width}: {problem}" for problem in page.evaluate(INSPECT, media == "print"))
    page.close()
    return problems


def main() -> None:
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        sys.exit("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        for path in map(Path, sys.argv[1:]):
            for problem in dict.fromkeys(problems_of(browser, path)):
                print(f"{path.parent.name}: {problem}")


if __name__ == "__main__":
    main()
