// Fetches this page again and swaps its main part in. A reload would clear the search box and lose the reader's place.
const main = document.querySelector("main");
const stale = document.querySelector("#stale");
const updates = document.querySelector("#updates");
const updatedAt = updates.querySelector("time");
const kept = document.querySelector("#kept");
const pause = updates.querySelector("button");
let shown = main.innerHTML;
let paused = false;

pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});

// Many links share an address, so a link is known by its address within the nearest element that has an id.
function counterpart(link, root) {
  const alike = (within) =>
    [...within.querySelectorAll("a")].filter(
      (other) => other.href === link.href && other.closest("[id]")?.id === link.closest("[id]")?.id,
    );
  return alike(root)[alike(main).indexOf(link)];
}

// Returns false, and leaves the page as it is, if the reader would lose their selection or their place on the keyboard.
function swapIn(fresh) {
  const html = fresh.innerHTML;
  if (html === shown) return true;
  const focused = main.contains(document.activeElement) && document.activeElement;
  const successor = focused && counterpart(focused, document.adoptNode(fresh));
  if (!getSelection().isCollapsed || (focused && !successor && focused.matches(":focus-visible"))) return false;
  const top = focused && focused.getBoundingClientRect().top;
  shown = html;
  main.replaceChildren(...fresh.childNodes);
  if (successor) {
    successor.focus({ preventScroll: true });
    if (top >= 0 && top < innerHeight) scrollBy(0, successor.getBoundingClientRect().top - top);
  }
  return true;
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { accept: "text/html" }, signal: AbortSignal.timeout(15000) });
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (paused) return;
  kept.hidden = swapIn(page.querySelector("main"));
  if (kept.hidden) updatedAt.textContent = page.querySelector("time").textContent;
}

(async () => {
  while (main.querySelector("[data-live]")) {
    updates.hidden = false;
    await new Promise((wake) => setTimeout(wake, 3000));
    if (!paused && !document.hidden) stale.hidden = await refresh().then(() => true, () => false);
  }
  updates.hidden = true;
})();
