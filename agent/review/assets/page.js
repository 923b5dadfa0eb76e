// Keeps the holds up to date, and gives `/` to the search box. Everything else works with no script.

const PAUSE_MS = 1000;

/**
 * A hold that stays keeps its element, and with it the focus and what has been typed.
 * @param {HTMLElement} list
 * @param {Element[]} holds
 */
function show(list, holds) {
  const ids = new Set(holds.map((hold) => hold.id));
  const gone = [...list.children].filter((hold) => !ids.has(hold.id));
  for (const hold of gone) hold.remove();
  list.append(...holds.filter((hold) => !document.getElementById(hold.id)));
  // A hold that moves under the pointer must not get the click that was meant for another.
  for (const button of gone.length > 0 ? list.querySelectorAll("button") : []) {
    button.disabled = true;
    setTimeout(() => button.removeAttribute("disabled"), PAUSE_MS / 2);
  }
}

/**
 * @param {string} address
 * @param {HTMLElement} count
 */
async function refresh(address, count) {
  try {
    const reply = await fetch(address);
    if (!reply.ok) throw new Error(reply.statusText);
    const holds = [...new DOMParser().parseFromString(await reply.text(), "text/html").querySelectorAll(".hold")];
    const list = document.getElementById("holds");
    count.textContent = holds.length > 0 ? String(holds.length) : "";
    if (list) show(list, holds);
  } catch {
    count.textContent = "offline";
  }
  setTimeout(refresh, PAUSE_MS, address, count);
}

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});

const count = document.getElementById("hold-count");
if (count?.parentElement instanceof HTMLAnchorElement) refresh(count.parentElement.href, count);
