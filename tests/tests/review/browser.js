// Drives the page in Chromium. `ADDRESS` is the page's, and with `PICTURES` it saves a screenshot of each view there.
const assert = require("node:assert");
const fs = require("node:fs");
const { chromium } = require("playwright-core");

const { ADDRESS, PICTURES } = process.env;

async function look(page, name) {
  for (const [width, colorScheme] of [
    [380, "dark"],
    [1100, "light"],
  ]) {
    await page.setViewportSize({ width, height: 700 });
    await page.emulateMedia({ colorScheme });
    assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide`);
    if (PICTURES) await page.screenshot({ path: `${PICTURES}/${name}-${width}.png`, fullPage: true });
  }
  assert.equal(await page.locator("img").count(), 0);
}

async function review(page) {
  const follow = (name, within = page) => within.getByRole("link", { name }).first().click();
  await page.goto(ADDRESS);
  await look(page, "runs");
  await follow("sh job.sh");
  await page.getByText("created  <img src=x onerror=alert(1)>\\x1b[2J.md").waitFor();
  await look(page, "steps");
  await follow("Changes");
  assert.equal(await page.locator(".added", { hasText: "int add" }).count(), 1);
  await look(page, "changes");
  await follow("Processes");
  await look(page, "processes");

  await page.keyboard.press("/");
  await page.keyboard.type("ONERROR");
  await page.keyboard.press("Enter");
  await page.locator(".found").waitFor();
  await look(page, "search");
  await follow("step 3");
  await follow("Undo from here", page.locator(":target"));
  await look(page, "plan");
  assert(fs.existsSync("blob.bin"));
  await page.getByRole("button", { name: "Put these back" }).click();
  await page.getByRole("heading", { name: "Done" }).waitFor();
  await look(page, "undone");
  assert(!fs.existsSync("blob.bin") && fs.readFileSync("README.md", "utf8") === "# Shop\n");
  await follow("Reverse this undo");
  await page.getByRole("button", { name: "Reverse the undo" }).click();
  await page.getByRole("heading", { name: "Done" }).waitFor();
  assert(fs.existsSync("blob.bin"));

  await page.goto(ADDRESS);
  await follow("sh job.sh");
  await follow("Changes");
  await follow("Undo this file", page.locator(".file", { hasText: "onerror" }));
  await page.getByRole("button", { name: "Put these back" }).click();
  await page.getByRole("heading", { name: "Done" }).waitFor();
  assert(fs.existsSync("blob.bin") && !fs.readdirSync(".").some((name) => name.includes("onerror")));
  await page.goto(`file://${process.env.HOME}/report.html`);
  await look(page, "report");
}

async function answer(page) {
  await page.goto(`${ADDRESS}holds`);
  await page.getByText("Nothing is held").waitFor();
  console.log("watching");
  await page.getByRole("heading", { name: "onerror" }).waitFor();
  await look(page, "holds");
  await page.getByLabel("Tell the agent why").fill("keep <b>that</b>");
  await page.keyboard.press("Enter");
  await page.locator(".hold", { hasText: "project/notes.md" }).getByRole("button", { name: "Allow once" }).press("Enter");
  await page.getByText("Nothing is held").waitFor();
}

(async () => {
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"];
  const browser = await chromium.launch({ executablePath: "/usr/lib/chromium/chromium-headless-shell", args });
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  page.on("dialog", () => assert.fail("a name ran as a script"));
  page.on("pageerror", assert.ifError);
  await { review, answer }[process.argv[2]](page);
  await browser.close();
})();
